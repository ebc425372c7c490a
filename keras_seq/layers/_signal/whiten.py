"""Shows a network the faint parts of a signal's spectrum."""

from collections.abc import Iterable

import keras
import numpy as np
from keras import ops

from keras_seq._backend import fast_path
from keras_seq._core.types import Shape, Tensor
from keras_seq._native.whitening import Whitening
from keras_seq.layers._signal.fir import filtered
from keras_seq.layers._signal.standardize import Standardize, real_steps, standardized

_TAPS = 17
_MIN_WINDOWS = 10 * _TAPS
_MAX_WINDOWS = 200_000
# The residual is scaled up at most a thousandfold, which keeps float32's rounding far below it.
_FLOOR = 1e-6
# A channel whose residual holds more than this share of its power has nothing faint, and a copy would add only noise.
_FAINT = 0.01
#: In deviations of the residual.
MAX_RESIDUAL = 6.0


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
        products, counts = _products_of_windows(signals, channels=self.taps.shape[1])
        covariance = products / np.maximum(counts, 1)[:, None, None]
        power = covariance[:, -1, -1]
        floor = _FLOOR * np.maximum(power, 1)[:, None, None] * np.eye(_TAPS)
        # The last column of the inverse is the filter of the prediction error, over that error's variance.
        last_column = np.linalg.inv(covariance + floor)[..., -1]
        residual_power = 1 / last_column[:, -1]
        is_useful = (counts >= _MIN_WINDOWS) & (residual_power < _FAINT * power)
        gain = is_useful * np.sqrt(residual_power)
        self.taps.assign((last_column * gain[:, None]).T)

    def call(self, x: Tensor, missing: Tensor) -> Tensor:
        """`x` has zeros where it is `missing`. Not every runtime would carry NaN through a convolution."""
        return _with_residuals(x, missing, ops.convert_to_tensor(self.taps))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], 2 * self.taps.shape[1])


def standardize_and_whiten(x: Tensor, scaling: Standardize, whitening: Whiten, training: bool) -> tuple[Tensor, Tensor]:
    """Runs both layers on raw signals, in the native kernel if it can. Also returns the signals' `real_steps`."""
    if not fast_path.is_native(x, training):
        return whitening(scaling(x), ops.isnan(x)), real_steps(x)

    def plain(x: Tensor, mean: Tensor, scale: Tensor, taps: Tensor) -> list[Tensor]:
        outputs = _with_residuals(standardized(x, mean, scale), ops.isnan(x), taps)
        return [outputs, ops.cast(real_steps(x), "float32")]

    weights = map(ops.convert_to_tensor, (scaling.mean, scaling.scale, whitening.taps))
    outputs, lengths = fast_path.run_native(Whitening(MAX_RESIDUAL, fast_path.threads()), plain, [x, *weights])
    return outputs, lengths


def _with_residuals(x: Tensor, missing: Tensor, taps: Tensor) -> Tensor:
    # Steps before the start count as missing too.
    missing = ops.pad(ops.cast(missing, "int32"), [[0, 0], [_TAPS, 0], [0, 0]], constant_values=1)
    gaps_so_far = ops.cumsum(missing, axis=1)
    window_is_whole = ops.equal(gaps_so_far[:, _TAPS:], gaps_so_far[:, :-_TAPS])
    residual = filtered(x, taps, before=_TAPS - 1) * ops.cast(window_is_whole, x.dtype)
    return ops.concatenate([x, ops.clip(residual, -MAX_RESIDUAL, MAX_RESIDUAL)], axis=-1)


def _products_of_windows(signals: Iterable[np.ndarray], channels: int) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, the summed outer products of its windows that have no gap, and how many those are."""
    products = np.zeros((channels, _TAPS, _TAPS))
    counts = np.zeros(channels)
    windows_seen = 0
    for signal in signals:
        if len(signal) < _TAPS:
            continue
        windows = np.lib.stride_tricks.sliding_window_view(signal[:_MAX_WINDOWS], _TAPS, axis=0)
        for channel in range(channels):
            has_gap = np.isnan(windows[:, channel]).any(axis=1)
            whole = windows[~has_gap, channel]
            products[channel] += whole.T @ whole
            counts[channel] += len(whole)
        windows_seen += len(windows)
        if windows_seen >= _MAX_WINDOWS:
            break
    return products, counts
