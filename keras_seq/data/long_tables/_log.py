"""A long table whose rows have been sorted into unbroken stretches."""

import dataclasses
from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas.api import types

from keras_seq._core.resampling import TimeStep, resample
from keras_seq.data.long_tables import _clocks, _columns, _grid, _order, _times
from keras_seq.data.long_tables._grid import Stretch
from keras_seq.data.long_tables._times import Span

# float64 holds every whole number up to here. Larger ones are taken for ids.
_LARGEST_EXACT_FLOAT = 2**53


@dataclasses.dataclass(frozen=True)
class Log:
    """A long table with its unbroken stretches, as `read_log` finds them.

    Attributes:
        frame: The table.
        by, time: The names of the columns with these roles.
        times: Each row's time, if there is any.
        time_format: The format in which dates were found.
        stretches: The unbroken stretches.
        step: Their time step, if there are times.
    """

    frame: pd.DataFrame
    by: list[Hashable]
    time: list[Hashable]
    times: pd.Series | None
    time_format: str | None
    stretches: list[Stretch]
    step: TimeStep | None

    def choose_channels(self, taken: list[Hashable]) -> tuple[list[Hashable], dict[Hashable, str]]:
        """The default channels, and the reason for each other column that has no role and is not `taken`.

        Clocks are left out, unless nothing else remains: a model would learn from one what happened when, which holds
        for no other file.
        """
        candidates = [name for name in self.frame if name not in [*self.by, *self.time, *taken]]
        reasons = {name: _clocks.reason_to_leave_out(self.frame[name], self.stretches) for name in candidates}
        left_out = {name: reason for name, reason in reasons.items() if reason}
        channels = [name for name in candidates if name not in left_out]
        if channels:
            return channels, left_out
        return candidates, {}

    def groups(self) -> np.ndarray | None:
        """Each stretch's value of `by`, or a tuple of several."""
        if not self.by:
            return None
        firsts = self.frame[self.by].iloc[[stretch.rows[0] for stretch in self.stretches]]
        if len(self.by) == 1:
            return firsts.iloc[:, 0].to_numpy()
        return pd.MultiIndex.from_frame(firsts).to_numpy()

    def recordings(self, columns: dict[Hashable, pd.Series]) -> list[pd.DataFrame]:
        """A table of the `columns` for each stretch, with a row for each step."""
        quantities = [name for name, column in columns.items() if _columns.is_quantity(column)]
        table = pd.DataFrame({name: column.reset_index(drop=True) for name, column in columns.items()})
        return [self._recording(table, stretch, quantities) for stretch in self.stretches]

    def _recording(self, table: pd.DataFrame, stretch: Stretch, quantities: list[Hashable]) -> pd.DataFrame:
        """Each step has the nearest row's values, but for its time, its group and any resampled quantities."""
        rows = stretch.nearest_rows()
        recording = _take_rows(table, rows)
        if stretch.is_resampled and quantities:
            for name, values in _resampled(table[quantities], stretch).items():
                recording[name] = values
        first_row_repeated = np.full(len(rows), stretch.rows[0])
        for name in self.by:
            if name in table:
                recording[name] = table[name].iloc[first_row_repeated].array
        if self.time and self.time[0] in table:
            recording[self.time[0]] = self._times_of(stretch, rows)
        if self.step is not None:
            recording.attrs["step"] = _as_json_value(self.step)
        return recording

    def _times_of(self, stretch: Stretch, rows: np.ndarray) -> pd.Series:
        """The time of each step. Stamps may be too large for a float, so only what has elapsed is computed in one."""
        assert self.times is not None
        if stretch.keeps_stamps and (rows >= 0).all():
            return self.times.iloc[rows].reset_index(drop=True)

        stamps = self.times.iloc[stretch.rows]
        steps = np.arange(len(rows))
        elapsed = steps * stretch.step
        if stretch.keeps_stamps:
            elapsed = np.interp(steps, stretch.places, _ticks(stamps))
        start = stamps.iloc[0]
        if _times.is_clock(stamps):
            return start + pd.Series(pd.to_timedelta(elapsed, "s")).dt.round("us")
        if types.is_integer_dtype(stamps) and stretch.step >= 1:
            return pd.Series(elapsed.round()).astype(stamps.dtype) + start
        return pd.Series(elapsed) + start


