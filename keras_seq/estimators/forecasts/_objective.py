"""How forecasts of the latest history are judged."""

from typing import Self

import numpy as np

from keras_seq.estimators._base.objectives import Objective

# The band is stretched as if this many more windows had shown that it was right, and by no more than this.
_PRIOR_WINDOWS = 8
_MOST_STRETCH = 3.0


class Outcomes(Objective):
    """The objective of a forecaster.

    The truth is `(windows, values)` in units of each series' scale, and the scores have each value's quantiles.

    Args:
        history_means: For each value of the truth, the mean of its window's history. That is the constant to beat.
    """

    def __init__(self, truth: np.ndarray, history_means: np.ndarray, quantiles: tuple[float, ...]) -> None:
        super().__init__(truth, np.ones(len(truth)))
        self._history_means = history_means
        self._quantiles = quantiles
        self._middle = quantiles.index(0.5)
        self._is_known = ~np.isnan(truth)

    def taken(self, rows: np.ndarray) -> Self:
        return type(self)(self.truth[rows], self._history_means[rows], self._quantiles)

    def loss_and_gradient(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Assumes Laplace errors of the medians, with a fitted scale. A whole window counts as one observation."""
        errors = self._errors(scores)
        total = np.abs(errors).sum() + 1e-12
        gradient = np.zeros((*errors.shape, len(self._quantiles)))
        gradient[..., self._middle] = len(errors) * np.sign(errors) / total
        return len(errors) * np.log(total), gradient.reshape(scores.shape)

    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        return np.abs(self._errors(scores)).sum(axis=1) / self._is_known.sum(axis=1)

    def best_scale(self, scores: np.ndarray) -> float:
        return 1.0

    def constant(self, outputs: int) -> np.ndarray:
        return np.repeat(self._history_means, len(self._quantiles), axis=1)

    def figures(self, scores: np.ndarray) -> dict[str, float]:
        """Returns the mean absolute scaled error, which is the loss too."""
        mase = float(self.row_losses(scores).mean())
        return {"mase": mase, "loss": mase}

    def stretches(self, scores: np.ndarray, num_independent: float) -> list[float]:
        """Returns a factor for each quantile's distance from the median, which calibrates the outermost quantiles.

        `num_independent` is the number of held-out windows that do not overlap.
        """
        forecasts = self._by_quantile(scores)[self._is_known]
        medians = forecasts[:, self._middle]
        errors = self.truth[self._is_known] - medians
        trust = num_independent / (num_independent + _PRIOR_WINDOWS)
        factors = np.ones(len(self._quantiles))
        below = slice(None, self._middle)
        above = slice(self._middle + 1, None)
        for side, outermost in [(below, 0), (above, -1)]:
            distances = forecasts[:, outermost] - medians
            has_band = distances != 0
            if has_band.any():
                level = self._quantiles[outermost]
                needed = np.quantile(errors[has_band] / distances[has_band], max(level, 1 - level))
                factors[side] = np.clip(needed, 1 / _MOST_STRETCH, _MOST_STRETCH) ** trust
        return factors.tolist()

    def _by_quantile(self, scores: np.ndarray) -> np.ndarray:
        return scores.reshape(*self.truth.shape, len(self._quantiles))

    def _errors(self, scores: np.ndarray) -> np.ndarray:
        return np.where(self._is_known, self._by_quantile(scores)[..., self._middle] - self.truth, 0)
