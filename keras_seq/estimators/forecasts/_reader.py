"""Reads long tables into a `Panel`, as the training table was read."""

import dataclasses
from collections.abc import Hashable
from typing import Self

import numpy as np
import pandas as pd

from keras_seq._core.types import ArrayLike, Config
from keras_seq.data._panel import Panel
from keras_seq.data.long_tables import _columns as columns
from keras_seq.estimators.forecasts import _covariates as covariates
from keras_seq.estimators.forecasts import _time_column as time_column
from keras_seq.estimators.forecasts._calendar import TOLERANCE, Calendar, calendar_of
from keras_seq.estimators.forecasts._rows import SortedRows, sorted_rows
from keras_seq.estimators.schema import Column, Schema

# An error lists up to this many of the rows that `future` lacks.
_ROWS_NAMED = 20


@dataclasses.dataclass(frozen=True)
class History:
    """A table on even steps. After each series, the panel has room for one horizon more.

    Attributes:
        places: The row of the panel for each of `rows`.
        times: The time of each row of the panel.
        targets: `(panel rows, targets)` in float64.
    """

    rows: SortedRows
    places: np.ndarray
    times: pd.Index
    targets: np.ndarray
    panel: Panel

    def cutoffs(self, back: np.ndarray) -> np.ndarray:
        """Returns the cut-offs that lie so many steps before the end of each series, and after its start."""
        cutoffs = self.panel.ends[:, None] - back
        return cutoffs[cutoffs > self.panel.starts[:, None]]

    def labels(self, places: np.ndarray) -> pd.DataFrame:
        """Returns a table with the series and the time of some rows of the panel."""
        table = self.rows.keys.iloc[self.panel.owners(places + 1)].reset_index(drop=True)
        table[self.rows.times.name] = self.times[places]
        return table


