"""Shows a network the faint parts of a signal's spectrum."""

from collections.abc import Iterable

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Shape, Tensor
from keras_seq.layers._signal.fir import filtered

_TAPS = 17
_MAX_WINDOWS = 200_000
# The residual is scaled up at most a thousandfold, which keeps float32's rounding far below it.
_FLOOR = 1e-6
# A channel whose residual holds more than this share of its power has nothing faint, and a copy would add only noise.
_FAINT = 0.01
_LIMIT = 6.0


class Whiten(keras.Layer):
    """Appends, for each standardised channel, the part that its last 16 steps do not predict linearly.

    In a smooth signal the high frequencies may be a millionth of the power, and gradient descent takes very long to
    find them. This residual has a flat spectrum. It is 0 where one of the steps is missing, for a channel that
    is not smooth, and until `adapt`.
    """

    def __init__(self, channels: int, name: str) -> None:
        super().__init__(name=name, dtype=keras.config.floatx())
        self.taps = self.add_weight(shape=(_TAPS, channels), initializer="zeros", trainable=False, name="taps")
        self.build((None, None, channels))

    def adapt(self, signals: Iterable[np.ndarray]) -> None:
        """Fits the filters by least squares to the first windows of standardised `(time, channels)` signals."""
        channels = self.taps.shape[1]
        products, counts, seen = np.zeros((channels, _TAPS, _TAPS)), np.zeros(channels), 0
        for signal in (signal for signal in signals if len(signal) >= _TAPS):
            windows = np.lib.stride_tricks.sliding_window_view(signal[:_MAX_WINDOWS], _TAPS, axis=0)
            for channel in range(channels):
                whole = windows[:, channel][~np.isnan(windows[:, channel]).any(axis=1)]
                products[channel] += whole.T @ whole
                counts[channel] += len(whole)
            if (seen := seen + len(windows)) >= _MAX_WINDOWS:
                break
        covariance = products / np.maximum(counts, 1)[:, None, None]
        power = np.maximum(covariance[:, -1:, -1:], 1)
        # The last column of the inverse is the filter of the prediction error, over that error's variance.
        column = np.linalg.inv(covariance + _FLOOR * power * np.eye(_TAPS))[..., -1]
        useful = (counts[:, None] >= 10 * _TAPS) & (_FAINT * covariance[:, -1:, -1] * column[:, -1:] > 1)
        self.taps.assign((useful * column / np.sqrt(column[:, -1:])).T)

    def call(self, x: Tensor, missing: Tensor) -> Tensor:
        """`x` has zeros where it is `missing`. Not every runtime would carry NaN through a convolution."""
        gaps = ops.cumsum(ops.pad(ops.cast(missing, "int32"), [[0, 0], [_TAPS, 0], [0, 0]], constant_values=1), axis=1)
        is_whole = ops.cast(ops.equal(gaps[:, _TAPS:], gaps[:, :-_TAPS]), x.dtype)
        residual = filtered(x, ops.convert_to_tensor(self.taps), _TAPS - 1) * is_whole
        return ops.concatenate([x, ops.clip(residual, -_LIMIT, _LIMIT)], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], 2 * self.taps.shape[1])
