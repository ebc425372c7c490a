"""Features of a signal from fixed, dilated kernels."""

import math
import random
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._backend import fast_path, precision
from keras_seq._core import checks
from keras_seq._core.signals import lengths_of
from keras_seq._core.types import ArrayLike, Config, Shape, Tensor
from keras_seq._native.kernel_bank import BankShares
from keras_seq.layers._signal.bank import Bank, cut_off, steps_of

_TAPS = 9
_OFFSETS = np.arange(_TAPS) - _TAPS // 2
# Each dilation sees at most this many channels, or sums of channels, which bounds the cost.
_SLOTS = 8
# Dilations that are worked on at once. More take more memory, and fewer make a larger graph.
_AT_ONCE = 4
# A step is a ramp this wide, in deviations of the responses, so that rounding cannot flip a response that ties.
_RAMP = 0.01
# The top of the ramp, which `relu6` sets.
_ABOVE = 6
# The share of a signal that a dilation may leave out at each end.
_MAX_MARGIN = 0.375
# Keeps a kernel that is nearly always on one side from magnifying noise in a correlation.
_ADDED_VARIANCE = 0.01
_SAMPLE_VALUES = 1 << 21


@keras.saving.register_keras_serializable("keras_seq")
class KernelBank(Bank):
    """Runs random kernels over a signal, and reports how their responses lie about a threshold.

    A kernel has nine taps on each of a few channels. They sum to zero, except that with several channels every second
    kernel also compares their levels. There are three kinds of feature: the share of steps at which a kernel is above
    its threshold, the root of the rate at which it rises above it, and the correlation of being above for pairs of
    kernels. Every second dilation leaves out the steps at which it reaches past an end. Nothing is trained: call
    `adapt`, and put a linear layer behind.

    Trailing all-NaN steps are padding and do not affect the result. Other NaNs are filled from their neighbours.

    Args:
        kernels: Kernels for each dilation.
        dilations: How many dilations, spaced geometrically from 1 to an eighth of the length.
        differences: How many times the signal is differenced first.
        seed: Fixes the kernels, and which steps give the thresholds.

    Shapes:
        `(batch, time, channels)` or `(batch, time)` raw values, of any length, to
        `(batch, dilations * (2 * kernels + isqrt(kernels) ** 2))`.

    Example:

    >>> x = np.random.normal(size=(8, 100, 2))
    >>> bank = KernelBank(kernels=16, dilations=4)
    >>> bank.adapt(x)
    >>> tuple(bank(x).shape)
    (8, 192)

    After Dempster, Schmidt and Webb, "MiniRocket", KDD 2021.
    """

    def __init__(
        self, kernels: int = 128, dilations: int = 16, *, differences: int = 0, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.kernels = checks.integer("kernels", kernels)
        self.dilations = checks.integer("dilations", dilations)
        self.differences = checks.integer("differences", differences, 0)
        self.seed = random.getrandbits(31) if seed is None else checks.integer("seed", seed, 0)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        rng = np.random.default_rng(self.seed)
        slots = min(self._channels, _SLOTS)
        self.mixing = self._add_fixed("mixing", _mixing(rng, self._channels, self.dilations, slots))
        self.taps = self._add_fixed("taps", _taps(rng, self.dilations, slots, self.kernels))
        self.spacing = self._add_fixed("spacing", np.ones(self.dilations))
        self.thresholds = self._add_fixed("thresholds", np.zeros((self.dilations, 1, self.kernels)))
        self.spread = self._add_fixed("spread", np.ones((self.dilations, 1, 1)))

    def _add_fixed(self, name: str, value: np.ndarray) -> keras.Variable:
        weight = self.add_weight(shape=value.shape, initializer="zeros", trainable=False, name=name)
        weight.assign(value)
        return weight

    def adapt(self, x: ArrayLike) -> None:
        """Sets the channels' scaling, the dilations and the thresholds from training signals.

        Args:
            x: An array of signals, or a list of unequal ones.
        """
        x = self._adapt_scaling(x)
        rng = np.random.default_rng([self.seed, 1])
        lengths = lengths_of(x)
        usual_length = np.quantile(lengths[lengths > 0], 0.9)
        widest_spacing = max(1.0, (usual_length - 1) / (_TAPS - 1))
        spacing = np.geomspace(1, widest_spacing, self.dilations).astype(int)
        sample_size = max(8, _SAMPLE_VALUES // x[0].size)
        sample = x[rng.permutation(np.flatnonzero(lengths))[:sample_size]]

        # The response at a random step of a random signal is a random quantile of a kernel's responses.
        responses = self._responses_at_random_steps(sample, spacing, rng)
        self.spacing.assign(spacing)
        self.thresholds.assign(np.diagonal(responses, axis1=1, axis2=2)[:, None])
        self.spread.assign(np.maximum(np.abs(responses).mean(axis=(1, 2), keepdims=True), 1e-3))

    def _responses_at_random_steps(self, x: np.ndarray, spacing: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns `(dilations, steps, kernels)`, with as many steps as there are kernels."""
        series, lengths = map(ops.convert_to_numpy, self._series(x))
        lengths = lengths.ravel().astype(int)
        signals = rng.integers(len(series), size=(self.dilations, self.kernels, 1))
        steps = rng.integers(lengths[signals]) + spacing[:, None, None] * _OFFSETS
        between_zeros = np.pad(series, [(0, 0), (1, 1), (0, 0)])
        windows = between_zeros[signals, np.clip(steps, -1, series.shape[1]) + 1]
        mixed = np.einsum("dktc,cds->dkts", windows, ops.convert_to_numpy(self.mixing))
        return mixed.reshape(self.dilations, self.kernels, -1) @ ops.convert_to_numpy(self.taps)

    def call(self, x: Tensor) -> Tensor:
        series, lengths = self._series(x)
        lengths = lengths[:, 0]
        # The threshold and the ramp go into the product, since each pass over the responses costs as much as it does.
        slope = _ABOVE / (_RAMP * self.spread)
        weights = ops.concatenate([self.taps * slope, _ABOVE / 2 - self.thresholds * slope], axis=1)
        skips_ends = np.arange(self.dilations) % 2
        reach = self.spacing * self._constant(skips_ends * (_TAPS // 2))
        margin = ops.minimum(reach, ops.floor(_MAX_MARGIN * lengths))
        mixing = ops.convert_to_tensor(self.mixing)
        spacing = ops.convert_to_tensor(self.spacing)

        operands = [series, weights, mixing, spacing, margin, lengths - margin]
        if fast_path.is_native(series):
            (shares,) = fast_path.run_native(BankShares(_TAPS, fast_path.threads()), self._shares, operands)
        else:
            (shares,) = self._shares(*operands)
        return self._features(shares)

    def _features(self, shares: Tensor) -> Tensor:
        side = math.isqrt(self.kernels)
        above = shares[:, :, None, : self.kernels]
        either = shares[:, :, None, self.kernels : 2 * self.kernels]
        both = ops.reshape(shares[..., 2 * self.kernels :], (-1, self.dilations, side, side))
        root_of_rises = ops.sqrt(ops.relu(either - above) + 1e-4)

        left = ops.transpose(above[..., :side], (0, 1, 3, 2))
        right = above[..., -side:]
        variances = (left * (1 - left) + _ADDED_VARIANCE) * (right * (1 - right) + _ADDED_VARIANCE)
        correlations = (both - left * right) * ops.rsqrt(variances)
        features = [above, root_of_rises, correlations]
        return ops.concatenate([ops.reshape(each, (-1, math.prod(each.shape[1:]))) for each in features], axis=1)

    def _series(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The signals to convolve, with a spare step so that the last real one always has a next, and their lengths."""
        series, lengths = self._cleaned(x)
        series = ops.pad(series, [[0, 0], [0, 1 + self.differences], [0, 0]])
        for _ in range(self.differences):
            lengths = lengths - 1
            series = cut_off(series[:, 1:] - series[:, :-1], lengths)
        return series, ops.maximum(lengths, 1)

    def _shares(
        self, series: Tensor, weights: Tensor, mixing: Tensor, spacing: Tensor, begins: Tensor, ends: Tensor
    ) -> list[Tensor]:
        """Returns `(batch, dilations, shares)`, over the steps between the `(batch, dilations)` `begins` and `ends`."""
        steps = steps_of(series)
        begins = begins[..., None, None]
        ends = ends[..., None, None]
        is_counted = ops.cast(steps >= begins, series.dtype) * ops.cast(steps < ends, series.dtype)
        averaging = is_counted / (_ABOVE * (ends - begins))
        windows = self._windows(series, mixing, spacing)
        parts = []
        for start in range(0, self.dilations, _AT_ONCE):
            piece = slice(start, start + _AT_ONCE)
            parts.append(self._pooled(windows[:, piece], weights[piece], averaging[:, piece]))
        return [ops.concatenate(parts, axis=1)]

    def _windows(self, series: Tensor, mixing: Tensor, spacing: Tensor) -> Tensor:
        """`(batch, dilations, time, taps * slots + 1)`: what each step sees, and then a 1."""
        batch = ops.shape(series)[0]
        time = ops.shape(series)[1]
        slots = mixing.shape[2]
        # A tap past either end reads a zero: the one put first here, or the spare step.
        padded = ops.pad(series, [[0, 0], [1, 0], [0, 0]])
        mixed = precision.matmul(padded, ops.reshape(mixing, (self._channels, -1)))

        offsets = ops.reshape(spacing, (-1, 1, 1)) * self._constant(_OFFSETS) + 1
        steps = ops.relu(ops.reshape(steps_of(series), (-1, 1)) + offsets)
        steps = ops.cast(ops.minimum(steps, ops.cast(time, steps.dtype)), "int32")
        rows = steps * self.dilations + ops.reshape(ops.arange(self.dilations, dtype="int32"), (-1, 1, 1))
        windows = ops.take(ops.reshape(mixed, (batch, -1, slots)), ops.reshape(rows, (-1,)), axis=1)
        windows = ops.reshape(windows, (batch, self.dilations, time, _TAPS * slots))
        return ops.pad(windows, [[0, 0], [0, 0], [0, 0], [0, 1]], constant_values=1)

    def _pooled(self, windows: Tensor, weights: Tensor, averaging: Tensor) -> Tensor:
        """The shares of steps at which a kernel is above, is above there or at the next, and both of a pair are."""
        side = math.isqrt(self.kernels)
        above = ops.relu6(precision.matmul(windows, weights))
        either = ops.max_pool(above, (1, 2), 1, "valid", "channels_last")
        left = ops.transpose(above[..., :side], (0, 1, 3, 2)) * (averaging / _ABOVE)
        shares = [
            precision.matmul(averaging, above)[:, :, 0],
            precision.matmul(averaging[..., :-1], either)[:, :, 0],
            ops.reshape(precision.matmul(left, above[..., -side:]), (-1, weights.shape[0], side**2)),
        ]
        return ops.concatenate(shares, axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.dilations * (2 * self.kernels + math.isqrt(self.kernels) ** 2)

    def get_config(self) -> Config:
        names = ("kernels", "dilations", "differences", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _mixing(rng: np.random.Generator, channels: int, dilations: int, slots: int) -> np.ndarray:
    """Deals the channels out to each dilation's slots, so that every channel is seen at least twice."""
    per_dilation = min(channels, max(slots, math.ceil(2 * channels / dilations)))
    dealt = np.resize(rng.permutation(channels), (dilations, per_dilation))
    mixing = np.zeros((channels, dilations, slots))
    mixing[dealt, np.arange(dilations)[:, None], np.arange(per_dilation) % slots] = 1
    return mixing


def _taps(rng: np.random.Generator, dilations: int, slots: int, kernels: int) -> np.ndarray:
    """Kernels of norm 1. Each uses from one slot to all, and more often few."""
    taps = rng.normal(size=(dilations, _TAPS, slots, kernels))
    slots_used = ((slots + 1) ** rng.random((dilations, 1, 1, kernels))).astype(int)
    ranks = rng.random((dilations, 1, slots, kernels)).argsort(axis=2)
    sums_to_zero = (np.arange(kernels) % 2 == 0) | (slots == 1)
    taps -= sums_to_zero * taps.mean(axis=1, keepdims=True)
    taps *= ranks < slots_used
    taps = taps.reshape(dilations, -1, kernels)
    return taps / np.linalg.norm(taps, axis=1, keepdims=True)
