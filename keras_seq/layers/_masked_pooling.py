"""Pooling whose result does not depend on how much padding follows a signal."""

from typing import Any

import keras
from keras import ops


class MaskedPooling(keras.Layer):
    """Max or average pooling over the real steps, with `ceil(time / stride)` outputs.

    Keras's "same" padding shifts every window by an amount that depends on the padded length. Here the windows lie
    where "same" puts them when the length is a multiple of the stride.
    """

    def __init__(self, kind: str, size: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kind, self.size, self.stride = kind, size, stride

    def call(self, x: Any, present: Any) -> Any:
        """`present` is `(batch, time, 1)` booleans. Outputs past a signal's end are arbitrary but finite."""
        before = max(self.size - self.stride, 0) // 2
        padding = [[0, 0], [before, self.size - 1 - before], [0, 0]]
        if self.kind == "max":
            lowest = -6e4  # Finite in float16 too.
            x = ops.pad(ops.where(present, x, ops.cast(lowest, x.dtype)), padding, constant_values=lowest)
            return ops.max_pool(x, self.size, self.stride, "valid", "channels_last")
        weights = ops.cast(present, x.dtype)
        total, share = (
            ops.average_pool(ops.pad(value, padding), self.size, self.stride, "valid", "channels_last")
            for value in (x * weights, weights)
        )
        return total / ops.maximum(share, 0.5 / self.size)

    def compute_output_shape(self, input_shape: Any) -> Any:
        batch, time, channels = input_shape
        return batch, None if time is None else -(-time // self.stride), channels
