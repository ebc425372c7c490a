"""The members of `Forecaster`."""

import dataclasses

import numpy as np
from keras import ops
from scipy import linalg

from keras_seq._core.types import Config
from keras_seq.data._panel import Panel
from keras_seq.estimators._base import blas
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted
from keras_seq.estimators.forecasts._smoothing import Smoothing
from keras_seq.estimators.forecasts._task import ForecastTask, drawn_cutoffs
from keras_seq.estimators.member import Member
from keras_seq.models import WindowForecaster
from keras_seq.models._histories import histories_of

_QUICK_COST = 0.02
_MIN_CYCLES = 3
_DROPOUT = 0.3
_VALUES_FOR_NO_DROPOUT = 100_000
_REGRESSION_CELLS = 1 << 24
_REGRESSION_WINDOWS = 40_000
# In units of the mean variance of the inputs.
_PENALTIES = np.logspace(-5, 1, 7)
_OUTLYING_SHARE = 0.02
_SMALLEST_GAP = 1e-4


class Theta(Member[ForecastTask]):
    """`Smoothing`, which needs no training, and so holds up on one short series."""

    def cost(self, task: ForecastTask) -> float:
        return _QUICK_COST

    def fit(self, task: ForecastTask, turn: Turn) -> Fitted:
        lookback = task.lookbacks[self.name]
        season = max((each for each in task.seasons if _MIN_CYCLES * each <= lookback), default=1)
        layer = Smoothing(lookback, task.horizon, task.everything.targets, season, task.quantiles)
        return task.fitted(layer, lookback, task.scores(layer, lookback), self.name)


class Network(Member[ForecastTask]):
    """A `WindowForecaster`, with the look-back that the task has for its name."""

    def fit(self, task: ForecastTask, turn: Turn) -> Fitted:
        lookback = task.lookbacks[self.name]
        dropout = _DROPOUT if task.values < _VALUES_FOR_NO_DROPOUT else 0.0
        return task.train(_forecaster(task, lookback, {"dropout": dropout}), lookback, turn)


class Linear(Member[ForecastTask]):
    """A ridge regression from a centred window to the steps after it, as a `WindowForecaster` with no network."""

    def cost(self, task: ForecastTask) -> float:
        return _QUICK_COST

    def fit(self, task: ForecastTask, turn: Turn) -> Fitted:
        lookback = task.lookbacks[self.name]
        model = _forecaster(task, lookback, {"units": 0})
        rng = np.random.default_rng(turn.seed)
        regression = _Regression(task.earlier, model, rng)
        tried = {}
        for penalty in _PENALTIES:
            regression.set_weights(penalty)
            tried[penalty] = task.objective.figures(task.scores(model, lookback).values)["loss"]
        best = min(tried, key=tried.__getitem__)
        regression.set_weights(best, with_band=True)
        scores = task.scores(model, lookback)
        _Regression(task.everything, model, rng).set_weights(best, with_band=True)
        return task.fitted(model, lookback, scores, self.name)


def _forecaster(task: ForecastTask, lookback: int, options: Config) -> WindowForecaster:
    panel = task.everything
    channels = {"targets": panel.targets, "past": panel.past, "known": task.known}
    return WindowForecaster(lookback, task.horizon, **channels, quantiles=task.quantiles, **options)


class _Regression:
    """The solutions for all penalties, from windows all over a panel. A missing outcome counts as the centre."""

    @blas.one_thread()
    def __init__(self, panel: Panel, model: WindowForecaster, rng: np.random.Generator) -> None:
        self._model = model
        lookback = model.lookback
        horizon = model.horizon
        count = min(_REGRESSION_WINDOWS, _REGRESSION_CELLS // (lookback + horizon)) // panel.targets + 1
        targets_alone = dataclasses.replace(panel, values=panel.values[:, : panel.targets].copy(), past=0)
        with_a_horizon = dataclasses.replace(panel, ends=np.maximum(panel.ends - horizon + 1, panel.starts))
        has_whole_windows = (with_a_horizon.ends - panel.starts).max() > 1
        cutoffs = np.unique(drawn_cutoffs(with_a_horizon if has_whole_windows else panel, 2 * count, 1.0, rng))
        cutoffs = rng.permutation(cutoffs)[:count]

        histories = histories_of(
            ops.convert_to_tensor(targets_alone.windows(cutoffs, lookback, 0)), lookback, panel.targets
        )
        x, _, centre, scale = (ops.convert_to_numpy(each).reshape(-1, each.shape[-1]) for each in histories)
        outcomes = panel.outcomes(cutoffs, horizon).transpose(0, 2, 1).reshape(-1, horizon)
        varies = x.any(axis=1)
        self._x = x[varies]
        self._y = (outcomes - centre)[varies] / scale[varies]
        # Each window counts in its series' units, but the wildest ones no more than the others.
        sizes = scale[varies, 0] * np.sqrt(1 + np.mean(np.nan_to_num(self._y).astype("float64") ** 2, axis=1))
        largest = np.quantile(sizes, 1 - _OUTLYING_SHARE) if len(sizes) else 1
        roots = (scale[varies, 0] * np.minimum(1, largest / sizes))[:, None]
        rooted = self._x * roots
        self._values, self._vectors = linalg.eigh(rooted.T @ rooted)
        self._cross = self._vectors.T @ (rooted.T @ (np.nan_to_num(self._y) * roots))

    def set_weights(self, penalty: float, with_band: bool = False) -> None:
        """The band lies at the quantiles of the regression's own errors."""
        quantiles = self._model.quantiles
        middle = quantiles.index(0.5)
        shrunk = self._cross / (self._values + penalty * self._values.mean() + 1e-30)[:, None]
        kernel = np.zeros((self._model.lookback, self._model.horizon, len(quantiles)), "float32")
        kernel[..., middle] = self._vectors @ shrunk
        bias = np.zeros(kernel.shape[1:], "float32")
        if with_band and len(self._x):
            errors = np.nan_to_num(self._y - self._x @ kernel[..., middle])
            gaps = np.maximum(np.diff(np.quantile(errors, quantiles, axis=0), axis=0), _SMALLEST_GAP)
            # The model takes the softplus of these.
            bias = np.insert(gaps + np.log(-np.expm1(-gaps)), middle, 0, axis=0).T
        self._model.get_layer("linear").set_weights([kernel.reshape(len(kernel), -1), bias.ravel()])


MEMBERS = {
    member.name: member
    for member in (Theta("smoothing"), Linear("linear"), Network("short"), Network("medium"), Network("long"))
}
