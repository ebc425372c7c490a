"""The Theta method as a layer that fits itself to each window."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import stats

from keras_seq._core.types import Config, Shape, Tensor
from keras_seq.models._histories import Histories, constant, histories_of, mean_of

# The rates of smoothing that are averaged.
_ALPHAS = np.array([0.05, 0.12, 0.25, 0.45, 0.7, 0.95])
_TREND_SHARE = 0.5
# The season is a factor if every value lies at least this share of the mean above 0.
_LEAST_SHARE_OF_LEVEL = 0.02
# A gap or two within a cycle still leaves a fair mean. At the window's ends, half a cycle would not.
_LEAST_COVERAGE = 0.8
_TINY = 1e-12


@keras.saving.register_keras_serializable("keras_seq")
class Smoothing(keras.Layer):
    """Takes out a window's season, smooths the rest exponentially, and goes on with half its trend. It has no weights.

    The seasonal pattern is shrunk by as much as chance could explain (Miller and Williams 2003). Several rates of
    smoothing are averaged by their likelihood, and the quantiles are those of their normal errors. Shapes are as in
    `WindowForecaster`.

    Reference:
        Assimakopoulos and Nikolopoulos, "The theta model", 2000.
        Hyndman and Billah, "Unmasking the Theta method", 2003.
    """

    def __init__(
        self, lookback: int, horizon: int, targets: int, season: int, quantiles: Sequence[float], **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.lookback = lookback
        self.horizon = horizon
        self.targets = targets
        self.season = season
        self.quantiles = tuple(quantiles)
        self.built = True

    def call(self, windows: Tensor) -> Tensor:
        histories = histories_of(windows, self.lookback, self.targets)
        known = histories.is_known
        level = histories.centre / histories.scale
        factors, terms = self._season(histories, level)
        past = slice(None, self.lookback)
        future = slice(self.lookback, None)
        # `(value + level) / factor - level`, in a form that keeps its digits beside a high level.
        adjusted = (histories.values - terms[..., past] + level * (1 - factors[..., past])) / factors[..., past]
        middle, deviation = self._extrapolated(adjusted * known, known)
        middle = middle * factors[..., future] + level * (factors[..., future] - 1) + terms[..., future]
        offsets = ops.expand_dims(deviation * factors[..., future], -1) * constant(stats.norm.ppf(self.quantiles))
        return histories.restored(ops.expand_dims(middle, -1) + offsets)

    def _season(self, histories: Histories, level: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the season as a factor and a term for each step. A positive series uses factors, any other terms."""
        values = histories.values
        known = histories.is_known
        steps = np.arange(self.lookback + self.horizon)
        if self.season == 1:
            nothing = ops.zeros_like(level) + constant(np.zeros(len(steps)))
            return nothing + 1, nothing
        distances = np.abs(steps[: self.lookback, None] - steps[: self.lookback])
        kernel = constant(np.clip(self.season / 2 + 0.5 - distances, 0, 1) / self.season)
        coverage = ops.matmul(known, kernel)
        has_trend = known * ops.cast(coverage > _LEAST_COVERAGE, "float32")
        trend = ops.matmul(values, kernel) / ops.maximum(coverage, 0.5)

        lowest = ops.min(values, axis=-1, keepdims=True) + level
        is_positive = ops.cast(lowest > _LEAST_SHARE_OF_LEVEL * ops.abs(level), "float32")
        divisor = is_positive * ops.maximum(trend + level, _TINY) + (1 - is_positive)
        detrended = (values - trend) / divisor * has_trend
        phases = constant(steps[:, None] % self.season == np.arange(self.season))
        by_phase = self._pattern(detrended, has_trend, phases[: self.lookback])
        pattern = ops.matmul(by_phase, ops.transpose(phases))
        factors = ops.maximum(1 + is_positive * pattern, _LEAST_SHARE_OF_LEVEL)
        terms = (1 - is_positive) * pattern
        return factors, terms

    def _pattern(self, detrended: Tensor, is_used: Tensor, phases: Tensor) -> Tensor:
        """Returns the mean of each phase, shrunk by as much as noise could explain."""
        counts = ops.matmul(is_used, phases)
        is_seen = ops.cast(counts > 0, "float32")
        means = ops.matmul(detrended, phases) / ops.maximum(counts, 1)
        residuals = (detrended - ops.matmul(means, ops.transpose(phases))) * is_used
        freedom = ops.sum(counts - is_seen, axis=-1, keepdims=True)
        noise = ops.sum(residuals * residuals, axis=-1, keepdims=True) / ops.maximum(freedom, 1)
        means = (means - mean_of(means, is_seen)) * is_seen
        signal = mean_of(means * means * counts, is_seen)
        kept_share = ops.maximum(1 - noise / ops.maximum(signal, _TINY), 0) * ops.cast(freedom > 0, "float32")
        return kept_share * means

    def _extrapolated(self, values: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Returns `(batch, targets, horizon)` forecasts of a series with no season, and their deviations."""
        steps = constant(np.arange(self.lookback))
        centred_steps = steps - mean_of(steps + ops.zeros_like(known), known)
        slope = mean_of(centred_steps * values, known) / ops.maximum(mean_of(centred_steps**2, known), _TINY)
        drift = _TREND_SHARE * slope
        detrended = (values - drift * (steps - (self.lookback - 1))) * known

        levels, variances = zip(*(self._smoothed(detrended, known, alpha) for alpha in _ALPHAS), strict=True)
        variances = ops.concatenate(variances, axis=-1)
        # Half the usual weight of evidence, which averages over more rates.
        evidence = -ops.sum(known, axis=-1, keepdims=True) / 4 * ops.log(variances + _TINY)
        shares = ops.softmax(evidence, axis=-1)
        level = ops.sum(shares * ops.concatenate(levels, axis=-1), axis=-1, keepdims=True)
        ahead = np.arange(1, self.horizon + 1)
        growth = constant(1 + np.outer(_ALPHAS**2, ahead - 1))
        variance = ops.matmul(shares * variances, growth) + (drift * constant(ahead)) ** 2
        return level + drift * constant(ahead), ops.sqrt(variance)

    def _smoothed(self, values: Tensor, known: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
        """Smooths exponentially, and returns the last level and the mean squared error one step ahead."""
        ages = np.arange(self.lookback) - np.arange(self.lookback)[:, None]
        # After a long gap, the floor leaves the mean of what came before it.
        kernel = constant(np.maximum((1 - alpha) ** np.abs(ages), _TINY) * (ages >= 0))
        weights = ops.matmul(known, kernel)
        levels = ops.matmul(values, kernel) / ops.maximum(weights, _TINY)
        is_scored = known[..., 1:] * ops.cast(weights[..., :-1] > 0, "float32")
        return levels[..., -1:], mean_of((values[..., 1:] - levels[..., :-1]) ** 2, is_scored)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.horizon, self.targets, len(self.quantiles)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "lookback": self.lookback,
            "horizon": self.horizon,
            "targets": self.targets,
            "season": self.season,
            "quantiles": self.quantiles,
        }
