"""Weighs members by their scores on rows that they did not train on."""

import dataclasses
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import ops
from scipy import optimize, special
from sklearn import metrics

from keras_seq._core.types import Tensor

# The pull of the weights toward equal, in nats. It matters with tens of held-out rows, and not with thousands.
_SHRINKAGE = 1.0
_TEMPERATURES = (0.05, 150.0)

#: Takes `(rows, outputs)` scores. Returns their summed negative log likelihood, and its gradient.
_Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Blend:
    """A weighted sum of the members' scores, with a softmax behind for classes.

    Attributes:
        weights: Each member's share. They sum to 1.
        factors: What multiplies each member's scores: its share, and for classes the temperatures too.
        scores, losses: Each member's held-out accuracy and log loss, or R² and root mean squared error.
        score: The blend's held-out accuracy or R².
    """

    classifies: bool
    weights: np.ndarray
    factors: np.ndarray
    scores: list[float]
    losses: list[float]
    score: float

    def apply(self, models: Sequence[keras.Model], inputs: Tensor) -> Tensor:
        pairs = zip(models, self.factors.tolist(), strict=True)
        first, *others = [model(inputs) * factor for model, factor in pairs if factor]
        total = sum(others, first)
        return ops.softmax(total) if self.classifies else total


def fit_blend(scores: Sequence[np.ndarray], truth: np.ndarray, weights: np.ndarray, classifies: bool) -> Blend:
    """`scores` has `(rows, outputs)` for each member. `truth` and `weights` are as in `Task`."""
    stack, weights = np.array(scores, "float64"), weights / weights.mean()
    if classifies:
        loss = _cross_entropy(truth, weights, stack.shape[2])
        scales = np.array([_inverse_temperature(each, loss) for each in stack])
    else:
        loss, scales = _log_squared_error(truth, weights), np.ones(len(stack))
    stack = stack * scales[:, None, None]
    shares = _shares(stack, loss, _inverse_temperature(stack.mean(axis=0), loss) if classifies else 1.0)
    blended = np.tensordot(shares, stack, 1)
    factors = shares * scales * (_inverse_temperature(blended, loss) if classifies else 1.0)
    results = [_judged(each, truth, weights, classifies) for each in [*stack, blended]]
    members, losses = zip(*results[:-1], strict=True)
    return Blend(classifies, shares, factors, list(members), list(losses), results[-1][0])


def _shares(stack: np.ndarray, loss: _Loss, scale: float) -> np.ndarray:
    """The weights, summing to 1, with the least penalised loss. Those too small to matter are 0."""
    equal, rows = np.full(len(stack), 1 / len(stack)), stack.shape[1]

    def objective(shares: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(scale * np.tensordot(shares, stack, 1))
        away = shares - equal
        slope = scale * np.tensordot(stack, gradient, 2) + 2 * _SHRINKAGE * away
        return (value + _SHRINKAGE * away @ away) / rows, slope / rows

    total = optimize.LinearConstraint(np.ones(len(stack)), 1, 1)
    found = optimize.minimize(objective, equal, jac=True, bounds=[(0, 1)] * len(stack), constraints=total, tol=1e-9).x
    found[found < 1e-4] = 0
    return found / found.sum()


def _cross_entropy(labels: np.ndarray, weights: np.ndarray, classes: int) -> _Loss:
    # As in Platt's scaling: a few rows that are all right do not justify certainty.
    doubt = 1 / (len(labels) + 2)
    targets = np.full((len(labels), classes), doubt / classes)
    targets[np.arange(len(labels)), labels] += 1 - doubt

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(logits, axis=1)
        return -weights @ (targets * logs).sum(axis=1), weights[:, None] * (np.exp(logs) - targets)

    return loss


def _log_squared_error(truth: np.ndarray, weights: np.ndarray) -> _Loss:
    """Gaussian errors with a fitted variance for each output, so that the targets' units do not matter."""
    least = len(truth) * (1e-12 * np.mean(truth**2, axis=0) + 1e-60)

    def loss(predictions: np.ndarray) -> tuple[float, np.ndarray]:
        errors = predictions - truth
        sums = weights @ errors**2 + least
        return len(truth) / 2 * np.log(sums).mean(), len(truth) / len(sums) * weights[:, None] * errors / sums

    return loss


def _inverse_temperature(logits: np.ndarray, loss: _Loss) -> float:
    best = optimize.minimize_scalar(lambda log: loss(np.exp(log) * logits)[0], bounds=np.log(_TEMPERATURES))
    return float(np.exp(best.x))


def _judged(scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, classifies: bool) -> tuple[float, float]:
    if classifies:
        logs = special.log_softmax(scores, axis=1)[np.arange(len(truth)), truth]
        return float(np.mean(weights * (scores.argmax(axis=1) == truth))), float(-np.mean(weights * logs))
    score = metrics.r2_score(truth, scores, sample_weight=weights) if len(truth) > 1 else np.nan
    return float(score), float(metrics.root_mean_squared_error(truth, scores, sample_weight=weights))
