"""A long table whose rows have been sorted into unbroken stretches."""

import dataclasses
from collections.abc import Hashable

import numpy as np
import pandas as pd
from pandas.api import types

from keras_seq._core.dataframes import is_saved_index
from keras_seq._core.resampling import TimeStep
from keras_seq.data.long_tables import _columns, _grid, _order, _times
from keras_seq.data.long_tables._grid import Stretch
from keras_seq.data.long_tables._times import Span

# A clock follows the steps at least this closely, and a counter that wraps round goes up by one in this share of rows.
_CLOCK_CORRELATION = 0.999
_COUNTING_SHARE = 0.9
_MIN_CLOCK_ROWS = 20
_DATE_SAMPLE_ROWS = 1000
_LARGEST_EXACT_FLOAT = 2**53


@dataclasses.dataclass(frozen=True)
class Log:
    """What `read_log` finds.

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
        """The columns that have no role and are not `taken`, and apart from them those that only tell the time.

        A model would learn from a clock what happened when, which holds for no other file.
        """
        candidates = [name for name in self.frame if name not in [*self.by, *self.time, *taken]]
        reasons = {name: self._why_no_channel(self.frame[name]) for name in candidates}
        left_out = {name: reason for name, reason in reasons.items() if reason}
        channels = [name for name in candidates if name not in left_out]
        if channels:
            return channels, left_out
        return candidates, {}

    def _why_no_channel(self, column: pd.Series) -> str | None:
        if column.notna().any() and _columns.is_text(column):
            return "a clock" if _times.looks_like_times(column.dropna()[:_DATE_SAMPLE_ROWS]) else None
        values = _columns.as_floats(_columns.parse_numbers(column)[0])
        if is_saved_index(column.name, values):
            return "a saved index"
        parts = [values[stretch.rows] for stretch in self.stretches]
        moves = np.concatenate([np.diff(part) for part in parts])
        moves = moves[~np.isnan(moves)]
        if len(moves) < _MIN_CLOCK_ROWS:
            return None
        if np.mean(moves == 1) >= _COUNTING_SHARE:
            return "a row counter"
        places = [stretch.places for stretch in self.stretches]
        if (moves >= 0).all() and _correlation_within(parts, places) > _CLOCK_CORRELATION:
            return "a clock"
        return None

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
        found = []
        for stretch in self.stretches:
            rows = stretch.nearest_rows()
            recording = _rows_of(table, rows)
            if stretch.is_resampled and quantities:
                own = dataclasses.replace(stretch, rows=np.arange(len(stretch.rows)))
                values = table[quantities].iloc[stretch.rows].to_numpy("float64", na_value=np.nan)
                for name, column in zip(quantities, own.on_grid(values).T, strict=True):
                    is_an_id = types.is_integer_dtype(table[name]) and np.nanmax(column) > _LARGEST_EXACT_FLOAT
                    if not is_an_id:
                        recording[name] = column
            for name in set(self.by) & set(columns):
                recording[name] = table[name].iloc[np.full(len(rows), stretch.rows[0])].array
            if self.time and self.time[0] in columns:
                recording[self.time[0]] = self._times_of(stretch, rows)
            if self.step is not None:
                recording.attrs["step"] = _plain(self.step)
            found.append(recording)
        return found

    def _times_of(self, stretch: Stretch, rows: np.ndarray) -> pd.Series:
        """The time of each step. Stamps may be too large for a float, so only what has elapsed is computed in one."""
        assert self.times is not None
        own = self.times.iloc[stretch.rows]
        steps = np.arange(len(rows))
        if stretch.keeps_stamps and (rows >= 0).all():
            return self.times.iloc[rows].reset_index(drop=True)
        elapsed = steps * stretch.step
        if stretch.keeps_stamps:
            elapsed = np.interp(steps, stretch.places, _ticks(own))
        if _times.is_clock(own):
            return own.iloc[0] + pd.Series(pd.to_timedelta(elapsed, "s")).dt.round("us")
        if types.is_integer_dtype(own) and stretch.step >= 1:
            return pd.Series(elapsed.round()).astype(own.dtype) + own.iloc[0]
        return pd.Series(elapsed) + own.iloc[0]


def read_log(
    frame: pd.DataFrame, by: list[Hashable], time: list[Hashable], time_format: str | None, step: Span, max_gap: Span
) -> Log:
    """Takes a table from `with_columns`, and the arguments of `windows_from_table`."""
    for name in by:
        frame[name] = _columns.one_spelling(frame[name], "group")
        is_missing = frame[name].isna() | (frame[name].astype(object) == "")
        if is_missing.any():
            _columns.refuse(frame[name], is_missing, "the name of a group")
    groups = np.zeros(len(frame), "int64")
    if by:
        groups = frame.groupby([frame[name].to_numpy() for name in by], sort=False).ngroup().to_numpy()
    if not time:
        for argument, value in {"time_format": time_format, "step": step, "max_gap": max_gap}.items():
            if value is not None:
                raise ValueError(
                    f"`{argument}` needs `time`, the column of time stamps. Received: {argument}={value!r}"
                )
        stretches = [Stretch(rows, np.arange(len(rows))) for rows in _order.untimed_runs(groups)]
        return Log(frame, by, time, None, None, stretches, None)

    times, found_format = _times.read_times(frame, time, time_format)
    ticks = _ticks(times)
    runs, is_shuffled = _order.timed_runs(groups, ticks)
    others = frame.drop(columns=[*by, *time])
    is_copy = _order.copies_among_repeats(others, runs, times, is_shuffled, is_settled=step is not None)
    wanted_step = _times.span_in_ticks("step", step, times)
    longest_gap = _times.span_in_ticks("max_gap", max_gap, times)
    stretches, ticks_in_step = _grid.stretches(runs, ticks, is_copy, wanted_step, longest_gap, _times.is_clock(times))
    found_step = pd.Timedelta(seconds=ticks_in_step) if _times.is_clock(times) else ticks_in_step
    return Log(frame, by, time, times, found_format, stretches, found_step)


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


def _plain(step: TimeStep) -> float | str:
    """pandas stores a table's `attrs` in Parquet as JSON."""
    return str(step) if isinstance(step, pd.Timedelta) else step


def _ticks(times: pd.Series) -> np.ndarray:
    """The time since the earliest: in seconds for dates, and else in the times' own unit."""
    elapsed = times - times.min()
    if _times.is_clock(times):
        elapsed = elapsed / pd.Timedelta(seconds=1)
    return elapsed.to_numpy("float64")


def _rows_of(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Row -1 is all missing. Flags and large ids then get pandas's types that can be missing, and not floats."""
    taken = table.iloc[np.maximum(rows, 0)].reset_index(drop=True)
    if (rows >= 0).all():
        return taken
    for name, column in taken.items():
        has_large_ids = column.dtype.kind in "iu" and column.abs().max() > _LARGEST_EXACT_FLOAT
        if column.dtype.kind == "b" or has_large_ids:
            taken[name] = column.convert_dtypes()
    return taken[rows >= 0].reindex(taken.index)


def _correlation_within(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    """Of two things that each stretch has, after the stretch's own means are taken out."""
    pairs = [pd.DataFrame({"first": a, "second": b}).dropna() for a, b in zip(first, second, strict=True)]
    centred = pd.concat([pair - pair.mean() for pair in pairs])
    sizes = np.sqrt((centred**2).sum().prod())
    return float((centred["first"] * centred["second"]).sum() / sizes) if sizes else 0.0
