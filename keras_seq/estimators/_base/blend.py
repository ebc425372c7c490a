"""Weighs members by their scores on rows that they did not train on."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from scipy import optimize, stats

from keras_seq._core.types import Nest, Tensor
from keras_seq.estimators._base import blas
from keras_seq.estimators._base.objectives import Objective

# The pull of the weights toward equal, in nats. It matters with tens of held-out rows, and not with thousands.
_SHRINKAGE = 1.0
_SMALLEST_WEIGHT = 1e-4
# A member that was scored on a few groups joins the others only if it is this likely to help on new ones.
_CONFIDENCE = 0.95


class Scores(NamedTuple):
    """What a member gave for held-out rows.

    Attributes:
        values: `(rows, outputs)` logits at any temperature, or targets.
        is_scored: A mask of those rows, among all the task's held-out ones.
    """

    values: np.ndarray
    is_scored: np.ndarray

    def on(self, mask: np.ndarray) -> np.ndarray:
        """Returns the values of the rows in `mask`, all of which must have been scored."""
        return self.values[mask[self.is_scored]].astype("float64", copy=False)


@dataclasses.dataclass(frozen=True)
class Blend:
    """A weighted sum of the members' scores.

    Attributes:
        weights: Each member's share. They sum to 1.
        factors: What multiplies each member's scores: its share, and for classes the temperatures too.
        scores: The blend's own held-out scores.
    """

    weights: np.ndarray
    factors: np.ndarray
    scores: Scores

    def apply(self, models: Sequence[keras.Model], inputs: Nest) -> Tensor:
        """Returns the weighted sum of the models' outputs. A model of weight 0 is not called."""
        pairs = zip(models, self.factors.tolist(), strict=True)
        first, *others = [model(inputs) * factor for model, factor in pairs if factor]
        return sum(others, first)


@blas.one_thread()
def fit_blend(members: Sequence[Scores], objective: Objective, groups: np.ndarray | None = None) -> Blend:
    """Finds the weights and temperatures with the least held-out loss.

    Members that scored all rows are weighed on all. Any others then join them, on the rows that all have scored.

    Args:
        members: Each member's scores.
        objective: The truth and the loss, for all held-out rows.
        groups: The group of each of these rows, if whole groups were held out.
    """
    counts = np.array([member.is_scored.sum() for member in members])
    is_full = counts == counts.max()
    full = _on_common_rows([member for member, chosen in zip(members, is_full, strict=True) if chosen], objective)
    weights = np.zeros(len(members))
    factors = np.zeros(len(members))
    weights[is_full] = full.weights
    factors[is_full] = full.factors
    partial = [member for member, chosen in zip(members, is_full, strict=True) if not chosen]
    if not partial:
        return Blend(weights, factors, full.scores)
    both = _on_common_rows([full.scores, *partial], objective)
    if groups is not None and not _helps_new_groups(full.scores, both.scores, objective, groups):
        return Blend(weights, factors, full.scores)
    weights *= both.weights[0]
    factors *= both.factors[0]
    weights[~is_full] = both.weights[1:]
    factors[~is_full] = both.factors[1:]
    return Blend(weights, factors, both.scores)


def _on_common_rows(members: Sequence[Scores], objective: Objective) -> Blend:
    """Blends the members on the rows that all of them have scored."""
    is_common = np.all([member.is_scored for member in members], axis=0)
    objective = objective.taken(is_common)
    stack = np.array([member.on(is_common) for member in members])
    scales = np.array([objective.best_scale(values) for values in stack])
    stack *= scales[:, None, None]
    shares = _shares(stack, objective)
    blended = np.tensordot(shares, stack, 1)
    scale = objective.best_scale(blended)
    return Blend(shares, shares * scales * scale, Scores(scale * blended, is_common))


def _shares(stack: np.ndarray, objective: Objective) -> np.ndarray:
    """Returns the weights, summing to 1, with the least penalised loss. Those too small to matter are 0."""
    if len(stack) == 1:
        return np.ones(1)
    equal = np.full(len(stack), 1 / len(stack))
    rows = stack.shape[1]
    scale = objective.best_scale(stack.mean(axis=0))

    def penalised(shares: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = objective.loss_and_gradient(scale * np.tensordot(shares, stack, 1))
        away = shares - equal
        slope = scale * np.tensordot(stack, gradient, 2) + 2 * _SHRINKAGE * away
        return (loss + _SHRINKAGE * away @ away) / rows, slope / rows

    sums_to_one = optimize.LinearConstraint(np.ones(len(stack)), 1, 1)
    bounds = [(0, 1)] * len(stack)
    found = optimize.minimize(penalised, equal, jac=True, bounds=bounds, constraints=sums_to_one, tol=1e-9).x
    found[found < _SMALLEST_WEIGHT] = 0
    return found / found.sum()


def _helps_new_groups(before: Scores, after: Scores, objective: Objective, groups: np.ndarray) -> bool:
    """Returns whether `after` beats `before` in a paired t-test over the held-out groups.

    The test is not over rows, because those of one subject are alike, and so their number says little.
    """
    rows = after.is_scored
    objective = objective.taken(rows)
    earlier = before.on(rows)
    # The same few groups also set the temperature of `after`, which is no merit of the new members.
    earlier = earlier * objective.best_scale(earlier)
    gains = objective.row_losses(earlier) - objective.row_losses(after.values)
    _, numbers = np.unique(groups[rows], return_inverse=True)
    by_group = np.bincount(numbers, objective.weights * gains) / np.bincount(numbers, objective.weights)
    if len(by_group) < 2:
        return False
    standard_error = by_group.std(ddof=1) / np.sqrt(len(by_group))
    critical_value = stats.t.ppf(_CONFIDENCE, len(by_group) - 1)
    return bool(by_group.mean() > critical_value * standard_error)
