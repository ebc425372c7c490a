"""Features of a signal from the spread of its values in each part of it."""

import functools
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._backend import fast_path, precision
from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Config, Shape, Tensor
from keras_seq._native.sorting import OrderStatistics
from keras_seq.layers._signal.bank import Bank, cut_off

# The values, the slopes, the second differences and the spectrum.
_VIEWS = 4
# The steps around a place from which the first three are computed.
_NEIGHBOURS = [[-2], [-1], [0], [1], [3]]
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
        self.points = checks.integer("points", points, 2)
        self.depth = checks.integer("depth", depth)
        self.quantiles = checks.integer("quantiles", quantiles)
        is_power_of_two = self.points.bit_count() == 1
        are_enough = self.points.bit_length() > self.depth and self.points >= self.quantiles
        if not (is_power_of_two and are_enough):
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
        batch = ops.shape(series)[0]
        time = ops.shape(series)[1]
        fractions = self._constant((np.arange(self.points) + 0.5) / self.points)
        places = ops.floor(lengths * fractions) + self._constant(_NEIGHBOURS)
        places = ops.minimum(ops.relu(places), lengths - 1)

        first_rows = ops.reshape(ops.arange(batch, dtype="int32") * time, (-1, 1, 1))
        rows = ops.reshape(ops.cast(places, "int32") + first_rows, (-1,))
        values = ops.take(ops.reshape(series, (-1, self._channels)), rows, axis=0)
        values = ops.reshape(values, (-1, len(_NEIGHBOURS), self.points, self._channels))
        values = ops.transpose(values, (1, 0, 3, 2))
        early, before, now, after, late = (values[i] for i in range(len(_NEIGHBOURS)))
        return [now, (late - early) / 5, after - 2 * now + before]

    def _spectrum(self, series: Tensor, lengths: Tensor) -> Tensor:
        """`(batch, channels, points)` amplitudes. A long signal is cut into frames, whose powers are added."""
        frame = min(self.points, _MAX_FRAME)
        batch = ops.shape(series)[0]
        padded_time = (ops.shape(series)[1] + frame - 1) // frame * frame
        mean = ops.sum(series, axis=1, keepdims=True) / lengths
        padded = ops.pad(cut_off(series - mean, lengths), [[0, 0], [0, frame], [0, 0]])[:, :padded_time]
        frames = ops.reshape(ops.transpose(padded, (0, 2, 1)), (-1, frame))

        cosine_and_sine_parts = precision.matmul(frames, self._constant(_waves(frame)))
        squares = ops.reshape(ops.square(cosine_and_sine_parts), (batch, self._channels, -1, frame // 2))
        amplitudes = ops.sqrt(ops.sum(squares, axis=2) / lengths + 1e-10)
        frequency_of_point = np.arange(self.points) * frame // (2 * self.points)
        return ops.take(amplitudes, frequency_of_point, axis=2)

    def _quantiles(self, views: Tensor, level: int) -> Tensor:
        """The features of the intervals that have been halved `level` times."""
        size = self.points >> level
        count = self._quantiles_at(level)
        if level > 0:
            shifted_by_half = views[..., size // 2 : -size // 2]
            views = ops.concatenate([views, shifted_by_half], axis=-1)
        intervals = ops.reshape(views, (-1, size))
        values = _order_statistics(intervals, _ranks(size, count))
        every_second = self._constant(np.arange(count) % 2)
        values = values - ops.mean(intervals, axis=1, keepdims=True) * every_second
        return ops.reshape(values, (-1, _VIEWS * self._channels * _intervals_at(level) * count))

    def _quantiles_at(self, level: int) -> int:
        return max(1, self.quantiles >> level)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        channels = input_shape[2] if len(input_shape) == 3 else 1
        per_view = sum(_intervals_at(level) * self._quantiles_at(level) for level in range(self.depth))
        return input_shape[0], _VIEWS * (channels or 1) * per_view

    def get_config(self) -> Config:
        return {**super().get_config(), "points": self.points, "depth": self.depth, "quantiles": self.quantiles}


def _intervals_at(level: int) -> int:
    return 2 ** (level + 1) - 1


def _ranks(size: int, count: int) -> tuple[int, ...]:
    """Evenly spaced from the smallest value to the largest, which has rank 0. A single one is the median."""
    if count == 1:
        return (size // 2,)
    return tuple(np.linspace(size - 1, 0, count).round().astype(int).tolist())


def _order_statistics(rows: Tensor, ranks: tuple[int, ...]) -> Tensor:
    def plain(rows: Tensor) -> list[Tensor]:
        descending, _ = ops.top_k(rows, rows.shape[1])
        return [ops.take(descending, np.array(ranks, "int32"), axis=1)]

    if fast_path.is_native(rows):
        return fast_path.run_native(OrderStatistics(ranks), plain, [rows])[0]
    return plain(rows)[0]


@functools.cache
def _waves(frame: int) -> np.ndarray:
    """Columns of cosines, then of sines, with 1 to `frame / 2` periods."""
    angles = 2 * np.pi / frame * np.outer(np.arange(frame), np.arange(1, frame // 2 + 1))
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1).astype("float32")
