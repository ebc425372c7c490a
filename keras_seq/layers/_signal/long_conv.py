"""A convolution that stays fast when its kernel is long."""

from typing import Any

import keras
from keras import ops

from keras_seq._core.types import Tensor

# For a longer kernel, TensorFlow 2.22's oneDNN computes the gradient a hundred times more slowly.
_MAX_TAPS = 14


class LongConv1D(keras.layers.Conv1D):
    """`Conv1D` with stride 1, same padding and channels last, as a sum of convolutions with pieces of its kernel."""

    def __init__(self, filters: int, kernel_size: int, **kwargs: Any) -> None:
        super().__init__(filters, kernel_size, padding="same", data_format="channels_last", **kwargs)

    def call(self, x: Tensor, present: Tensor) -> Tensor:
        """Steps that are not `present` count as zeros, like those past either end."""
        return super().call(x * ops.cast(present, x.dtype))

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        (taps,) = self.kernel_size
        if taps <= _MAX_TAPS:
            return super().convolution_op(inputs, kernel)
        padded = ops.pad(inputs, [[0, 0], [(taps - 1) // 2, taps // 2], [0, 0]])
        pieces = []
        for start in range(0, taps, _MAX_TAPS):
            end = min(start + _MAX_TAPS, taps)
            # The steps that only later taps reach are left off.
            reached = padded[:, start : end - taps] if end < taps else padded[:, start:]
            pieces.append(ops.conv(reached, kernel[start:end], data_format="channels_last"))
        return sum(pieces[1:], pieces[0])
