"""The binding of `whitening.h`: what `Standardize`, `Whiten` and `real_steps` compute from raw signals."""

import dataclasses

import numpy as np

from keras_seq._native import arrays, library
from keras_seq._native.operation import Operation, Sizes

# Most of the work is not vectorised, so a value takes about as long as this many multiplications.
_COST_PER_VALUE = 100


@dataclasses.dataclass(frozen=True)
class Whitening(Operation):
    """From `x, mean, scale, filters` to the standardised signals with their whitened channels, and their lengths."""

    limit: float
    threads: int

    def result_shapes(self, *operand_shapes: Sizes) -> list[Sizes]:
        (batch, steps, _), (channels,) = operand_shapes[:2]
        return [(batch, steps, 2 * channels), (batch,)]

    def forward(self, *operands: np.ndarray) -> list[np.ndarray]:
        x, mean, scale, filters = operands
        batch, steps, channels = x.shape
        outputs = arrays.empty((batch, steps, 2 * channels))
        lengths = arrays.empty((batch,))
        library.run(
            "whitening",
            batch=batch,
            steps=steps,
            channels=channels,
            taps=len(filters),
            threads=library.threads_for(x.size * _COST_PER_VALUE, self.threads),
            x=arrays.checked("x", x, x.shape),
            mean=arrays.checked("mean", mean, (channels,)),
            scale=arrays.checked("scale", scale, (channels,)),
            filters=arrays.checked("filters", filters, (max(1, len(filters)), channels)),
            limit=np.array([self.limit], np.float32),
            outputs=outputs,
            lengths=lengths,
        )
        return [outputs, lengths]
