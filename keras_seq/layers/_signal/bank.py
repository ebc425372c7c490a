"""What the layers that turn a signal into fixed features share."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.signals import as_signals
from keras_seq._core.types import ArrayLike, Shape, Tensor
from keras_seq.layers._signal.fir import filtered
from keras_seq.layers._signal.standardize import Standardize, real_steps

# A missing value is filled from this many steps on either side, the nearest counting by far the most.
_REACH = 8
_NEARNESS = np.maximum(np.abs(np.arange(-_REACH, _REACH + 1)), 1) ** -3.0
# In deviations. Sums of squares of such values stay finite.
_LARGEST = 1e6


class Bank(keras.Layer):
    """Takes `(batch, time, channels)` or `(batch, time)` raw values, with NaN for gaps and padding."""

    def __init__(self, **kwargs: Any) -> None:
        # Raw values and thresholds need all of float32's digits, whatever the policy.
        super().__init__(**{"dtype": keras.config.floatx(), **kwargs})

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[2] if len(input_shape) == 3 else 1
        if len(input_shape) not in (2, 3) or channels is None:
            raise ValueError(
                f"{type(self).__name__} takes (batch, time) or (batch, time, channels), with a known number of "
                f"channels. Received: shape {tuple(input_shape)}"
            )
        self._channels = channels
        self._scaling = Standardize(channels, name="standardize")

    def _adapt_scaling(self, x: ArrayLike) -> np.ndarray:
        """Builds the layer if need be, stores each channel's mean and deviation, and returns the signals."""
        x = as_signals("x", x)
        if not self.built:
            self.build((None, None, x.shape[2]))
        self._scaling.adapt("x", [x])
        return x

    def _cleaned(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Standardised signals with their gaps filled and zeros past their ends, and their `(batch, 1, 1)` lengths."""
        x = ops.cast(x, self.compute_dtype)
        x = ops.expand_dims(x, -1) if len(x.shape) == 2 else x
        if len(x.shape) != 3 or x.shape[2] not in (self._channels, None):
            raise ValueError(f"Signals must be (batch, time, {self._channels}). Received: shape {tuple(x.shape)}")
        lengths = ops.cast(ops.reshape(real_steps(x), (-1, 1, 1)), x.dtype)
        missing = ops.cast(ops.isnan(x), x.dtype)
        x = ops.clip(self._scaling(x), -_LARGEST, _LARGEST)
        return cut_off(self._with_gaps_filled(x, missing), lengths), lengths

    def _with_gaps_filled(self, x: Tensor, missing: Tensor) -> Tensor:
        """`x` has zeros where it is `missing`."""
        is_known_now = is_backend() and tf.executing_eagerly()
        if is_known_now and not ops.any(missing):
            return x
        taps = self._constant(np.tile(_NEARNESS[:, None], (1, self._channels)))
        neighbours_sum = filtered(x, taps, _REACH)
        neighbours_weight = ops.maximum(filtered(1 - missing, taps, _REACH), _NEARNESS[0].item())
        return x + missing * neighbours_sum / neighbours_weight

    def _constant(self, value: ArrayLike) -> Tensor:
        return ops.convert_to_tensor(np.asarray(value, "float32"), self.compute_dtype)


def steps_of(x: Tensor) -> Tensor:
    """0, 1, 2 and so on, for each step of `(batch, time, channels)`, in its type."""
    return ops.cast(ops.arange(ops.shape(x)[1]), x.dtype)


def cut_off(x: Tensor, lengths: Tensor) -> Tensor:
    """Finite signals, with zeros from `lengths` on."""
    return x * ops.cast(ops.reshape(steps_of(x), (1, -1, 1)) < lengths, x.dtype)
