"""Features of a signal from the spread of its values in each part of it."""

import functools
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._backend import precision
from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Config, Shape, Tensor
from keras_seq.layers._signal.bank import Bank, cut_off

_VIEWS = 4
# The spectrum is a product with a matrix, as ONNX and LiteRT have no common Fourier transform. This bounds its size.
_MAX_FRAME = 512


@keras.saving.register_keras_serializable("keras_seq")
class IntervalQuantiles(Bank):
    """Quantiles over dyadic intervals of each channel, of its smoothed slope, its second difference and its spectrum.

    Each of the four is read at `points` evenly spaced places of the signal's own length. The intervals are the whole,
    its halves, its quarters and so on, and those halfway between. Every second quantile has the interval's mean taken
    off. Nothing is trained: call `adapt`, and put a linear layer behind.

    Trailing all-NaN steps are padding and do not affect the result. Other NaNs are filled from their neighbours.

    Args:
        points: A power of two. With fewer than the signal has steps, some steps are passed over.
        depth: How many sizes of interval.
        quantiles: How many quantiles of the whole. Each halving of the interval halves them, down to the median alone.

    Shapes:
        `(batch, time, channels)` or `(batch, time)` raw values, of any length, to `(batch, width)`. The width is
        `4 * channels * sum((2 ** (d + 1) - 1) * max(1, quantiles >> d) for d in range(depth))`.

    Example:

    >>> x = np.random.normal(size=(8, 100, 2))
    >>> bank = IntervalQuantiles(points=128, depth=2, quantiles=8)
    >>> bank.adapt(x)
    >>> tuple(bank(x).shape)
    (8, 160)

    After Dempster, Schmidt and Webb, "QUANT", Data Mining and Knowledge Discovery 2024.
    """

    def __init__(self, points: int = 256, depth: int = 6, quantiles: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.points, self.depth = checks.integer("points", points, 2), checks.integer("depth", depth)
        self.quantiles = checks.integer("quantiles", quantiles)
        if self.points.bit_count() != 1 or self.points.bit_length() <= self.depth or self.points < self.quantiles:
            raise ValueError(
                "`points` must be a power of two, and at least `2 ** depth` and `quantiles`. "
                f"Received: points={points}, depth={depth}, quantiles={quantiles}"
            )

    def adapt(self, x: ArrayLike) -> None:
        """Stores each channel's mean and deviation.

        Args:
            x: An array of training signals, or a list of unequal ones.
        """
        self._adapt_scaling(x)

    def call(self, x: Tensor) -> Tensor:
        series, lengths = self._cleaned(x)
        views = ops.concatenate([*self._in_time(series, lengths), self._spectrum(series, lengths)], axis=1)
        return ops.concatenate([self._quantiles(views, level) for level in range(self.depth)], axis=1)

    def _in_time(self, series: Tensor, lengths: Tensor) -> list[Tensor]:
        """The values, slopes and second differences, each `(batch, channels, points)`."""
        places = ops.floor(lengths * self._constant((np.arange(self.points) + 0.5) / self.points))
        places = ops.minimum(ops.relu(places + self._constant([[-2], [-1], [0], [1], [3]])), lengths - 1)
        batch, time = ops.shape(series)[0], ops.shape(series)[1]
        rows = ops.cast(places, "int32") + ops.reshape(ops.arange(batch, dtype="int32") * time, (-1, 1, 1))
        values = ops.take(ops.reshape(series, (-1, self._channels)), ops.reshape(rows, (-1,)), axis=0)
        values = ops.transpose(ops.reshape(values, (-1, 5, self.points, self._channels)), (1, 0, 3, 2))
        early, before, now, after, late = (values[i] for i in range(5))
        return [now, (late - early) / 5, after - 2 * now + before]

    def _spectrum(self, series: Tensor, lengths: Tensor) -> Tensor:
        """`(batch, channels, points)` amplitudes. A long signal is cut into frames, whose powers are added."""
        frame = min(self.points, _MAX_FRAME)
        centred = cut_off(series - ops.sum(series, axis=1, keepdims=True) / lengths, lengths)
        batch, whole = ops.shape(series)[0], (ops.shape(series)[1] + frame - 1) // frame * frame
        frames = ops.transpose(ops.pad(centred, [[0, 0], [0, frame], [0, 0]])[:, :whole], (0, 2, 1))
        parts = precision.matmul(ops.reshape(frames, (-1, frame)), self._constant(_waves(frame)))
        power = ops.sum(ops.reshape(ops.square(parts), (batch, self._channels, -1, frame // 2)), axis=2)
        return ops.take(ops.sqrt(power / lengths + 1e-10), np.arange(self.points) * frame // (2 * self.points), axis=2)

    def _quantiles(self, views: Tensor, level: int) -> Tensor:
        size, count, rows = self.points >> level, max(1, self.quantiles >> level), _VIEWS * self._channels
        if level:
            views = ops.concatenate([views, views[..., size // 2 : -size // 2]], axis=-1)
        intervals = ops.reshape(views, (-1, size))
        ranks = np.linspace(size - 1, 0, count).round().astype("int32") if count > 1 else np.array([size // 2], "int32")
        values = ops.take(ops.top_k(intervals, size)[0], ranks, axis=1)
        values = values - ops.mean(intervals, axis=1, keepdims=True) * self._constant(np.arange(count) % 2)
        return ops.reshape(values, (-1, rows * (2 ** (level + 1) - 1) * count))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        each = sum((2 ** (level + 1) - 1) * max(1, self.quantiles >> level) for level in range(self.depth))
        return input_shape[0], _VIEWS * (input_shape[2] or 1 if len(input_shape) == 3 else 1) * each

    def get_config(self) -> Config:
        return {**super().get_config(), "points": self.points, "depth": self.depth, "quantiles": self.quantiles}


@functools.cache
def _waves(frame: int) -> np.ndarray:
    """Columns of cosines, then of sines, with 1 to `frame / 2` periods."""
    angles = 2 * np.pi / frame * np.outer(np.arange(frame), np.arange(1, frame // 2 + 1))
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1).astype("float32")
