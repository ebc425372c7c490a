"""Weighted ridge regression with a free intercept, whose penalty is chosen on rows that are left out."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from keras_seq.estimators._base.holdout import Split

# In units of a row's mean squared distance from the mean row.
PENALTIES = np.logspace(-3.5, 3.5, 15)
# A search that does not try every penalty starts here.
_USUAL = 0.5
# A matrix of up to this many rows is factorised in a moment.
_CHEAP = 1000
# Sums that were subtracted are never exactly 0.
_LEAST_SPREAD = 1e-6


@dataclasses.dataclass(frozen=True)
class Fit:
    """A fitted head, `features @ kernel + bias`, with its predictions for rows that it was fitted without."""

    kernel: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray


class _Attempt(NamedTuple):
    """The result of trying one penalty."""

    error: float
    penalty: float
    solution: np.ndarray
    held_out: np.ndarray


def leave_out_in_turn(
    features: np.ndarray, y: np.ndarray, weights: np.ndarray, split: Split, penalties: np.ndarray
) -> Fit:
    """Fits a head, and predicts each unit of `split` exactly as if it had been left out. Memory is rows squared.

    With `H` the inverse of the penalised Gram matrix, the errors of rows `g` that are left out together are
    `inverse(H[g, g]) @ (H @ y)[g]`.
    """
    weights = weights / weights.mean()
    roots = np.sqrt(weights)[:, None]
    mean = weights @ features / len(y)
    level = weights @ y / len(y)
    rows = features - mean.astype(features.dtype)
    rows *= roots.astype(features.dtype)
    gram = (rows @ rows.T).astype("float64")
    unit = np.trace(gram) / len(y) or 1.0
    # An intercept is a constant feature so large that the penalty does not touch it.
    gram += (1e9 * unit / len(y) * roots) @ roots.T
    targets = roots * (y - level)
    sets = _sets_of_several(split)

    is_cheap = len(y) <= _CHEAP
    factorise = _by_eigenvectors if is_cheap else _by_cholesky
    inverse_root = factorise(gram)

    def attempt(penalty: float) -> _Attempt:
        root = inverse_root(unit * penalty)
        duals = root.T @ (root @ targets)
        errors = duals / np.einsum("ij,ij->j", root, root)[:, None]
        for left_out, is_scored in sets:
            if len(left_out) == len(y):  # With no row to learn from, all that is known is the mean.
                found = targets
            else:
                found = np.linalg.solve(root[:, left_out].T @ root[:, left_out], duals[left_out])
            errors[left_out[is_scored]] = found[is_scored]
        return _Attempt(np.square(errors).sum(), penalty, duals, y - errors / roots)

    best = _least(attempt, penalties, exhaustive=is_cheap)
    kernel = rows.T @ best.solution.astype(features.dtype)
    return Fit(kernel, level - mean @ kernel, best.held_out)


def _by_eigenvectors(gram: np.ndarray) -> Callable[[float], np.ndarray]:
    """Returns a function from a penalty to `R`, where `R.T @ R` is the inverse of the penalised matrix.

    One factorisation serves all penalties, but takes as long as several of Cholesky's.
    """
    values, vectors = np.linalg.eigh(gram)
    values = np.maximum(values, 0)  # Rounding may leave one below.
    return lambda penalty: vectors.T / np.sqrt(values + penalty)[:, None]


def _by_cholesky(gram: np.ndarray) -> Callable[[float], np.ndarray]:
    """Returns the same function as `_by_eigenvectors`, but one that factorises anew for each penalty."""

    def inverse_root(penalty: float) -> np.ndarray:
        inverse, _ = linalg.lapack.dtrtri(_cholesky(gram, penalty), lower=True, overwrite_c=True)
        return inverse

    return inverse_root


def _sets_of_several(split: Split) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns, for each unit that is not left out alone, the rows that are left out and a mask of its own."""
    sets = []
    for unit in np.unique(split.units):
        is_own = split.units == unit
        left_out = np.flatnonzero(split.excluded(is_own))
        if len(left_out) > 1:
            sets.append((left_out, is_own[left_out]))
    return sets


class Sums:
    """The sums of products that ridge regression needs. Memory grows as features squared, whatever the rows."""

    def __init__(self) -> None:
        # They take their shapes from the first rows. The last feature is a constant 1.
        self._xx = np.zeros((1, 1))
        self._xy = np.zeros((1, 1))
        self._rows = 0

    def add(self, features: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        roots = np.sqrt(weights)[:, None]
        rows = np.concatenate([features * roots, roots], axis=1)
        products = rows.T @ rows
        self._xx = np.add(products, self._xx, out=products)
        self._xy = self._xy + rows.T @ (y * roots)
        self._rows += len(y)

    def without(self, some: Self) -> Self:
        """Returns the sums without `some`, which must be those of a part of the same rows."""
        if some._rows >= self._rows:
            raise ValueError("No signal is left to train on beside those held out. Pass `validation_data`.")
        rest = type(self)()
        rest._xx = self._xx - some._xx
        rest._xy = self._xy - some._xy
        rest._rows = self._rows - some._rows
        return rest

    def best(
        self, features: np.ndarray, y: np.ndarray, weights: np.ndarray, penalties: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Returns the penalty that suits these held-out rows best, and the predictions for them."""

        def attempt(penalty: float) -> _Attempt:
            kernel, bias = self.solve(penalty)
            predictions = features @ kernel + bias
            return _Attempt(weights @ np.square(predictions - y).sum(axis=1), penalty, kernel, predictions)

        can_try_all = len(self._xx) <= _CHEAP or len(penalties) == 1
        best = _least(attempt, penalties, exhaustive=can_try_all)
        return best.penalty, best.held_out

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the kernel and the bias for a penalty."""
        total = self._xx[-1, -1]
        mean = self._xx[-1, :-1] / total
        level = self._xy[-1] / total
        xx = self._xx[:-1, :-1] - np.outer(total * mean, mean)
        xy = self._xy[:-1] - np.outer(total * mean, level)
        unit = max(np.trace(xx) / self._rows, _LEAST_SPREAD)
        kernel = linalg.cho_solve((_cholesky(xx, unit * penalty), True), xy)
        return kernel, level - mean @ kernel


def _cholesky(matrix: np.ndarray, penalty: float) -> np.ndarray:
    """Returns the lower Cholesky factor of the matrix with `penalty` added to its diagonal."""
    penalised = matrix.copy().T
    penalised[np.diag_indices_from(matrix)] += penalty
    return linalg.cholesky(penalised, lower=True, overwrite_a=True, check_finite=False)


def _least(attempt: Callable[[float], _Attempt], penalties: np.ndarray, exhaustive: bool) -> _Attempt:
    """Returns the attempt with the least error. It tries every penalty, or walks downhill from the usual one."""
    if exhaustive:
        return min(map(attempt, penalties), key=lambda each: each.error)
    start = np.searchsorted(penalties, _USUAL)
    usual = attempt(penalties[start])
    best = usual
    larger = penalties[start + 1 :]
    smaller = penalties[:start][::-1]
    for side in (larger, smaller):
        for penalty in side:
            other = attempt(penalty)
            if other.error >= best.error:
                break
            best = other
        if best is not usual:
            break
    return best
