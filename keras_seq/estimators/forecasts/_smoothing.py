"""The Theta method as a layer that fits itself to each window."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from scipy import stats

from keras_seq._core.types import Config, Shape, Tensor
from keras_seq.models._histories import Histories, constant, histories_of, mean_of

# The rates of smoothing that are averaged.
_ALPHAS = np.array([0.05, 0.12, 0.25, 0.45, 0.7, 0.95])
# They are weighed by this power of their likelihoods, which averages over more of them than 1 would.
_EVIDENCE_SHARE = 0.5
_TREND_SHARE = 0.5
# The season is a factor if every value lies at least this share of the mean above 0.
_LEAST_SHARE_OF_LEVEL = 0.02
# A gap or two within a cycle still leaves a fair mean. At the window's ends, half a cycle would not.
_LEAST_COVERAGE = 0.8
_TINY = 1e-12


class _Season(NamedTuple):
    """A factor and a term for each step. The values that it acts on have had their `level` subtracted."""

    factors: Tensor
    terms: Tensor

    def during(self, steps: slice) -> "_Season":
        return _Season(self.factors[..., steps], self.terms[..., steps])

    def removed_from(self, values: Tensor, level: Tensor) -> Tensor:
        """Computes `(values + level - terms) / factors - level`, in a form that keeps its digits at a high level."""
        return (values - self.terms + level * (1 - self.factors)) / self.factors

    def added_to(self, values: Tensor, level: Tensor) -> Tensor:
        """Undoes `removed_from`."""
        return values * self.factors + level * (self.factors - 1) + self.terms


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
        is_known = histories.is_known
        level = histories.centre / histories.scale
        season = self._season(histories, level)
        past_season = season.during(slice(None, self.lookback))
        future_season = season.during(slice(self.lookback, None))

        adjusted = past_season.removed_from(histories.values, level)
        median, deviation = self._extrapolated(adjusted * is_known, is_known)
        median = future_season.added_to(median, level)
        deviation = deviation * future_season.factors
        offsets = ops.expand_dims(deviation, -1) * constant(stats.norm.ppf(self.quantiles))
        return histories.restored(ops.expand_dims(median, -1) + offsets)

    def _season(self, histories: Histories, level: Tensor) -> _Season:
        """Returns the season over the history and the horizon. A positive series uses factors, and any other terms."""
        steps = np.arange(self.lookback + self.horizon)
        if self.season == 1:
            zeros = ops.zeros_like(level) + constant(np.zeros(len(steps)))
            return _Season(factors=zeros + 1, terms=zeros)

        values = histories.values
        trend, has_trend = self._moving_average(histories)
        lowest = ops.min(values, axis=-1, keepdims=True) + level
        is_positive = ops.cast(lowest > _LEAST_SHARE_OF_LEVEL * ops.abs(level), "float32")
        divisor = is_positive * ops.maximum(trend + level, _TINY) + (1 - is_positive)
        detrended = (values - trend) / divisor * has_trend

        one_hot_phases = constant(steps[:, None] % self.season == np.arange(self.season))
        by_phase = _shrunk_means(detrended, has_trend, one_hot_phases[: self.lookback])
        by_step = ops.matmul(by_phase, ops.transpose(one_hot_phases))
        factors = ops.maximum(1 + is_positive * by_step, _LEAST_SHARE_OF_LEVEL)
        terms = (1 - is_positive) * by_step
        return _Season(factors, terms)

    def _moving_average(self, histories: Histories) -> tuple[Tensor, Tensor]:
        """Returns the centred moving average over one cycle, and 1 where enough of that cycle is known."""
        steps = np.arange(self.lookback)
        distances = np.abs(steps[:, None] - steps)
        # With an even season, the two steps at the ends count half.
        kernel = constant(np.clip(self.season / 2 + 0.5 - distances, 0, 1) / self.season)
        coverage = ops.matmul(histories.is_known, kernel)
        is_covered = histories.is_known * ops.cast(coverage > _LEAST_COVERAGE, "float32")
        average = ops.matmul(histories.values, kernel) / ops.maximum(coverage, 0.5)
        return average, is_covered

    def _extrapolated(self, values: Tensor, is_known: Tensor) -> tuple[Tensor, Tensor]:
        """Returns `(batch, targets, horizon)` forecasts of a series with no season, and their deviations."""
        steps = constant(np.arange(self.lookback))
        drift = _TREND_SHARE * _slope(steps, values, is_known)
        steps_after_last = steps - (self.lookback - 1)
        detrended = (values - drift * steps_after_last) * is_known

        fits = [self._smoothed(detrended, is_known, alpha) for alpha in _ALPHAS]
        levels = ops.concatenate([level for level, _ in fits], axis=-1)
        variances = ops.concatenate([variance for _, variance in fits], axis=-1)
        num_known = ops.sum(is_known, axis=-1, keepdims=True)
        log_likelihoods = -num_known / 2 * ops.log(variances + _TINY)
        shares = ops.softmax(_EVIDENCE_SHARE * log_likelihoods, axis=-1)

        steps_ahead = np.arange(1, self.horizon + 1)
        level = ops.sum(shares * levels, axis=-1, keepdims=True)
        change = drift * constant(steps_ahead)
        variance_growth = constant(1 + np.outer(_ALPHAS**2, steps_ahead - 1))
        variance = ops.matmul(shares * variances, variance_growth) + change**2
        return level + change, ops.sqrt(variance)

    def _smoothed(self, values: Tensor, is_known: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
        """Smooths exponentially, and returns the last level and the mean squared error one step ahead."""
        steps = np.arange(self.lookback)
        ages = steps - steps[:, None]
        # After a long gap, the floor leaves the mean of what came before it.
        decays = np.maximum((1 - alpha) ** np.abs(ages), _TINY)
        kernel = constant(decays * (ages >= 0))
        weights = ops.matmul(is_known, kernel)
        levels = ops.matmul(values, kernel) / ops.maximum(weights, _TINY)
        errors = values[..., 1:] - levels[..., :-1]
        is_scored = is_known[..., 1:] * ops.cast(weights[..., :-1] > 0, "float32")
        return levels[..., -1:], mean_of(errors**2, is_scored)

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


def _shrunk_means(values: Tensor, is_used: Tensor, one_hot_phases: Tensor) -> Tensor:
    """Returns the centred mean of each phase, shrunk by as much as noise could explain."""
    counts = ops.matmul(is_used, one_hot_phases)
    is_seen = ops.cast(counts > 0, "float32")
    means = ops.matmul(values, one_hot_phases) / ops.maximum(counts, 1)
    residuals = (values - ops.matmul(means, ops.transpose(one_hot_phases))) * is_used
    degrees_of_freedom = ops.sum(counts - is_seen, axis=-1, keepdims=True)
    noise = ops.sum(residuals * residuals, axis=-1, keepdims=True) / ops.maximum(degrees_of_freedom, 1)

    means = (means - mean_of(means, is_seen)) * is_seen
    signal = mean_of(means * means * counts, is_seen)
    kept_share = ops.maximum(1 - noise / ops.maximum(signal, _TINY), 0)
    is_noise_known = ops.cast(degrees_of_freedom > 0, "float32")
    return kept_share * is_noise_known * means


def _slope(steps: Tensor, values: Tensor, is_known: Tensor) -> Tensor:
    """Returns the slope of the least-squares line through each series' known values."""
    centred_steps = steps - mean_of(steps + ops.zeros_like(is_known), is_known)
    covariance = mean_of(centred_steps * values, is_known)
    variance = mean_of(centred_steps**2, is_known)
    return covariance / ops.maximum(variance, _TINY)