@dataclasses.dataclass(frozen=True)
class ForecastReader:
    """Holds what `fit` found out about the training table, and reads other tables in the same way.

    Attributes:
        time_format, fitted_format: The format of dates that the user gave, and that which the training data had.
    """

    schema: Schema
    calendar: Calendar
    time: list[Hashable]
    by: list[Hashable]
    time_format: str | None
    fitted_format: str | None
    na_values: list[str] | None

    @classmethod
    def learn(
        cls, table: ArrayLike, roles: dict[str, list[Hashable]], time_format: str | None, na_values: list[str] | None
    ) -> tuple[Self, SortedRows]:
        """Learns from a table, and returns its rows too. `roles` names the "target", "time", "by" and "known"."""
        frame = _as_frame(table)
        named = [name for names in roles.values() for name in names]
        if len(set(named)) < len(named):
            raise ValueError(f"The target, `time`, `by` and `known` must name different columns. Received: {named}")
        time = roles["time"] or time_column.column_of_dates(frame, named)
        rows = _training_rows(frame, roles, time, time_format)
        if not time:
            time = time_column.column_of_dates_in_numbers(rows, [name for name in frame if name not in named])
            if time:
                rows = _training_rows(frame, roles, time, time_format)
        follows = rows.follows
        if not len(follows):
            raise ValueError("No series has more than one row. `by` must name only what tells the series apart.")
        calendar = calendar_of(rows.times[follows - 1], rows.times[follows])

        past = [name for name in frame if name not in [*named, *time]]
        measured = [covariates.measure(rows.frame[name], "past", na_values) for name in past]
        measured += [covariates.measure(rows.frame[name], "known", na_values) for name in roles["known"]]
        schema = Schema(
            columns=tuple(each for each in measured if not each.left_out),
            dropped=tuple(each for each in measured if each.left_out),
            targets=tuple(_measured_target(rows.frame[name], na_values) for name in roles["target"]),
        )
        return cls(schema, calendar, time, roles["by"], time_format, rows.time_format, na_values), rows

    @property
    def target_names(self) -> list[Hashable]:
        return [column.name for column in self.schema.targets]

    def columns_of(self, role: str) -> list[Column]:
        """Returns the covariates whose role is "past", or those whose role is "known"."""
        return [column for column in self.schema.columns if column.kind.startswith(role)]

    def rows(self, table: ArrayLike) -> SortedRows:
        """Sorts a new table, which must have all the columns that were used in training."""
        frame = _as_frame(table, self.target_names[0])
        covariate_names = [column.name for column in self.schema.columns]
        return self._rows(frame, "frame", [*self.target_names, *covariate_names])

    def _rows(self, frame: pd.DataFrame, argument: str, needed: list[Hashable]) -> SortedRows:
        needed = [*self.by, *self.time, *needed]
        present = [*frame.columns, *frame.index.names]
        lacking = [name for name in needed if name not in present]
        if lacking:
            raise ValueError(f"`{argument}` lacks the columns {lacking}. It has {frame.columns[:20].tolist()}.")
        frame = columns.with_columns(frame, by=self.by, time=self.time, target=needed)
        rows = sorted_rows(frame[needed], self.time, self.by, self.time_format, self.fitted_format)
        has_units = rows.times.dtype.kind in "mM"
        if has_units != self.calendar.has_units:
            raise ValueError(
                f"The times in `{argument}` must be of the kind that training had, with steps of {self.calendar}. "
                f"Received: {rows.times[0]}"
            )
        return rows

    def history(self, rows: SortedRows, horizon: int) -> History:
        """Puts the rows on even steps, and lays the series end to end with room for a horizon after each."""
        if not self.time:
            time_column.check_order(rows, [column.name for column in self.columns_of("past")])
        steps = rows.steps(self.calendar)
        is_first = steps == 0
        places = np.cumsum(np.where(is_first, horizon + 1, steps)) - (horizon + 1)
        starts = places[is_first]
        ends = np.append(starts[1:] - horizon, places[-1] + 1)
        size = ends[-1] + horizon
        latest_rows = np.searchsorted(places, np.arange(size), side="right") - 1
        times = self.calendar.after(rows.times[latest_rows], np.arange(size) - places[latest_rows])

        targets = np.full((size, len(self.target_names)), np.nan)
        for i, name in enumerate(self.target_names):
            targets[places, i] = covariates.numbers_of(rows.frame[name], self.na_values)
        past = self._channels(rows, "past")
        known = self._channels(rows, "known")
        phases = self.calendar.phases(times)
        values = _panel_values(targets, [*past.values(), *known.values()], places, list(phases.values()))
        panel = Panel(values, starts, ends, targets.shape[1], len(past))
        return History(rows, places, times, targets, panel)

    def channel_names(self, rows: SortedRows) -> list[Hashable]:
        """Returns the names of a window's channels, in order."""
        first = dataclasses.replace(rows, frame=rows.frame.iloc[:1])
        covariate_names = [*self._channels(first, "past"), *self._channels(first, "known")]
        return [*self.target_names, *covariate_names, *self.calendar.phases(rows.times[:1])]

    def _channels(self, rows: SortedRows, role: str) -> dict[Hashable, np.ndarray]:
        found = {}
        for column in self.columns_of(role):
            found.update(covariates.channels(rows.frame[column.name], column, self.na_values))
        return found

    def add_future(self, history: History, future: ArrayLike, horizon: int) -> None:
        """Writes the known covariates of the steps after each series into the panel. Other rows are ignored."""
        names = [column.name for column in self.columns_of("known")]
        if not names:
            return
        panel = history.panel
        wanted = places_after(panel.ends, horizon)
        filled = np.empty(0, "int64")
        if future is not None and len(future):
            rows = self._rows(_as_frame(future), "future", names)
            places = self._places_of_future(history, rows, horizon)
            # A cell may be empty only in a column that had gaps in training, such as that of a holiday's name.
            needed = [column.name for column in self.columns_of("known") if column.gaps == 0]
            is_used = (places >= 0) & rows.frame[needed].notna().all(axis=1).to_numpy()
            filled = places[is_used]
            for i, channel in enumerate(self._channels(rows, "known").values(), panel.targets + panel.past):
                panel.values[filled, i] = channel[is_used]
        lacking = np.setdiff1d(wanted, filled)
        if len(lacking):
            raise LackingRows(history.labels(lacking), names)

    def _places_of_future(self, history: History, future: SortedRows, horizon: int) -> np.ndarray:
        """Returns the row of the panel for each row of `future`, or -1 if it is not a step to forecast."""
        series = future.series
        if self.by:
            known_keys = pd.MultiIndex.from_frame(history.rows.keys)
            series = known_keys.get_indexer(pd.MultiIndex.from_frame(future.keys))[future.series]
        last_rows = history.panel.ends[series] - 1
        if self.time:
            exact = self.calendar.steps_between(history.times[last_rows], future.times)
        else:
            exact = np.asarray(future.times) + 1
        steps = np.round(exact).astype("int64")
        is_in_horizon = (steps >= 1) & (steps <= horizon)
        is_on_a_step = np.abs(exact - steps) <= TOLERANCE
        is_wanted = (series >= 0) & is_in_horizon & is_on_a_step
        return np.where(is_wanted, last_rows + steps, -1)

    def get_config(self) -> Config:
        """Returns all fields but the schema, which the estimator stores itself."""
        config = {name: value for name, value in vars(self).items() if name != "schema"}
        return {**config, "calendar": self.calendar.get_config()}

    @classmethod
    def from_config(cls, config: Config, schema: Schema) -> Self:
        return cls(**{**config, "schema": schema, "calendar": Calendar.from_config(config["calendar"])})


