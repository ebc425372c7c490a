"""Weighted ridge regression with a free intercept, whose penalty is chosen on rows that are left out."""

import dataclasses

import numpy as np
import pandas as pd
from scipy import linalg

# In units of a row's mean squared distance from the mean row.
PENALTIES = np.logspace(-3.5, 3.5, 15)


@dataclasses.dataclass(frozen=True)
class Fit:
    """`features @ kernel + bias`, and what it gives for rows that it was fitted without."""

    kernel: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray


def leave_one_out(
    features: np.ndarray, y: np.ndarray, weights: np.ndarray, groups: np.ndarray | None, penalties: np.ndarray
) -> Fit:
    """Exact predictions for each row from all other rows, or from all other groups. Memory grows as rows squared.

    With `H` the inverse of the penalised Gram matrix, the errors of a group `g` that is left out are
    `inverse(H[g, g]) @ (H @ y)[g]`. One eigendecomposition gives `H` for every penalty.
    """
    weights = weights / weights.mean()
    roots, mean, level = np.sqrt(weights)[:, None], weights @ features / len(y), weights @ y / len(y)
    rows = features - mean.astype(features.dtype)
    rows *= roots.astype(features.dtype)
    gram = (rows @ rows.T).astype("float64")
    unit = np.trace(gram) / len(y) or 1.0
    # An intercept is a constant feature so large that the penalty does not touch it.
    gram += (1e9 * unit / len(y) * roots) @ roots.T
    values, vectors = linalg.eigh(gram, overwrite_a=True, check_finite=False, driver="evd")
    inverses = 1 / (np.maximum(values, 0) + unit * penalties[:, None])
    projected = vectors.T @ (roots * (y - level))
    duals = vectors @ (inverses[:, :, None] * projected)
    errors = duals / (inverses @ np.square(vectors).T)[:, :, None]
    for members in [] if groups is None else pd.Series(groups).groupby(groups).indices.values():
        for i, inverse in enumerate(inverses if len(members) > 1 else []):
            part = vectors[members] * np.sqrt(inverse)
            errors[i, members] = np.linalg.solve(part @ part.T, duals[i, members])
    best = np.argmin(np.square(errors).sum(axis=(1, 2)))
    kernel = rows.T @ duals[best].astype(features.dtype)
    return Fit(kernel, level - mean @ kernel, y - errors[best] / roots)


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
        penalties = penalties * (np.trace(xx) / self._rows or 1.0)
        values, vectors = linalg.eigh(xx, overwrite_a=True, check_finite=False, driver="evd")
        kernels = (vectors.T @ xy) / (np.maximum(values, 0) + penalties[:, None])[:, :, None]
        predictions = ((features - mean) @ vectors) @ kernels + level
        best = np.argmin(np.square(predictions - y).sum(axis=2) @ weights)
        kernel = vectors @ kernels[best]
        if join:
            self.add(features, y, weights)
            xx, xy, mean, level = self._centred()
            xx[np.diag_indices_from(xx)] += penalties[best]
            kernel = np.linalg.solve(xx, xy)
        return Fit(kernel, level - mean @ kernel, predictions[best])

    def _centred(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        total = self._xx[-1, -1]
        mean, level = self._xx[-1, :-1] / total, self._xy[-1] / total
        xx, xy = self._xx[:-1, :-1] - np.outer(total * mean, mean), self._xy[:-1] - np.outer(total * mean, level)
        return xx, xy, mean, level
