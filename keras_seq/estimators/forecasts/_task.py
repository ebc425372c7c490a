"""The series of one `fit`, with their latest part held out, and what all members do with them."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Self

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Config, Dataset, Nest, Shape, Tensor
from keras_seq.data._loading.dataset import make_dataset
from keras_seq.data._panel import Panel, PanelWindows
from keras_seq.estimators._base import training
from keras_seq.estimators._base.blend import Blend, Scores
from keras_seq.estimators._base.run import Turn
from keras_seq.estimators._base.task import Fitted, Task, optimizer_of
from keras_seq.estimators.forecasts._held_out import MIN_STEPS_BEFORE, HeldOutWindows, steps_to_hold_out
from keras_seq.estimators.forecasts._layers import Band, ScaledNetwork
from keras_seq.estimators.forecasts._objective import Outcomes
from keras_seq.estimators.forecasts._seasons import seasons_of
from keras_seq.losses import QuantileLoss

_MAX_LOOKBACK = 720
_SMOOTHING_LOOKBACKS = (120, 512)
# A network's look-back is counted in units of at least this many steps.
_MIN_LOOKBACK_UNIT = 4
# Early stopping looks at about this many batches of held-out windows.
_STOPPING_BATCHES = 6
# With fewer values than this to train on, a network or a regression does worse than smoothing.
_FEW_VALUES = 400
_VALUES_FOR_THREE_NETWORKS = 4000
# A batch has about this many forecasts of one target, unless they would have more steps or more cells than this.
_BATCH_FORECASTS = 256
_BATCH_STEPS = 12_500
_BATCH_CELLS = 600_000
_MIN_BATCH = 8
# A network trains for this many steps, or within them for this many passes over the values.
_STEPS = (600, 1100)
_MOST_PASSES = 60
_EPOCHS = 15
_RATE = 4e-3
# A network goes on to train on the held-out part too, with these shares of its steps and of its first rate.
_LAST_STEPS_SHARE = 0.4
_LAST_RATE_SHARE = 0.5
_LAST_EPOCHS = 8
# A cut-off lies a uniform share to this power back from the end of its series. A few series need all their windows.
_RECENCY = 2.0
_MANY_SERIES = 10


class ForecastTask(Task):
    """The series of one `fit`. Each is divided by its scale, so that errors are in the units of MASE.

    Attributes:
        seasons: The periods that were found, the shorter first.
        full_panel: The series with their held-out parts.
        early_panel: The series without them.
        held_out: The windows on which members are scored.
        lookbacks: The steps of history that each member sees, by its name.
        lookback: The longest of them.
    """

    classifies = False
    how = "the latest part of each series"
    objective: Outcomes

    def __init__(
        self,
        panel: Panel,
        horizon: int,
        quantiles: tuple[float, ...],
        validation_fraction: float,
        usual_season: int,
        has_covariates: bool,
    ) -> None:
        self.horizon = horizon
        self.quantiles = quantiles
        self._has_covariates = has_covariates
        self._never_negative = [not (target < 0).any() for target in panel.values[:, : panel.targets].T]

        self.seasons = seasons_of(panel, usual_season)
        self.lookbacks = _lookbacks(horizon, self.seasons, int(panel.lengths.max()))
        self.lookback = max(self.lookbacks.values())
        self.input_shape = (self.lookbacks["medium"], 1)
        self.num_outputs = horizon

        held_steps = steps_to_hold_out(panel, horizon, validation_fraction)
        self.full_panel = _scaled(panel, self.seasons[0])
        self.early_panel = dataclasses.replace(self.full_panel, ends=panel.ends - held_steps)
        self.held_out = HeldOutWindows(self.full_panel, held_steps, horizon, self.lookbacks.values(), quantiles)
        self.objective = self.held_out.outcomes

    @property
    def num_values(self) -> int:
        """The number of target values before the held-out part."""
        return int(self.early_panel.lengths.sum()) * self.early_panel.targets

    @property
    def output_shape(self) -> Shape:
        return (self.horizon,)

    def usual_members(self) -> list[str]:
        spans_a_horizon = self.early_panel.lengths.max() > self.horizon + MIN_STEPS_BEFORE
        if not spans_a_horizon:
            return ["smoothing"]
        if self.num_values < _FEW_VALUES:
            if self._has_covariates:
                return ["smoothing", "short"]
            return ["smoothing"]
        if self.num_values < _VALUES_FOR_THREE_NETWORKS:
            return ["smoothing", "linear", "medium"]
        names = ["long", "short", "medium"]
        if self.full_panel.known or self.full_panel.past:
            # Steps with covariates take longer, which leaves time for only two.
            names.remove("long")
        # Networks with the same look-back would be the same, so only one of them stays.
        by_lookback = {self.lookbacks[name]: name for name in names}
        return ["smoothing", "linear", *reversed(by_lookback.values())]

    def network_cost(self) -> float:
        return 1.0

    def fit_network(self, build: Callable[[Self], keras.Model], turn: Turn) -> Fitted:
        own = self.checked_network(build(self), turn.name)
        lookback = self.lookbacks["medium"]
        network = ScaledNetwork(own, lookback, (self.horizon, self.full_panel.targets), self.quantiles)
        return self.train(network, lookback, turn, own)

    def train(self, network: keras.Layer, lookback: int, turn: Turn, compiled: keras.Model | None = None) -> Fitted:
        """Stops and scores a network on the latest part, and then trains it on that too."""
        windows = self._new_input(lookback)
        model = keras.Model(windows, network(windows))
        optimizer = optimizer_of(compiled, keras.optimizers.Adam(_RATE, global_clipnorm=1.0))
        first_rate = training.rate_of(optimizer)
        model.compile(optimizer, QuantileLoss(self.quantiles), steps_per_execution=training.STEPS_AT_ONCE)

        size = self._batch_size(math.prod(windows.shape[1:]))
        forecasts_in_batch = size * self.full_panel.targets
        steps = np.clip(_MOST_PASSES * self.num_values / forecasts_in_batch, *_STEPS)
        schedule = training.Schedule.of_steps(steps, _EPOCHS)
        stride = 1 + len(self.held_out.cutoffs) // (_STOPPING_BATCHES * size)
        validation = self._dataset(self.full_panel, self.held_out.cutoffs[::stride], lookback, batch_size=2 * size)
        first_share = 1 / (1 + _LAST_STEPS_SHARE)

        stage = turn.stage("held-out", 0, first_share)
        batches = self._batches(self.early_panel, lookback, size, schedule, stage.seed)
        best_epoch = training.train(model, batches, validation, schedule, stage)
        scores = self.scores(network, lookback)

        stage = turn.stage("all", first_share, 1)
        training.restart_rate(optimizer, first_rate, _LAST_RATE_SHARE)
        last_schedule = training.Schedule.of_steps(_LAST_STEPS_SHARE * best_epoch * schedule.steps, _LAST_EPOCHS)
        batches = self._batches(self.full_panel, lookback, size, last_schedule, stage.seed)
        training.train(model, batches, None, last_schedule, stage)
        return self.fitted(network, lookback, scores, turn.name)

    def _batch_size(self, cells_in_window: int) -> int:
        forecasts = min(_BATCH_FORECASTS, _BATCH_STEPS // self.horizon)
        windows = min(forecasts // self.full_panel.targets, _BATCH_CELLS // cells_in_window)
        return max(_MIN_BATCH, windows)

    def _batches(self, panel: Panel, lookback: int, size: int, schedule: training.Schedule, seed: int) -> Dataset:
        """Returns training batches of random windows, enough for the whole schedule."""
        recency = _RECENCY if len(panel.starts) >= _MANY_SERIES else 1.0
        num_windows = size * schedule.epochs * schedule.steps
        cutoffs = drawn_cutoffs(panel, num_windows, recency, np.random.default_rng(seed))
        return self._dataset(panel, cutoffs, lookback, batch_size=size, seed=seed, **training.ENDLESS)

    def _dataset(self, panel: Panel, cutoffs: np.ndarray, lookback: int, **batching: Nest) -> Dataset:
        weights = np.ones((len(panel.starts), panel.targets))
        source = PanelWindows(panel, cutoffs, lookback, self.horizon, weights)
        options = {"shuffle": False, "seed": 0, "drop_remainder": False, "repeat": False, **batching}
        return make_dataset(source, **options)

    def scores(self, network: keras.Layer, lookback: int) -> Scores:
        """Returns a network's forecasts for the held-out windows."""
        blocks = [flat_forecasts(network, windows) for windows in self.held_out.blocks(lookback)]
        return Scores(np.concatenate(blocks), np.ones(len(self.held_out.cutoffs), bool))

    def fitted(self, network: keras.Layer, lookback: int, scores: Scores, name: str) -> Fitted:
        """Wraps a trained network as a member, which takes the longest window and crops it to `lookback`."""
        windows = self._new_input(self.lookback)
        latest = keras.layers.Cropping1D((self.lookback - lookback, 0), dtype="float32")(windows)
        return Fitted(keras.Model(windows, network(latest), name=name), scores)

    def _new_input(self, lookback: int) -> keras.KerasTensor:
        return keras.Input((lookback + self.horizon, self.full_panel.channels), dtype="float32", name="windows")

    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        windows = self._new_input(self.lookback)
        stretches = self.objective.stretches(blend.scores.values, self.held_out.num_independent)
        band = Band(stretches, self.quantiles.index(0.5), self._never_negative)
        return keras.Model(windows, band(blend.apply(models, windows), windows), name="forecaster")

    def learned(self, fitted: Sequence[Fitted], blend: Blend) -> Config:
        return {"lookback_": self.lookback, "seasons_": [season for season in self.seasons if season > 1]}


