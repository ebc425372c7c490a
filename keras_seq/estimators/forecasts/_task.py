"""The series of one `fit`, with their latest part held out, and what all members do with them."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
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
from keras_seq.estimators.forecasts._layers import Band, ScaledNetwork
from keras_seq.estimators.forecasts._objective import Outcomes
from keras_seq.estimators.forecasts._seasons import seasons_of
from keras_seq.losses import QuantileLoss

_MAX_LOOKBACK = 720
_SMOOTHING_LOOKBACKS = (120, 512)
_MIN_STEPS_BEFORE = 2
# The held-out windows are thinned to this many, and to this many values to forecast.
_MAX_HELD_WINDOWS = 5000
_MAX_HELD_VALUES = 400_000
_STOPPING_BATCHES = 6
# With fewer values than this to train on, a network or a regression does worse than smoothing.
_FEW_VALUES = 400
_VALUES_FOR_THREE_NETWORKS = 4000
# A batch has about this many forecasts of one target, unless they would have more steps or more cells than this.
_BATCH_FORECASTS = 256
_BATCH_STEPS = 12_500
_BATCH_CELLS = 600_000
_MIN_BATCH = 8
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
_CELLS_AT_ONCE = 1 << 21


class ForecastTask(Task):
    """The series of one `fit`. Each is divided by its scale, so that errors are in the units of MASE.

    Attributes:
        everything, earlier: The series with their held-out part, and without.
        known: The number of channels that are known ahead.
        seasons: The periods that were found, the shorter first.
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
        fraction: float,
        usual_season: int,
        has_covariates: bool,
    ) -> None:
        self.horizon = horizon
        self.quantiles = quantiles
        self.known = panel.values.shape[1] - panel.targets - panel.past
        self._has_covariates = has_covariates
        self._never_negative = [not (each < 0).any() for each in panel.values[:, : panel.targets].T]
        self.seasons = seasons_of(panel, usual_season)
        self.everything = _scaled(panel, self.seasons[0])

        lengths = panel.ends - panel.starts
        held = np.maximum(horizon, (fraction * lengths).astype("int64"))
        # A series that is too short to spare a horizon is not judged.
        can_spare = lengths - held >= max(_MIN_STEPS_BEFORE, horizon // 2)
        held = np.where(can_spare, held, 0)
        self.earlier = dataclasses.replace(self.everything, ends=panel.ends - held)
        self._independent_windows = held.sum() * panel.targets / horizon
        self.lookbacks = self._lookbacks(int(lengths.max()))
        self.lookback = max(self.lookbacks.values())
        self.input_shape = self.lookbacks["medium"], 1
        self.num_outputs = horizon
        self._choose_held_windows(held)

    def _lookbacks(self, longest: int) -> dict[str, int]:
        """Chooses each member's look-back from the horizon and the seasons."""
        unit = max(self.horizon, self.seasons[0], 4)
        season = self.seasons[-1]
        wanted = {"short": 2 * unit, "medium": max(4 * unit, season + unit), "long": max(6 * unit, 2 * season + unit)}
        most = min(longest, max(_MAX_LOOKBACK, self.horizon))
        lookbacks = {name: min(steps, most) for name, steps in wanted.items()}
        smoothing = int(np.clip(max(6 * self.horizon, 8 * season), *_SMOOTHING_LOOKBACKS))
        return {**lookbacks, "linear": lookbacks["long"], "smoothing": smoothing}

    def _held_out_cutoffs(self, held: np.ndarray) -> np.ndarray:
        """Returns cut-offs whose whole horizon lies in the last `held` steps of their series."""
        panel = self.everything
        counts = np.maximum(held - self.horizon + 1, 0)
        # From the last window of each series back.
        back = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        cutoffs = np.repeat(panel.ends - self.horizon, counts) - back
        most = int(np.clip(_MAX_HELD_VALUES // (self.horizon * panel.targets), 1, _MAX_HELD_WINDOWS))
        if len(cutoffs) > most:  # At random, since a stride could fall in with the season.
            cutoffs = np.sort(np.random.default_rng(0).choice(cutoffs, most, replace=False))
        return cutoffs

    def _choose_held_windows(self, held: np.ndarray) -> None:
        """Sets `objective` from the held-out windows that have both a history and an outcome."""
        panel = self.everything
        cutoffs = self._held_out_cutoffs(held)
        truth = panel.outcomes(cutoffs, self.horizon).astype("float64")
        histories = np.ma.masked_invalid(panel.windows(cutoffs, self.lookback, 0)[..., : panel.targets])
        shortest_lookback = min(self.lookbacks.values())
        has_history = histories[:, -shortest_lookback:].count(axis=1) > 0
        truth = np.where(has_history[:, None], truth, np.nan)
        is_used = ~np.isnan(truth).all(axis=(1, 2))
        if not is_used.any():
            raise ValueError("No series has values both in its latest part and just before it, to judge forecasts by.")
        self._held_cutoffs = cutoffs[is_used]
        usual = np.broadcast_to(histories.mean(axis=1, keepdims=True).filled(0), truth.shape)
        shape = len(self._held_cutoffs), -1
        self.objective = Outcomes(truth[is_used].reshape(shape), usual[is_used].reshape(shape), self.quantiles)

    @property
    def values(self) -> int:
        """The number of target values before the held-out part."""
        return int((self.earlier.ends - self.earlier.starts).sum()) * self.earlier.targets

    @property
    def output_shape(self) -> Shape:
        return (self.horizon,)

    def usual_members(self) -> list[str]:
        spans_a_horizon = (self.earlier.ends - self.earlier.starts).max() > self.horizon + _MIN_STEPS_BEFORE
        if not spans_a_horizon:
            return ["smoothing"]
        if self.values < _FEW_VALUES:
            if self._has_covariates:
                return ["smoothing", "short"]
            return ["smoothing"]
        if self.values < _VALUES_FOR_THREE_NETWORKS:
            return ["smoothing", "linear", "medium"]
        names = ["long", "short", "medium"]
        if self.known or self.everything.past:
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
        network = ScaledNetwork(own, lookback, (self.horizon, self.everything.targets), self.quantiles)
        return self.train(network, lookback, turn, own)

    def train(self, network: keras.Layer, lookback: int, turn: Turn, compiled: keras.Model | None = None) -> Fitted:
        """Stops and scores a network on the latest part, and then trains it on that too."""
        windows = self._new_input(lookback)
        model = keras.Model(windows, network(windows))
        optimizer = optimizer_of(compiled, keras.optimizers.Adam(_RATE, global_clipnorm=1.0))
        first_rate = training.rate_of(optimizer)
        model.compile(optimizer, QuantileLoss(self.quantiles), steps_per_execution=training.STEPS_AT_ONCE)

        size = self._batch_size(math.prod(windows.shape[1:]))
        forecasts_in_batch = size * self.everything.targets
        steps = np.clip(_MOST_PASSES * self.values / forecasts_in_batch, *_STEPS)
        schedule = training.Schedule.of_steps(steps, _EPOCHS)
        stride = 1 + len(self._held_cutoffs) // (_STOPPING_BATCHES * size)
        stopping = self._held_cutoffs[::stride]
        validation = self._dataset(self.everything, stopping, lookback, batch_size=2 * size)
        first_share = 1 / (1 + _LAST_STEPS_SHARE)

        stage = turn.stage("held-out", 0, first_share)
        batches = self._batches(self.earlier, lookback, size, schedule, stage.seed)
        best_epoch = training.train(model, batches, validation, schedule, stage)
        scores = self.scores(network, lookback)

        stage = turn.stage("all", first_share, 1)
        training.restart_rate(optimizer, first_rate, _LAST_RATE_SHARE)
        last = training.Schedule.of_steps(_LAST_STEPS_SHARE * best_epoch * schedule.steps, _LAST_EPOCHS)
        batches = self._batches(self.everything, lookback, size, last, stage.seed)
        training.train(model, batches, None, last, stage)
        return self.fitted(network, lookback, scores, turn.name)

    def _batch_size(self, cells_in_window: int) -> int:
        forecasts = min(_BATCH_FORECASTS, _BATCH_STEPS // self.horizon)
        windows = min(forecasts // self.everything.targets, _BATCH_CELLS // cells_in_window)
        return max(_MIN_BATCH, windows)

    def _batches(self, panel: Panel, lookback: int, size: int, schedule: training.Schedule, seed: int) -> Dataset:
        """Returns training batches of random windows, enough for the whole schedule."""
        recency = _RECENCY if len(panel.starts) >= _MANY_SERIES else 1.0
        cutoffs = drawn_cutoffs(panel, size * schedule.epochs * schedule.steps, recency, np.random.default_rng(seed))
        return self._dataset(panel, cutoffs, lookback, batch_size=size, seed=seed, **training.ENDLESS)

    def _dataset(self, panel: Panel, cutoffs: np.ndarray, lookback: int, **batching: Nest) -> Dataset:
        source = PanelWindows(panel, cutoffs, lookback, self.horizon, np.ones((len(panel.starts), panel.targets)))
        options = {"shuffle": False, "seed": 0, "drop_remainder": False, "repeat": False, **batching}
        return make_dataset(source, **options)

    def held_windows(self, lookback: int) -> Iterator[Tensor]:
        """Yields the held-out windows, a block at a time."""
        cells = (lookback + self.horizon) * self.everything.values.shape[1]
        at_once = max(1, _CELLS_AT_ONCE // cells)
        for start in range(0, len(self._held_cutoffs), at_once):
            cutoffs = self._held_cutoffs[start : start + at_once]
            yield ops.convert_to_tensor(self.everything.windows(cutoffs, lookback, self.horizon))

    def scores(self, network: keras.Layer, lookback: int) -> Scores:
        """Returns a network's forecasts for the held-out windows."""
        blocks = [flat_forecasts(network, windows) for windows in self.held_windows(lookback)]
        return Scores(np.concatenate(blocks), np.ones(len(self._held_cutoffs), bool))

    def fitted(self, network: keras.Layer, lookback: int, scores: Scores, name: str) -> Fitted:
        """Wraps a trained network as a member, which takes the longest window and crops it to `lookback`."""
        windows = self._new_input(self.lookback)
        latest = keras.layers.Cropping1D((self.lookback - lookback, 0), dtype="float32")(windows)
        return Fitted(keras.Model(windows, network(latest), name=name), scores)

    def _new_input(self, lookback: int) -> keras.KerasTensor:
        return keras.Input((lookback + self.horizon, self.everything.values.shape[1]), dtype="float32", name="windows")

    def join(self, models: Sequence[keras.Model], blend: Blend) -> keras.Model:
        windows = self._new_input(self.lookback)
        stretches = self.objective.stretches(blend.scores.values, self._independent_windows)
        band = Band(stretches, self.quantiles.index(0.5), self._never_negative)
        return keras.Model(windows, band(blend.apply(models, windows), windows), name="forecaster")

    def learned(self, fitted: Sequence[Fitted], blend: Blend) -> Config:
        return {"lookback_": self.lookback, "seasons_": [season for season in self.seasons if season > 1]}


def flat_forecasts(network: keras.Layer, windows: Tensor) -> np.ndarray:
    """Returns a row of forecasts for each window. It runs eagerly, since compiling would take longer than it saves."""
    forecasts = ops.convert_to_numpy(network(windows))
    return forecasts.reshape(len(forecasts), -1)


def drawn_cutoffs(panel: Panel, count: int, recency: float, rng: np.random.Generator) -> np.ndarray:
    """Draws cut-offs that have a step on either side. A series' chance grows with the root of its length."""
    choices = np.maximum(panel.ends - panel.starts - 1, 0)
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
