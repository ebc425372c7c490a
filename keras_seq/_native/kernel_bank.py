"""The binding of `kernel_bank.h`: the pooled responses of `KernelBank`'s kernels."""

import dataclasses
import math

import numpy as np

from keras_seq._native import arrays, library
from keras_seq._native.operation import Operation, Sizes


@dataclasses.dataclass(frozen=True)
class BankShares(Operation):
    """From `x, weights, mixing, spacing, begins, ends` to what `KernelBank._shares` gives."""

    taps: int
    threads: int

    def result_shapes(self, *operand_shapes: Sizes) -> list[Sizes]:
        (batch, _, _), (dilations, _, kernels) = operand_shapes[:2]
        return [(batch, dilations, 2 * kernels + math.isqrt(kernels) ** 2)]

    def forward(self, *operands: np.ndarray) -> list[np.ndarray]:
        x, weights, mixing, spacing, begins, ends = operands
        batch, steps, channels = x.shape
        dilations, _, kernels = weights.shape
        slots = mixing.shape[-1]
        if steps == 0:
            raise ValueError(f"`x` must have at least one step. Received: shape {x.shape}")
        shares = arrays.empty(self.result_shapes(x.shape, weights.shape)[0])
        library.run(
            "kernel_bank",
            batch=batch,
            steps=steps,
            channels=channels,
            taps=self.taps,
            kernels=kernels,
            dilations=dilations,
            slots=slots,
            side=math.isqrt(kernels),
            threads=library.threads_for(batch * steps * weights.size, min(self.threads, batch * dilations)),
            x=arrays.checked("x", x, x.shape),
            weights=arrays.checked("weights", weights, (dilations, self.taps * slots + 1, kernels)),
            mixing=arrays.checked("mixing", mixing, (channels, dilations, slots)),
            spacing=arrays.checked("spacing", spacing, (dilations,)),
            begins=arrays.checked("begins", begins, (batch, dilations)),
            ends=arrays.checked("ends", ends, (batch, dilations)),
            shares=shares,
        )
        return [shares]