class LackingRows(ValueError):
    """Raised if `future` lacks steps to forecast. `rows` has the series and the time of each."""

    def __init__(self, rows: pd.DataFrame, names: list[Hashable]) -> None:
        super().__init__(rows, names)
        self.rows = rows

    def __str__(self) -> str:
        rows, names = self.args
        more = ""
        if len(rows) > _ROWS_NAMED:
            more = f"\nand {len(rows) - _ROWS_NAMED:,} more, all in this error's `rows`."
        listed = rows[:_ROWS_NAMED].to_string(index=False)
        return f"`future` must give {names} for each step to forecast, and lacks {len(rows):,}:\n{listed}{more}"


def places_after(cutoffs: np.ndarray, horizon: int) -> np.ndarray:
    """Returns the panel's rows for the `horizon` steps from each cut-off on, in one flat array."""
    return (cutoffs[:, None] + np.arange(horizon)).ravel()


def _panel_values(
    targets: np.ndarray, channels: list[np.ndarray], places: np.ndarray, phases: list[np.ndarray]
) -> np.ndarray:
    """Puts the targets, the covariates' channels and the phases side by side. The channels fill only `places`."""
    size, first_channel = targets.shape
    first_phase = first_channel + len(channels)
    values = np.full((size, first_phase + len(phases)), np.nan, "float32")
    values[:, :first_channel] = targets
    for i, channel in enumerate(channels, first_channel):
        values[places, i] = channel
    for i, phase in enumerate(phases, first_phase):
        values[:, i] = phase
    return values


def _as_frame(table: ArrayLike, name: Hashable = "value") -> pd.DataFrame:
    """Converts a table or a Series to a DataFrame, and names an index of dates that has no name."""
    if isinstance(table, pd.Series):
        table = table.to_frame(name if table.name is None else table.name)
    frame = columns.with_columns(table)
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        return frame.rename_axis("time")
    return frame


def _training_rows(
    frame: pd.DataFrame, roles: dict[str, list[Hashable]], time: list[Hashable], time_format: str | None
) -> SortedRows:
    frame = columns.with_columns(frame, **{**roles, "time": time})
    return sorted_rows(frame, time, roles["by"], time_format, None)


def _measured_target(column: pd.Series, na_values: list[str] | None) -> Column:
    values = covariates.numbers_of(column, na_values)
    if np.isnan(values).all():
        raise ValueError(f"The target {column.name!r} has no values.")
    return Column(column.name, low=float(np.nanmin(values)), high=float(np.nanmax(values)))
