"""The binding of `pooled_convolution.h`: a convolution with "same" padding and no bias, and max pooling.

It comes with a normalisation and a ReLU, as the usual stage of a convolutional network. Steps past a signal's length
count as zeros, and give zeros.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_seq._native import arrays, batch_norm, library
from keras_seq._native.operation import Operation, Sizes, TrainableOperation

#: Training notes in one byte which step of each pool won.
MAX_POOL = 256


class _Convolution:
    """The checked operands of one call."""

    def __init__(self, x: np.ndarray, kernel: np.ndarray, lengths: np.ndarray, pool: int, threads: int) -> None:
        batch, steps, channels = x.shape
        taps, _, filters = kernel.shape
        if steps == 0:
            raise ValueError(f"`x` must have at least one step. Received: shape {x.shape}")
        self.pooled_shape = (batch, math.ceil(steps / pool), filters)
        self._fields: dict[str, int | np.ndarray] = {
            "batch": batch,
            "steps": steps,
            "channels": channels,
            "taps": taps,
            "filters": filters,
            "pool": min(pool, steps),
            "threads": library.threads_for(batch * steps * kernel.size, min(threads, batch)),
            "x": arrays.checked("x", x, x.shape),
            "kernel": arrays.checked("kernel", kernel, (taps, channels, filters)),
            "lengths": arrays.checked("lengths", lengths, (batch,)),
        }

    def run(self, direction: str, **given: np.ndarray) -> None:
        """Fields that are not `given` are null."""
        others = dict.fromkeys(["factor", "shift", "pooled", "winners", "d_x", "d_kernel"])
        library.run(f"pooled_convolution_{direction}", **self._fields, **(others | given))


@dataclasses.dataclass(frozen=True)
class PredictingStage(Operation):
    """From `x, kernel, lengths, factor, shift` to `relu(pooled * factor + shift)`."""

    pool: int
    threads: int

    def result_shapes(self, *operand_shapes: Sizes) -> list[Sizes]:
        return [_pooled_shape(operand_shapes[0], operand_shapes[1], self.pool)]

    def forward(self, *operands: np.ndarray) -> list[np.ndarray]:
        x, kernel, lengths, factor, shift = operands
        convolution = _Convolution(x, kernel, lengths, self.pool, self.threads)
        factor = arrays.checked("factor", factor, kernel.shape[-1:])
        shift = arrays.checked("shift", shift, kernel.shape[-1:])
        outputs = arrays.empty(convolution.pooled_shape)
        convolution.run("forward", factor=factor, shift=shift, pooled=outputs)
        return [outputs]


class _StageTape(NamedTuple):
    winners: np.ndarray
    norm: batch_norm.RectifiedBatchNorm


@dataclasses.dataclass(frozen=True)
class TrainingStage(TrainableOperation[_StageTape]):
    """From `x, kernel, lengths, gamma, beta` to `relu(batch_norm(pooled))`, and the batch's mean and variance.

    No gradient passes through the last two.
    """

    pool: int
    epsilon: float
    threads: int

    def __post_init__(self) -> None:
        if self.pool > MAX_POOL:
            raise ValueError(f"`pool` must be at most {MAX_POOL}. Received: pool={self.pool}")

    def result_shapes(self, *operand_shapes: Sizes) -> list[Sizes]:
        pooled = _pooled_shape(operand_shapes[0], operand_shapes[1], self.pool)
        return [pooled, pooled[-1:], pooled[-1:]]

    def forward(self, *operands: np.ndarray) -> list[np.ndarray]:
        results, _ = self.record(*operands)
        return results

    def record(self, *operands: np.ndarray) -> tuple[list[np.ndarray], _StageTape]:
        x, kernel, lengths, gamma, beta = operands
        convolution = _Convolution(x, kernel, lengths, self.pool, self.threads)
        pooled = arrays.empty(convolution.pooled_shape)
        winners = np.empty(convolution.pooled_shape, np.uint8)
        convolution.run("forward", pooled=pooled, winners=winners)
        pooled_lengths = np.ceil(np.floor(lengths) / self.pool)
        norm = batch_norm.RectifiedBatchNorm(pooled, pooled_lengths, gamma, beta, self.epsilon, self.threads)
        return norm.forward(), _StageTape(winners, norm)

    def backward(
        self, tape: _StageTape, upstream: Sequence[np.ndarray], operands: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        x, kernel, lengths, _, _ = operands
        d_pooled, d_gamma, d_beta = tape.norm.backward(upstream[0])
        d_x = arrays.empty(x.shape)
        d_kernel = arrays.empty(kernel.shape)
        convolution = _Convolution(x, kernel, lengths, self.pool, self.threads)
        convolution.run("backward", pooled=d_pooled, winners=tape.winners, d_x=d_x, d_kernel=d_kernel)
        return [d_x, d_kernel, np.zeros_like(lengths), d_gamma, d_beta]


def _pooled_shape(x_shape: Sizes, kernel_shape: Sizes, pool: int) -> Sizes:
    batch, steps, _ = x_shape
    pools = None if steps is None else math.ceil(steps / pool)
    return batch, pools, kernel_shape[-1]
