"""Weighted ridge regression with a free intercept, whose penalty is chosen on rows that are left out."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

# In units of a row's mean squared distance from the mean row.
PENALTIES = np.logspace(-3.5, 3.5, 15)
_USUAL = 0.5
# A matrix of up to this many rows is factorised in a moment.
_CHEAP = 1000


@dataclasses.dataclass(frozen=True)
class Fit:
    """`features @ kernel + bias`, and what it gives for rows that it was fitted without."""

    kernel: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray


class _Attempt(NamedTuple):
    error: float
    penalty: float
    solution: np.ndarray
    held_out: np.ndarray


def leave_one_out(
    features: np.ndarray, y: np.ndarray, weights: np.ndarray, groups: np.ndarray | None, penalties: np.ndarray
) -> Fit:
    """Exact predictions for each row from all other rows, or from all other groups. Memory grows as rows squared.

    With `H` the inverse of the penalised Gram matrix, the errors of a group `g` that is left out are
    `inverse(H[g, g]) @ (H @ y)[g]`.
    """
    weights = weights / weights.mean()
    roots, mean, level = np.sqrt(weights)[:, None], weights @ features / len(y), weights @ y / len(y)
    rows = features - mean.astype(features.dtype)
    rows *= roots.astype(features.dtype)
    gram = (rows @ rows.T).astype("float64")
    unit = np.trace(gram) / len(y) or 1.0
    # An intercept is a constant feature so large that the penalty does not touch it.
    gram += (1e9 * unit / len(y) * roots) @ roots.T
    targets = roots * (y - level)
    sets = [] if groups is None else pd.Series(groups).groupby(groups).indices.values()

    def attempt(penalty: float) -> _Attempt:
        root = linalg.lapack.dtrtri(_cholesky(gram, unit * penalty), lower=True, overwrite_c=True)[0]
        duals = root.T @ (root @ targets)
        errors = duals / np.einsum("ij,ij->j", root, root)[:, None]
        for members in (members for members in sets if len(members) > 1):
            errors[members] = np.linalg.solve(root[:, members].T @ root[:, members], duals[members])
        return _Attempt(np.square(errors).sum(), penalty, duals, y - errors / roots)

    best = _least(attempt, penalties, exhaustive=len(y) <= _CHEAP)
    kernel = rows.T @ best.solution.astype(features.dtype)
    return Fit(kernel, level - mean @ kernel, best.held_out)


class Sums:
    """The sums of products that ridge regression needs. Memory grows as features squared, whatever the rows."""

    def __init__(self, width: int, outputs: int) -> None:
        # The last feature is a constant 1.
        self._xx, self._xy, self._rows = np.zeros((width + 1, width + 1)), np.zeros((width + 1, outputs)), 0

    def add(self, features: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        roots = np.sqrt(weights)[:, None]
        rows = np.concatenate([features * roots, roots], axis=1)
        self._xx += rows.T @ rows
        self._xy += rows.T @ (y * roots)
        self._rows += len(y)

    def fit(self, features: np.ndarray, y: np.ndarray, weights: np.ndarray, penalties: np.ndarray, join: bool) -> Fit:
        """Chooses the penalty on these held-out rows. If `join`, they then count toward the kernel too."""
        xx, xy, mean, level = self._centred()
        unit = np.trace(xx) / self._rows or 1.0

        def attempt(penalty: float) -> _Attempt:
            kernel = linalg.cho_solve((_cholesky(xx, unit * penalty), True), xy)
            predictions = (features - mean) @ kernel + level
            return _Attempt(weights @ np.square(predictions - y).sum(axis=1), penalty, kernel, predictions)

        best = _least(attempt, penalties, exhaustive=len(xx) <= _CHEAP)
        kernel = best.solution
        if join:
            self.add(features, y, weights)
            xx, xy, mean, level = self._centred()
            kernel = linalg.cho_solve((_cholesky(xx, unit * best.penalty), True), xy)
        return Fit(kernel, level - mean @ kernel, best.held_out)

    def _centred(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        total = self._xx[-1, -1]
        mean, level = self._xx[-1, :-1] / total, self._xy[-1] / total
        xx, xy = self._xx[:-1, :-1] - np.outer(total * mean, mean), self._xy[:-1] - np.outer(total * mean, level)
        return xx, xy, mean, level


def _cholesky(matrix: np.ndarray, penalty: float) -> np.ndarray:
    penalised = matrix.copy().T
    penalised[np.diag_indices_from(matrix)] += penalty
    return linalg.cholesky(penalised, lower=True, overwrite_a=True, check_finite=False)


def _least(attempt: Callable[[float], _Attempt], penalties: np.ndarray, exhaustive: bool) -> _Attempt:
    """Tries every penalty, or walks downhill from the usual one."""
    if exhaustive:
        return min(map(attempt, penalties), key=lambda each: each.error)
    start = np.searchsorted(penalties, _USUAL)
    best = usual = attempt(penalties[start])
    for side in penalties[start + 1 :], penalties[:start][::-1]:
        for penalty in side if best is usual else []:
            if (other := attempt(penalty)).error >= best.error:
                break
            best = other
    return best