def _lookbacks(horizon: int, seasons: list[int], longest_series: int) -> dict[str, int]:
    """Chooses each member's look-back, by its name."""
    unit = max(horizon, seasons[0], _MIN_LOOKBACK_UNIT)
    long_season = seasons[-1]
    limit = min(longest_series, max(_MAX_LOOKBACK, horizon))
    short = 2 * unit
    medium = max(4 * unit, long_season + unit)
    long = max(6 * unit, 2 * long_season + unit)
    smoothing = max(6 * horizon, 8 * long_season)
    return {
        "short": min(short, limit),
        "medium": min(medium, limit),
        "long": min(long, limit),
        "linear": min(long, limit),
        "smoothing": int(np.clip(smoothing, *_SMOOTHING_LOOKBACKS)),
    }


def flat_forecasts(network: keras.Layer, windows: Tensor) -> np.ndarray:
    """Returns a row of forecasts for each window. It runs eagerly, since compiling would take longer than it saves."""
    forecasts = ops.convert_to_numpy(network(windows))
    return forecasts.reshape(len(forecasts), -1)


def drawn_cutoffs(panel: Panel, count: int, recency: float, rng: np.random.Generator) -> np.ndarray:
    """Draws cut-offs that have a step on either side. A series' chance grows with the root of its length."""
    choices = np.maximum(panel.lengths - 1, 0)
    chances = np.sqrt(choices)
    series = rng.choice(len(choices), count, p=chances / chances.sum())
    steps_back = choices[series] * rng.random(count) ** recency
    return panel.ends[series] - 1 - steps_back.astype("int64")


def _scaled(panel: Panel, season: int) -> Panel:
    """Returns a copy of the panel in which each target is divided by the scale that MASE uses."""
    values = panel.values.copy()
    owners = panel.owners(np.arange(len(values)) + 1)
    values[:, : panel.targets] /= panel.scales(season)[owners]
    return dataclasses.replace(panel, values=values)
