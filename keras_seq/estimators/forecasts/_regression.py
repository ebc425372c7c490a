"""Solves for the weights of a `WindowForecaster` that has no network."""

import dataclasses

import numpy as np
from keras import ops

from keras_seq.data._panel import Panel
from keras_seq.estimators._base import blas
from keras_seq.estimators._base.ridge_path import RidgePath
from keras_seq.estimators.forecasts._task import drawn_cutoffs
from keras_seq.models import WindowForecaster
from keras_seq.models._histories import histories_of

_MAX_CELLS = 1 << 24
_MAX_WINDOWS = 40_000
# This share of the windows, those with the largest values, are scaled down to the size of the others.
_OUTLYING_SHARE = 0.02
# The least distance between two quantiles, in units of a window's scale.
_SMALLEST_GAP = 1e-4
# Keeps the solution finite if no window varies.
_LEAST_PENALTY = 1e-30


class WindowRegression:
    """A ridge regression from windows all over a panel to the steps after them, for any penalty.

    Each window is centred and scaled as `model` does it. A missing outcome counts as the window's centre.
    """

    @blas.one_thread()
    def __init__(self, panel: Panel, model: WindowForecaster, rng: np.random.Generator) -> None:
        self._model = model
        lookback = model.lookback
        horizon = model.horizon
        cutoffs = _distinct_cutoffs(panel, lookback, horizon, rng)
        targets_alone = dataclasses.replace(panel, values=panel.values[:, : panel.targets].copy(), past=0)
        windows = ops.convert_to_tensor(targets_alone.windows(cutoffs, lookback, 0))
        histories = histories_of(windows, lookback, panel.targets)

        # From here on, each target of each window is one row.
        x, _, centre, scale = (ops.convert_to_numpy(each).reshape(-1, each.shape[-1]) for each in histories)
        outcomes = panel.outcomes(cutoffs, horizon).transpose(0, 2, 1).reshape(-1, horizon)
        varies = x.any(axis=1)
        self._x = x[varies]
        self._y = (outcomes - centre)[varies] / scale[varies]
        filled_y = np.nan_to_num(self._y)
        roots = _roots_of_weights(scale[varies, 0], filled_y)[:, None]
        self._path = RidgePath(self._x * roots, filled_y * roots)

    def set_weights(self, penalty: float, with_band: bool = False) -> None:
        """Puts the solution into the model. `penalty` is in units of the inputs' mean variance.

        With `with_band`, the quantiles are set to those of the regression's own errors.
        """
        quantiles = self._model.quantiles
        middle = quantiles.index(0.5)
        kernel = np.zeros((self._model.lookback, self._model.horizon, len(quantiles)), "float32")
        kernel[..., middle] = self._path.slopes(penalty * self._path.eigenvalues.mean() + _LEAST_PENALTY)
        bias = np.zeros(kernel.shape[1:], "float32")
        if with_band and len(self._x):
            errors = np.nan_to_num(self._y - self._x @ kernel[..., middle])
            bias = _bias_for_band(errors, quantiles)
        self._model.get_layer("linear").set_weights([kernel.reshape(len(kernel), -1), bias.ravel()])


def _distinct_cutoffs(panel: Panel, lookback: int, horizon: int, rng: np.random.Generator) -> np.ndarray:
    """Draws the cut-offs to fit on. They have a whole horizon after them, if any series is long enough for that."""
    count = min(_MAX_WINDOWS, _MAX_CELLS // (lookback + horizon)) // panel.targets + 1
    ends = np.maximum(panel.ends - horizon + 1, panel.starts)
    has_whole_windows = (ends - panel.starts).max() > 1
    if has_whole_windows:
        panel = dataclasses.replace(panel, ends=ends)
    cutoffs = np.unique(drawn_cutoffs(panel, 2 * count, 1.0, rng))
    return rng.permutation(cutoffs)[:count]


def _roots_of_weights(scales: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Weighs each window so that it counts in its series' units, but the wildest no more than the others."""
    sizes = scales * np.sqrt(1 + np.mean(y.astype("float64") ** 2, axis=1))
    largest = np.quantile(sizes, 1 - _OUTLYING_SHARE) if len(sizes) else 1
    return scales * np.minimum(1, largest / sizes)


def _bias_for_band(errors: np.ndarray, quantiles: tuple[float, ...]) -> np.ndarray:
    """Returns the `(horizon, quantiles)` bias that spaces the model's quantiles like those of the errors."""
    levels = np.quantile(errors, quantiles, axis=0)
    gaps = np.maximum(np.diff(levels, axis=0), _SMALLEST_GAP)
    before_softplus = gaps + np.log(-np.expm1(-gaps))
    return np.insert(before_softplus, quantiles.index(0.5), 0, axis=0).T