def read_log(
    frame: pd.DataFrame, by: list[Hashable], time: list[Hashable], time_format: str | None, step: Span, max_gap: Span
) -> Log:
    """Finds the unbroken stretches of a table from `with_columns`. The arguments are as in `windows_from_table`."""
    for name in by:
        frame[name] = _checked_group_names(frame[name])
    groups = _group_numbers(frame, by)
    if not time:
        _refuse_without_time(time_format=time_format, step=step, max_gap=max_gap)
        stretches = [Stretch(rows, np.arange(len(rows))) for rows in _order.untimed_runs(groups)]
        return Log(frame, by, time, times=None, time_format=None, stretches=stretches, step=None)

    times, found_format = _times.read_times(frame, time, time_format)
    ticks = _ticks(times)
    runs, is_shuffled = _order.timed_runs(groups, ticks)
    others = frame.drop(columns=[*by, *time])
    is_copy = _order.find_copies(others, runs, times, is_shuffled, has_step=step is not None)

    wanted_step = _times.span_in_ticks("step", step, times)
    longest_gap = _times.span_in_ticks("max_gap", max_gap, times)
    are_seconds = _times.is_clock(times)
    stretches, step_ticks = _grid.find_stretches(runs, ticks, is_copy, wanted_step, longest_gap, are_seconds)
    found_step = pd.Timedelta(seconds=step_ticks) if are_seconds else step_ticks
    return Log(frame, by, time, times, found_format, stretches, found_step)


def _checked_group_names(column: pd.Series) -> pd.Series:
    column = _columns.one_spelling(column, "group")
    is_missing = column.isna() | (column.astype(object) == "")
    if is_missing.any():
        _columns.refuse(column, is_missing, "the name of a group")
    return column


def _group_numbers(frame: pd.DataFrame, by: list[Hashable]) -> np.ndarray:
    """Numbers each row's group, from 0 in the order of appearance."""
    if not by:
        return np.zeros(len(frame), "int64")
    keys = [frame[name].to_numpy() for name in by]
    return frame.groupby(keys, sort=False).ngroup().to_numpy()


def _refuse_without_time(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"`{name}` needs `time`, the column of time stamps. Received: {name}={value!r}")


def step_of(recording: pd.DataFrame | pd.Series) -> TimeStep | None:
    """The time step of a table that has an index of times, or that `recordings_from_table` made."""
    index = recording.index
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and len(index) > 1:
        step = index.to_series().diff().median()
        return step if step > pd.Timedelta(0) else None
    step = recording.attrs.get("step")
    if step is None or not isinstance(index, pd.RangeIndex):
        return None
    if isinstance(step, str):
        step = pd.Timedelta(step)
    return step * abs(index.step)


def _as_json_value(step: TimeStep) -> float | str:
    """A duration as text, since pandas stores a table's `attrs` in Parquet as JSON."""
    if isinstance(step, pd.Timedelta):
        return str(step)
    return step


def _ticks(times: pd.Series) -> np.ndarray:
    """The time since the earliest: in seconds for dates, and else in the times' own unit."""
    elapsed = times - times.min()
    if _times.is_clock(times):
        elapsed = elapsed / pd.Timedelta(seconds=1)
    return elapsed.to_numpy("float64")


def _take_rows(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Takes rows by position, with a row of missing values for -1.

    Booleans and large ids then get pandas's nullable types, since floats would change them.
    """
    taken = table.iloc[np.maximum(rows, 0)].reset_index(drop=True)
    if (rows >= 0).all():
        return taken
    for name, column in taken.items():
        has_large_ids = column.dtype.kind in "iu" and column.abs().max() > _LARGEST_EXACT_FLOAT
        if column.dtype.kind == "b" or has_large_ids:
            taken[name] = column.convert_dtypes()
    return taken[rows >= 0].reindex(taken.index)


def _resampled(table: pd.DataFrame, stretch: Stretch) -> dict[Hashable, np.ndarray]:
    """The values of a table of quantities on the stretch's grid. Columns of ids too large for a float are left out."""
    values = table.iloc[stretch.rows].to_numpy("float64", na_value=np.nan)
    on_grid = resample(values, stretch.places, len(stretch))
    columns = {}
    for name, column in zip(table.columns, on_grid.T, strict=True):
        is_id = types.is_integer_dtype(table[name]) and np.nanmax(column) > _LARGEST_EXACT_FLOAT
        if not is_id:
            columns[name] = column
    return columns
