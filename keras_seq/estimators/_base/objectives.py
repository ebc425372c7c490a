"""The truth of held-out rows, and how scores are judged against it."""

import abc
import functools
from typing import Self

import numpy as np
from scipy import optimize, special
from sklearn import metrics

# The range in which the factor on the logits is searched.
_INVERSE_TEMPERATURES = (0.05, 150.0)


class Objective(abc.ABC):
    """Judges `(rows, outputs)` scores.

    Attributes:
        truth: What the scores should say for each row.
        weights: How much each row counts. Their mean is 1.
    """

    def __init__(self, truth: np.ndarray, weights: np.ndarray) -> None:
        self.truth = truth
        self.weights = weights.astype("float64") / weights.mean(dtype="float64")

    def taken(self, rows: np.ndarray) -> Self:
        """Returns the objective for some of the rows."""
        return type(self)(self.truth[rows], self.weights[rows])

    @abc.abstractmethod
    def loss_and_gradient(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns the summed negative log likelihood, and its gradient with respect to the scores."""

    @abc.abstractmethod
    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        """Returns each row's loss, without its weight."""

    @abc.abstractmethod
    def best_scale(self, scores: np.ndarray) -> float:
        """Returns the factor that calibrates the scores."""

    @abc.abstractmethod
    def constant(self, outputs: int) -> np.ndarray:
        """Returns the scores of the best model that ignores its inputs."""

    @abc.abstractmethod
    def figures(self, scores: np.ndarray) -> dict[str, float]:
        """Returns the metrics that the user sees for calibrated scores, such as `score` and `loss`."""


class Classes(Objective):
    """The objective of a classifier. The truth is `(rows,)` class numbers, and the scores are logits."""

    def loss_and_gradient(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        rows, classes = scores.shape
        doubt = _doubt(rows)
        logs = special.log_softmax(scores, axis=1)
        losses = -(1 - doubt) * logs[np.arange(rows), self.truth] - doubt * logs.mean(axis=1)
        gradient = np.exp(logs, out=logs)
        gradient -= doubt / classes
        gradient[np.arange(rows), self.truth] -= 1 - doubt
        gradient *= self.weights[:, None]
        return self.weights @ losses, gradient

    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        return special.logsumexp(scores, axis=1) - scores[np.arange(len(scores)), self.truth]

    def best_scale(self, scores: np.ndarray) -> float:
        rows = len(scores)
        doubt = _doubt(rows)
        # The loss of `loss_and_gradient`, with all that does not depend on the scale taken out of the search.
        below_best = scores.astype("float64") - scores.max(axis=1, keepdims=True)
        wanted = (1 - doubt) * below_best[np.arange(rows), self.truth] + doubt * below_best.mean(axis=1)
        odds = np.empty_like(below_best)

        def loss(log_scale: float) -> float:
            scale = np.exp(log_scale)
            np.exp(np.multiply(below_best, scale, out=odds), out=odds)
            return self.weights @ (np.log(odds.sum(axis=1)) - scale * wanted)

        best = optimize.minimize_scalar(loss, bounds=np.log(_INVERSE_TEMPERATURES))
        return float(np.exp(best.x))

    def constant(self, outputs: int) -> np.ndarray:
        totals = np.bincount(self.truth, self.weights, outputs)
        return np.broadcast_to(np.log(totals + 1e-9), (len(self.truth), outputs))

    def figures(self, scores: np.ndarray) -> dict[str, float]:
        right = self.weights * (scores.argmax(axis=1) == self.truth)
        totals = np.bincount(self.truth, self.weights)
        recalls = np.bincount(self.truth, right)[totals > 0] / totals[totals > 0]
        found = {"score": right.mean(), "balanced_accuracy": recalls.mean()}
        if scores.shape[1] == 2:
            found["auc"] = np.nan
            if len(recalls) == 2:
                margins = scores[:, 1] - scores[:, 0]
                found["auc"] = metrics.roc_auc_score(self.truth, margins, sample_weight=self.weights)
        found["loss"] = np.mean(self.weights * self.row_losses(scores))
        return {name: float(value) for name, value in found.items()}


def _doubt(rows: int) -> float:
    """Returns the label smoothing. As in Platt's scaling, a few rows that are all right justify no certainty."""
    return 1 / (rows + 2)


class Quantities(Objective):
    """The objective of a regressor. The truth and the scores are `(rows, outputs)`. A NaN target has no weight."""

    def loss_and_gradient(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Assumes Gaussian errors with a fitted variance for each output, so that units do not matter."""
        errors = self._errors(scores)
        rows, outputs = errors.shape
        sums = self.weights @ errors**2 + rows * (1e-12 * self._variances + 1e-60)
        loss = rows / 2 * np.log(sums).mean()
        gradient = rows / outputs * self.weights[:, None] * errors / sums
        return loss, gradient

    def row_losses(self, scores: np.ndarray) -> np.ndarray:
        return np.mean(self._errors(scores) ** 2 / (self._variances + 1e-60), axis=1)

    def best_scale(self, scores: np.ndarray) -> float:
        return 1.0

    def constant(self, outputs: int) -> np.ndarray:
        return np.broadcast_to(self._mean_of(np.nan_to_num(self.truth)), self.truth.shape)

    def figures(self, scores: np.ndarray) -> dict[str, float]:
        """Returns R² and the root mean squared error, each as the mean over the outputs."""
        is_known = ~np.isnan(self.truth).all(axis=0)
        squared_errors = self._mean_of(self._errors(scores) ** 2)[is_known]
        variances = self._variances[is_known]
        varies = variances > 0
        score = np.nan
        if varies.any():
            score = np.mean(1 - squared_errors[varies] / variances[varies])
        return {"score": float(score), "loss": float(np.sqrt(squared_errors).mean())}

    def _errors(self, scores: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self.truth), 0, scores - self.truth)

    def _mean_of(self, values: np.ndarray) -> np.ndarray:
        """Returns each output's weighted mean of `values`, over the rows whose target is known."""
        totals = self.weights @ ~np.isnan(self.truth)
        return self.weights @ values / np.maximum(totals, 1e-300)

    @functools.cached_property
    def _variances(self) -> np.ndarray:
        means = self.constant(self.truth.shape[1])
        return self._mean_of(self._errors(means) ** 2)
