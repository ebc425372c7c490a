"""The members of `Forecaster`."""

import numpy as np

from keras_seq._core.types import Config
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted
from keras_seq.estimators.forecasts._regression import WindowRegression
from keras_seq.estimators.forecasts._smoothing import Smoothing
from keras_seq.estimators.forecasts._task import ForecastTask, flat_forecasts
from keras_seq.estimators.member import Member
from keras_seq.models import WindowForecaster

_QUICK_COST = 0.02
_MIN_CYCLES = 3
_DROPOUT = 0.3
_VALUES_FOR_NO_DROPOUT = 100_000
# In units of the mean variance of the inputs.
_PENALTIES = np.logspace(-5, 1, 7)


class Theta(Member[ForecastTask]):
    """`Smoothing`, which needs no training, and so holds up on one short series."""

    def cost(self, task: ForecastTask) -> float:
        return _QUICK_COST

    def fit(self, task: ForecastTask, turn: Turn) -> Fitted:
        lookback = task.lookbacks[self.name]
        seen_often_enough = [season for season in task.seasons if _MIN_CYCLES * season <= lookback]
        season = max(seen_often_enough, default=1)
        layer = Smoothing(lookback, task.horizon, task.full_panel.targets, season, task.quantiles)
        return task.fitted(layer, lookback, task.scores(layer, lookback), self.name)


class WindowNetwork(Member[ForecastTask]):
    """A `WindowForecaster`, with the look-back that the task has for its name."""

    def fit(self, task: ForecastTask, turn: Turn) -> Fitted:
        lookback = task.lookbacks[self.name]
        dropout = _DROPOUT if task.num_values < _VALUES_FOR_NO_DROPOUT else 0.0
        return task.train(_forecaster(task, lookback, {"dropout": dropout}), lookback, turn)


class WindowRidge(Member[ForecastTask]):
    """A ridge regression from a centred window to the steps after it, as a `WindowForecaster` with no network."""

    def cost(self, task: ForecastTask) -> float:
        return _QUICK_COST

    def fit(self, task: ForecastTask, turn: Turn) -> Fitted:
        lookback = task.lookbacks[self.name]
        model = _forecaster(task, lookback, {"units": 0})
        rng = np.random.default_rng(turn.seed)
        regression = WindowRegression(task.early_panel, model, rng)
        penalty = _best_penalty(task, model, regression)
        regression.set_weights(penalty, with_band=True)
        scores = task.scores(model, lookback)
        WindowRegression(task.full_panel, model, rng).set_weights(penalty, with_band=True)
        return task.fitted(model, lookback, scores, self.name)


def _best_penalty(task: ForecastTask, model: WindowForecaster, regression: WindowRegression) -> float:
    """Returns the penalty with the least held-out loss. Each block of windows is cut once, for all penalties."""
    forecasts: dict[float, list[np.ndarray]] = {penalty: [] for penalty in _PENALTIES}
    for windows in task.held_out.blocks(model.lookback):
        for penalty, blocks in forecasts.items():
            regression.set_weights(penalty)
            blocks.append(flat_forecasts(model, windows))

    def loss(penalty: float) -> float:
        return task.objective.figures(np.concatenate(forecasts[penalty]))["loss"]

    return min(forecasts, key=loss)


def _forecaster(task: ForecastTask, lookback: int, options: Config) -> WindowForecaster:
    panel = task.full_panel
    channels = {"targets": panel.targets, "past": panel.past, "known": panel.known}
    return WindowForecaster(lookback, task.horizon, **channels, quantiles=task.quantiles, **options)


MEMBERS = {
    member.name: member
    for member in (
        Theta("smoothing"),
        WindowRidge("linear"),
        WindowNetwork("short"),
        WindowNetwork("medium"),
        WindowNetwork("long"),
    )
}
