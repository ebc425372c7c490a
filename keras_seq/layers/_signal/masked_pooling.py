"""Pooling whose result does not depend on how much padding follows a signal."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_seq._core.types import Shape, Tensor


class MaskedPooling(keras.Layer):
    """Max or average pooling over the real steps, with `ceil(time / stride)` outputs.

    Keras's "same" padding shifts every window by an amount that depends on the padded length. Here the windows lie
    where "same" puts them when the length is a multiple of the stride.
    """

    def __init__(self, kind: str, size: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kind = kind
        self.size = size
        self.stride = stride

    def call(self, x: Tensor, present: Tensor) -> Tensor:
        """`present` is `(batch, time, 1)` booleans. Outputs past a signal's end are arbitrary but finite."""
        weights = ops.cast(present, x.dtype)
        if self.kind == "max":
            lowest = -3e4 if self.compute_dtype == "float16" else -1e30
            # Adding, unlike `where`, costs nothing in the gradient.
            maxima = self._pooled(ops.max_pool, x + (1 - weights) * lowest, fill=lowest)
            return maxima * weights[:, :: self.stride]
        mean_with_zeros = self._pooled(ops.average_pool, x * weights, fill=0)
        share_present = self._pooled(ops.average_pool, weights, fill=0)
        return mean_with_zeros / ops.maximum(share_present, 0.5 / self.size)

    def _pooled(self, pool: Callable[..., Tensor], x: Tensor, fill: float) -> Tensor:
        before = max(self.size - self.stride, 0) // 2
        # The last window starts this many steps before the end. If that is unknown, there is padding for any length.
        time = x.shape[1]
        steps_after_last_start = (time - 1) % self.stride if isinstance(time, int) else 0
        after = max(0, self.size - 1 - before - steps_after_last_start)
        if before or after:
            x = ops.pad(x, [[0, 0], [before, after], [0, 0]], constant_values=fill)
        return pool(x, self.size, self.stride, "valid", "channels_last")

    def compute_mask(self, x: Tensor, present: Tensor) -> Tensor:
        return None if present is None else present[:, :: self.stride]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, time, channels = input_shape
        pools = None if time is None else math.ceil(time / self.stride)
        return batch, pools, channels
