"""Ridge regression whose penalty is chosen on held-out frames."""

from typing import NamedTuple

import numpy as np

from keras_seq.estimators._base import blas
from keras_seq.estimators._base.ridge_path import RidgePath

_PENALTIES = np.logspace(-6, 2, 17)


class Ridge(NamedTuple):
    """One regression for each fold.

    Attributes:
        slopes, intercepts: `(folds, features, outputs)` and `(folds, outputs)`.
        error: The weighted sum of the squared errors of the held-out rows.
    """

    slopes: np.ndarray
    intercepts: np.ndarray
    error: float


@blas.one_thread()
def fit_ridge(x: np.ndarray, y: np.ndarray, weights: np.ndarray, held: np.ndarray) -> Ridge:
    """Fits a regression for each column of the mask `held`, on the other rows. A NaN target has no weight."""
    slopes = np.zeros((held.shape[1], x.shape[1], y.shape[1]))
    intercepts = np.zeros((held.shape[1], y.shape[1]))
    error = 0.0
    # Outputs that are known in the same frames share one solution.
    patterns, numbers = np.unique(~np.isnan(y), axis=1, return_inverse=True)
    for number, rows in enumerate(patterns.T):
        outputs = numbers.ravel() == number
        if rows.any():
            ridge = _fit_complete(x[rows], y[rows][:, outputs], weights[rows], held[rows])
            slopes[..., outputs] = ridge.slopes
            intercepts[:, outputs] = ridge.intercepts
            error += ridge.error
    return Ridge(slopes, intercepts, error)


def _fit_complete(x: np.ndarray, y: np.ndarray, weights: np.ndarray, held: np.ndarray) -> Ridge:
    """Fits targets that have no NaN. All folds get the one penalty that suits their held-out rows best."""
    errors = np.zeros(len(_PENALTIES))
    paths = []
    for is_held in held.T:
        if is_held.all():  # A target that is only known where it is held out.
            is_held = ~is_held
        path = _CentredPath(x, y, weights * ~is_held)
        for i, penalty in enumerate(_PENALTIES):
            slopes, intercept = path.at(penalty)
            residuals = x[is_held] @ slopes + intercept - y[is_held]
            errors[i] += weights[is_held] @ np.sum(residuals**2, axis=1)
        paths.append(path)
    best = errors.argmin()
    all_slopes, intercepts = zip(*(path.at(_PENALTIES[best]) for path in paths), strict=True)
    return Ridge(np.array(all_slopes), np.array(intercepts), float(errors[best]))


class _CentredPath:
    """A weighted `RidgePath` with an intercept, which is not penalised."""

    def __init__(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        shares = weights.astype("float64") / weights.sum()
        roots = np.sqrt(shares)[:, None]
        self._x_mean = shares @ x
        self._y_mean = shares @ y
        self._path = RidgePath((x - self._x_mean) * roots, (y - self._y_mean) * roots)

    def at(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the slopes and the intercept."""
        slopes = self._path.slopes(penalty)
        return slopes, self._y_mean - self._x_mean @ slopes
