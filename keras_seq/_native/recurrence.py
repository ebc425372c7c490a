"""The binding of `recurrence.h`: an LSTM or a GRU."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_seq._native import arrays, library
from keras_seq._native.operation import Sizes, TrainableOperation

_MIN_ROWS_PER_THREAD = 2
# A unit's activations take as long as this many more inputs would.
_ACTIVATION_COST = 32


class Operands(NamedTuple):
    """Shaped as in Keras. `mask` holds 0 and 1. With no columns it stands for none, as does a GRU's `c`."""

    x: np.ndarray
    mask: np.ndarray
    h: np.ndarray
    c: np.ndarray
    kernel: np.ndarray
    recurrent: np.ndarray
    bias: np.ndarray


@dataclasses.dataclass(frozen=True)
class Recurrence(TrainableOperation[arrays.ReusedMemory]):
    """From `Operands` to `h` at each step, the last `h`, and the last `c`.

    Without `return_sequences`, the first result has no steps.
    """

    is_gru: bool
    reverse: bool
    return_sequences: bool
    threads: int

    def result_shapes(self, *operand_shapes: Sizes) -> list[Sizes]:
        (batch, steps, _), _, (_, units), (_, cells) = operand_shapes[:4]
        shown_steps = steps if self.return_sequences else 0
        return [(batch, shown_steps, units), (batch, units), (batch, cells)]

    def forward(self, *operands: np.ndarray) -> list[np.ndarray]:
        return self._forward(self._checked(operands), None)

    def record(self, *operands: np.ndarray) -> tuple[list[np.ndarray], arrays.ReusedMemory]:
        given = self._checked(operands)
        floats = np.zeros(1, np.int64)
        library.run("recurrence_tape_size", **_sizes_of(given), floats=floats)
        tape = arrays.ReusedMemory(int(floats[0]))
        return self._forward(given, tape.floats), tape

    def backward(
        self, tape: arrays.ReusedMemory, upstream: Sequence[np.ndarray], operands: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        given = self._checked(operands)
        shapes = self.result_shapes(*(operand.shape for operand in given))
        d_outputs, d_h, d_c = map(arrays.checked, ("d_outputs", "d_h", "d_c"), upstream, shapes)
        gradients = Operands(
            x=arrays.empty(given.x.shape),
            mask=np.zeros_like(given.mask),
            h=arrays.copy(d_h),
            c=arrays.copy(d_c),
            kernel=arrays.empty(given.kernel.shape),
            recurrent=arrays.empty(given.recurrent.shape),
            bias=arrays.empty(given.bias.shape),
        )
        library.run(
            "recurrence_backward",
            **self._input_fields(given),
            tape=tape.floats,
            h=gradients.h,
            c=gradients.c,
            outputs=d_outputs,
            d_x=gradients.x,
            d_kernel=gradients.kernel,
            d_recurrent=gradients.recurrent,
            d_bias=gradients.bias,
        )
        return list(gradients)

    def _forward(self, given: Operands, tape: np.ndarray | None) -> list[np.ndarray]:
        shapes = self.result_shapes(*(operand.shape for operand in given))
        outputs = arrays.empty(shapes[0])
        h = arrays.copy(given.h)
        c = arrays.copy(given.c)
        no_gradients = dict.fromkeys(["d_x", "d_kernel", "d_recurrent", "d_bias"])
        fields = self._input_fields(given)
        library.run("recurrence_forward", **fields, tape=tape, h=h, c=c, outputs=outputs, **no_gradients)
        return [outputs, h, c]

    def _input_fields(self, given: Operands) -> dict[str, int | np.ndarray]:
        """The fields with which the struct begins, which are the same for both passes."""
        sizes = _sizes_of(given)
        batch, steps, features, units = sizes.values()
        multiplications = batch * steps * (features + units + _ACTIVATION_COST) * 4 * units
        return {
            **sizes,
            "is_gru": self.is_gru,
            "reverse": self.reverse,
            "threads": library.threads_for(multiplications, min(self.threads, batch // _MIN_ROWS_PER_THREAD)),
            "x": given.x,
            "mask": given.mask,
            "kernel": given.kernel,
            "recurrent": given.recurrent,
            "bias": given.bias,
        }

    def _checked(self, operands: Sequence[np.ndarray]) -> Operands:
        given = Operands(*operands)
        if given.x.ndim != 3 or given.recurrent.ndim != 2:
            raise ValueError(
                f"`x` must be (batch, steps, features), and `recurrent` a matrix. Received: {given.x.shape}"
            )
        batch, steps, features, units = _sizes_of(given).values()
        width = units * (3 if self.is_gru else 4)
        has_mask = given.mask.shape[-1] > 0
        return Operands(
            x=arrays.checked("x", given.x, given.x.shape),
            mask=arrays.checked("mask", given.mask, (batch, steps if has_mask else 0)),
            h=arrays.checked("h", given.h, (batch, units)),
            c=arrays.checked("c", given.c, (batch, 0 if self.is_gru else units)),
            kernel=arrays.checked("kernel", given.kernel, (features, width)),
            recurrent=arrays.checked("recurrent", given.recurrent, (units, width)),
            bias=arrays.checked("bias", given.bias, (2, width) if self.is_gru else (width,)),
        )


def _sizes_of(given: Operands) -> dict[str, int]:
    batch, steps, features = given.x.shape
    return {"batch": batch, "steps": steps, "features": features, "units": len(given.recurrent)}
