"""`Forecaster`."""

import contextlib
import dataclasses
import json
from collections.abc import Hashable, Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from keras_seq._core import checks, missing
from keras_seq._core.types import ArrayLike, Config, PathLike
from keras_seq.data.long_tables._columns import Names, as_list
from keras_seq.estimators._base.estimator import Estimator, Given, Members
from keras_seq.estimators._base.run import Run
from keras_seq.estimators.forecasts._forecasting import forecasts_at, training_panel
from keras_seq.estimators.forecasts._members import MEMBERS
from keras_seq.estimators.forecasts._reader import ForecastReader, History, places_after
from keras_seq.estimators.forecasts._task import ForecastTask
from keras_seq.estimators.schema import Column

# The longest series must have this many horizons: one to judge by, and one to forecast that from.
_MIN_HORIZONS = 2
_MIN_STEPS = 4


class Forecaster(Estimator):
    """Forecasts the next steps of one series or of many, from a long table, with nothing to tune.

    It finds the seasons and chooses how far to look back. It weighs exponential smoothing, a ridge regression and up to
    three small networks on the latest part of the history, and then trains them on that too. One model serves all
    series, also new ones, and it stores no history. A forecast is a median, with quantiles around it.

    Args:
        horizon: The number of steps to forecast.
        time: The column of dates or step numbers, or a date and then a time of day. By default it is the table's one
            column or index of dates. If there is none, the rows are in order, one step apart, and a column that counts
            them in another way is refused.
        by: The column or columns that tell series apart.
        known: The columns whose future is known, such as a price or a holiday. Any other is known only for the past.
        quantiles: The levels to forecast besides the median. `()` gives none.
        members: `"auto"`, or a list of `Member`s of your own and of names: `"auto"`, `"smoothing"`, `"linear"`, and the
            networks `"short"`, `"medium"` and `"long"`, which alone use covariates.
        time_format: For dates that could be read two ways, such as `"%d/%m/%Y"`.
        na_values: What stands for a missing value, such as -999. `[]` says that all values are real.
        validation_fraction: The share of each series that members are weighed on. It is at least one horizon.
        max_minutes: Shortens training, and leaves out members, to end in about this time.
        checkpoint_dir: A folder from which the same `fit`, run again, carries on.
        callbacks: Keras callbacks for each network's `fit`.
        random_state: Fixes the model. None takes a seed from NumPy's global generator, without moving it.
        verbose: 0 hides the progress bar, and what the table was taken to be.

    Attributes:
        seasons_: The periods that were found, in steps.
        lookback_: The most steps of history that a forecast depends on.
        channels_: The names of the channels of `model_`'s windows.
        members_: A DataFrame with each member's `name`, held-out `mase`, `weight` and `seconds`.
        held_out_: A dict with the `mase` of the whole model.
        schema_: The `Schema`, with what each covariate was taken to be.
        model_: A `keras.Model` from windows to quantiles, with the shapes of a `WindowForecaster`.

    Example:

    >>> months = pd.DataFrame({"month": pd.date_range("2020-01", periods=48, freq="MS"), "sales": [5, 9, 7] * 16})
    >>> Forecaster(2, quantiles=(), verbose=0).fit(months, "sales").predict(months).round({"sales": 0})
           month  sales
    0 2024-01-01    5.0
    1 2024-02-01    9.0
    """

    _MEMBERS = MEMBERS

    seasons_: list[int]
    lookback_: int
    channels_: list[Hashable]

    def __init__(
        self,
        horizon: int,
        *,
        time: Names = None,
        by: Names = None,
        known: Names = (),
        quantiles: Sequence[float] = (0.1, 0.9),
        members: Members = "auto",
        time_format: str | None = None,
        na_values: missing.NaValues = None,
        validation_fraction: float = 0.1,
        max_minutes: float | None = None,
        checkpoint_dir: PathLike | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 1,
    ) -> None:
        self.horizon = horizon
        self.time = time
        self.by = by
        self.known = known
        self.quantiles = quantiles
        self.members = members
        self.time_format = time_format
        self.na_values = na_values
        self.validation_fraction = validation_fraction
        self.max_minutes = max_minutes
        self.checkpoint_dir = checkpoint_dir
        self.callbacks = callbacks
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, frame: ArrayLike, target: Names = None) -> Self:  # type: ignore[override]
        """Trains on a pandas, polars or Arrow table with a row for each step of each series.

        A step with no row, or with no value, is a gap and not a zero.

        Args:
            frame: The table, or a pandas Series.
            target: The name of the column to forecast, or a list of names. A Series needs none.
        """
        if target is None and isinstance(frame, pd.Series):
            target = "value" if frame.name is None else frame.name
        if not isinstance(target, Hashable | list) or not _names(target):
            raise ValueError(
                'The target must be the name of a column, as in `fit(frame, "sales")`, or a list of names. Received: '
                f"{type(target).__name__}"
            )
        return self._fit(Given(frame, target), None)

    def predict(self, frame: ArrayLike, future: ArrayLike = None) -> pd.DataFrame:
        """Forecasts the `horizon` steps after the last row of each series in `frame`.

        Args:
            frame: Any history with the training table's columns, also of series that `fit` did not see.
            future: The columns of `by`, `time` and `known`, for each step to forecast. Other rows are ignored. If some
                are lacking, the error lists them, and has them all as its attribute `rows`.

        Returns:
            A long table: the columns of `by`, the time, and for each target its median and its quantiles, such as
            `sales`, `sales_q10` and `sales_q90`.
        """
        history = self._history(frame)
        self._reader_.add_future(history, future, self._horizon)
        return self._table(history, history.panel.ends)

    def backtest(self, frame: ArrayLike, windows: int = 5, stride: int | None = None) -> pd.DataFrame:
        """Forecasts from past cut-offs, each with only what was known then, beside what happened.

        If this estimator was fitted on times after the first cut-off, a copy is fitted on the rows before that, and
        makes the forecasts. That takes as long as `fit`, and leaves this one as it is.

        Args:
            frame: A history, as in `predict`.
            windows: The number of cut-offs in each series. The last leaves one horizon. Short series have fewer.
            stride: Steps from one cut-off to the next. By default the horizon.

        Returns:
            The table of `predict`, with the last time seen as `cutoff`, and with columns like `sales_actual`.
        """
        history = self._history(frame, takes_any_value=True)
        if stride is None:
            stride = self._horizon
        stride = checks.integer("stride", stride)
        windows = checks.integer("windows", windows)
        back = self._horizon + stride * np.arange(windows)[::-1]
        longest = int(history.panel.lengths.max())
        if back[0] >= longest:
            raise ValueError(f"{windows} windows reach back {back[0]} steps, and the longest series has {longest}.")

        first_forecast_time = history.times[history.cutoffs(back)].min()
        if not self._has_seen(first_forecast_time):
            return self._compared(history, back)
        earlier = self._fitted_before(history, back[0])
        return earlier._compared(earlier._history(frame, takes_any_value=True), back)

    def _fitted_before(self, history: History, steps: int) -> "Forecaster":
        """Returns a copy that is fitted without the last `steps` of each series."""
        ends = history.panel.ends - steps
        is_before = history.places < ends[history.rows.series]
        known = [column.name for column in self._reader_.columns_of("known")]
        earlier = clone(self).set_params(time=self._reader_.time or None, known=known)
        return earlier.fit(history.rows.frame[is_before], self._reader_.target_names)

    def _has_seen(self, time: object) -> bool:
        """Returns whether the training data reached this time."""
        return bool(_without_zone(time) <= self._fitted_until_)

    def _compared(self, history: History, back: np.ndarray) -> pd.DataFrame:
        """Returns the forecasts from so many steps `back` in each series, beside the actual values."""
        cutoffs = history.cutoffs(back)
        table = self._table(history, cutoffs, may_lack_history=True)
        last_seen = history.times[np.repeat(cutoffs - 1, self._horizon)]
        table.insert(len(self._reader_.by), "cutoff", last_seen)
        actual = history.targets[places_after(cutoffs, self._horizon)]
        for name, values in zip(self._reader_.target_names, actual.T, strict=True):
            table[f"{name}_actual"] = values
        return table

    @property
    def _horizon(self) -> int:
        """The horizon of the fitted model, whatever `set_params` has done since."""
        return self.model_.output_shape[1]

    def _history(self, frame: ArrayLike, takes_any_value: bool = False) -> History:
        """Reads a table. With `takes_any_value`, as in a backtest, a number like -999 counts as a real value."""
        check_is_fitted(self)
        reader = self._reader_
        if takes_any_value:
            reader = dataclasses.replace(reader, na_values=reader.na_values or [])
        return reader.history(reader.rows(frame), self._horizon)

    def _table(self, history: History, cutoffs: np.ndarray, may_lack_history: bool = False) -> pd.DataFrame:
        """Returns the forecasts from these cut-offs as a long table."""
        forecasts = forecasts_at(self.model_, history, cutoffs)
        names = self._reader_.target_names
        is_lost = np.isnan(forecasts[:, 0, :, 0])
        if is_lost.any() and not may_lack_history:
            series, target = np.argwhere(is_lost)[0]
            which = history.rows.title(series)
            if self._reader_.by:
                which = f" with {which}"
            raise ValueError(
                f"There is no value of {names[target]!r} in the last {self.lookback_} steps to forecast from. Leave "
                f"out the series{which}, or its empty rows."
            )
        table = history.labels(places_after(cutoffs, self._horizon))
        levels = self._levels_
        for i, name in enumerate(names):
            table[name] = forecasts[:, :, i, levels.index(0.5)].ravel()
            for level in self._quantiles_:
                table[f"{name}_q{100 * level:g}"] = forecasts[:, :, i, levels.index(level)].ravel()
        # For `plots.forecast`.
        table.attrs["forecast"] = {"by": list(self._reader_.by), "time": history.rows.times.name, "targets": names}
        return table

    def _task(self, training: Given, validation: Given | None, run: Run, cleanup: contextlib.ExitStack) -> ForecastTask:
        horizon = checks.integer("horizon", self.horizon)
        self._quantiles_ = _checked_quantiles(self.quantiles)
        self._levels_ = tuple(sorted({0.5, *self._quantiles_}))
        given = {"target": training.y, "time": self.time, "by": self.by, "known": self.known}
        roles = {role: _names(names) for role, names in given.items()}
        na_values = missing.checked_na_values(self.na_values)
        reader, rows = ForecastReader.learn(training.X, roles, self.time_format, na_values)
        self._reader_ = reader
        self.schema_ = reader.schema
        self.channels_ = reader.channel_names(rows)

        history = reader.history(rows, horizon)
        panel = training_panel(history)
        longest = int(panel.lengths.max())
        needed = max(_MIN_HORIZONS * horizon, _MIN_STEPS)
        if longest < needed:
            raise ValueError(
                f"The history is too short for a horizon of {horizon}: the longest series has {longest} steps of "
                f"{reader.calendar}, and needs {needed}. Give it more history, or lower `horizon`."
            )
        last_rows = panel.ends[panel.lengths > 0] - 1
        self._fitted_until_ = _without_zone(history.times[last_rows].max())
        usual_season = reader.calendar.usual_season()
        has_covariates = bool(reader.schema.columns)
        task = ForecastTask(panel, horizon, self._levels_, self.validation_fraction, usual_season, has_covariates)
        if self.verbose:
            print(_summary(reader, len(panel.starts), task.seasons))
        return task

    def _offsets(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Returns no offsets, because each window is centred by its own values."""
        return [], np.zeros(0)

    def _columns_beyond_float32(self) -> list[Column]:
        """Returns none, because the covariates in a window are already standardised."""
        return []

    def _notes(self) -> str:
        notes = json.loads(self.schema_.to_json())
        notes["step"] = str(self._reader_.calendar)
        notes["channels"] = [str(name) for name in self.channels_]
        notes["lookback"] = self.lookback_
        notes["horizon"] = self._horizon
        notes["quantiles"] = self._levels_
        return json.dumps(notes)

    def _get_state(self) -> Config:
        return {**super()._get_state(), "_reader_": self._reader_.get_config()}

    def _set_state(self, state: Config) -> None:
        super()._set_state(state)
        if "_reader_" in state:
            self._reader_ = ForecastReader.from_config(state["_reader_"], self.schema_)


def _names(names: Names) -> list[Hashable]:
    """Returns the names of columns as a list. A tuple is several names, and not one."""
    if isinstance(names, tuple):
        return list(names)
    return as_list(names)


def _checked_quantiles(quantiles: Sequence[float] | None) -> tuple[float, ...]:
    is_empty = isinstance(quantiles, list | tuple) and not quantiles
    if quantiles is None or is_empty:
        return ()
    return checks.quantiles("quantiles", quantiles)


def _without_zone(time: Any) -> Any:
    """Returns a date by its local clock, and any other time as it is."""
    if isinstance(time, pd.Timestamp):
        return time.tz_localize(None)
    return time


def _summary(reader: ForecastReader, series: int, seasons: list[int]) -> str:
    """Describes what the table was taken to be."""
    found = " and ".join(str(season) for season in seasons if season > 1) or "none"
    lines = [f"{series:,} series in steps of {reader.calendar}. Seasons: {found}."]
    lines += [f"{column.name}: {column.kind}" for column in reader.schema.columns]
    lines += [f"{column.name}: left out, as it is {column.left_out}" for column in reader.schema.dropped]
    return "\n".join(lines)
