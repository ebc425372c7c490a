"""Sorts a long table's rows into series, and finds each row's step."""

import dataclasses
from collections.abc import Hashable

import numpy as np
import pandas as pd

from keras_seq.data.long_tables import _columns as columns
from keras_seq.data.long_tables._columns import BadRow
from keras_seq.data.long_tables._times import read_times
from keras_seq.estimators.forecasts._calendar import TOLERANCE, Calendar
from keras_seq.estimators.forecasts._serial_dates import are_serial_dates, from_serial_dates

# With their gaps, the series may have this many steps for each row, or this many in all.
_MAX_STEPS_FOR_A_ROW = 50
_MAX_STEPS_ANYWAY = 1_000_000
# If so many neighbours are all more than a step apart, the table has another rate.
_ROWS_TO_SEE_A_RATE = 8


@dataclasses.dataclass(frozen=True)
class SortedRows:
    """A table in the order of its series, and within each in the order of time.

    Attributes:
        keys: For each series, a row with its values of the columns in `by`.
        series, times: Each row's number in `keys`, and its time.
        time_format: The format that dates in text had.
    """

    frame: pd.DataFrame
    keys: pd.DataFrame
    series: np.ndarray
    times: pd.Index
    time_format: str | None

    @property
    def follows(self) -> np.ndarray:
        """The numbers of the rows that are not the first of their series."""
        return 1 + np.flatnonzero(np.diff(self.series) == 0)

    def title(self, series: int) -> str:
        """Returns the series' name for a message, such as `store=3`."""
        names = [f"{name}={value!r}" for name, value in self.keys.astype(object).iloc[series].items()]
        return ", ".join(names)

    def steps(self, calendar: Calendar) -> np.ndarray:
        """Returns how many steps each row lies after the one before it, and 0 for the first of a series."""
        follows = self.follows
        exact = calendar.steps_between(self.times[follows - 1], self.times[follows])
        whole = np.round(exact)
        is_off = (np.abs(exact - whole) > TOLERANCE) | (whole < 1)
        if is_off.any():
            raise self._bad_row(
                follows[is_off.argmax()],
                f"which is no whole number of steps of {calendar}. Sum or average the rows to even steps first, as "
                "with `resample`.",
            )
        if len(whole) >= _ROWS_TO_SEE_A_RATE and whole.min() > 1:
            raise self._bad_row(follows[0], f"and no two rows are one step apart, which in training was {calendar}.")
        most_steps = max(_MAX_STEPS_FOR_A_ROW * len(self.series), _MAX_STEPS_ANYWAY)
        if whole.sum() > most_steps:
            raise self._bad_row(follows[whole.argmax()], f"a gap of {whole.max():,.0f} steps. Is one of them mistyped?")
        steps = np.zeros(len(self.series), "int64")
        steps[follows] = whole
        return steps

    def _bad_row(self, row: int, complaint: str) -> BadRow:
        fault = f"{self.times[row]} follows {self.times[row - 1]}, {complaint}"
        return BadRow(self.times.name, self.frame.index[row], fault)


def sorted_rows(
    frame: pd.DataFrame, time: list[Hashable], by: list[Hashable], time_format: str | None, fitted_format: str | None
) -> SortedRows:
    """Sorts a table by series and time, and leaves out a row that was written twice.

    Args:
        time: The columns of the time. With none, the rows are steps in the order in which they come.
        time_format: The format of dates that the user gave.
        fitted_format: The format that the training data had, for dates that could be read two ways.
    """
    series, keys = _series_of(frame, by)
    if time:
        times, time_format = _times(frame, time, time_format, fitted_format)
    else:
        times = pd.Index(pd.Series(series).groupby(series).cumcount(), name="step")
    time_ranks, _ = pd.factorize(times, sort=True)
    order = np.lexsort([time_ranks, series])
    return _without_copies(SortedRows(frame.iloc[order], keys, series[order], times[order], time_format))


def _series_of(frame: pd.DataFrame, by: list[Hashable]) -> tuple[np.ndarray, pd.DataFrame]:
    """Returns the number of each row's series, and a table with each series' values of the columns in `by`."""
    for name in by:
        if frame[name].isna().any():
            columns.refuse(frame[name], frame[name].isna(), "the name of a series")
    spellings = {name: columns.one_spelling(frame[name], "name").to_numpy() for name in by}
    names = pd.DataFrame(spellings, range(len(frame)))
    series = np.zeros(len(frame), "int64")
    if by:
        series = names.groupby(by, sort=False, observed=True).ngroup().to_numpy()
    _, first_rows = np.unique(series, return_index=True)
    return series, names.iloc[first_rows].reset_index(drop=True)


def _times(
    frame: pd.DataFrame, time: list[Hashable], time_format: str | None, fitted_format: str | None
) -> tuple[pd.Index, str | None]:
    """Returns each row's time, and the format that dates in text had."""
    given = frame[time].copy(deep=False)
    for name in time:
        if isinstance(given[name].dtype, pd.PeriodDtype):
            given[name] = given[name].dt.to_timestamp()
    try:
        times, found = read_times(given, time, time_format)
    except BadRow:
        if time_format is not None or fitted_format is None:
            raise
        times, found = read_times(given, time, fitted_format)
    if times.dtype.kind in "iuf" and are_serial_dates(times):
        times = from_serial_dates(times)
    if times.dtype.kind in "iuf":
        dtype = "float64" if times.dtype.kind == "f" else "int64"
        return pd.Index(times.to_numpy(dtype), name=time[0]), found
    if times.dtype.kind == "M":
        return pd.DatetimeIndex(times, name=time[0]), found
    return pd.TimedeltaIndex(times, name=time[0]), found


def _without_copies(rows: SortedRows) -> SortedRows:
    """Drops a row that repeats the one before it. Raises if two rows share a time and differ otherwise."""
    follows = rows.follows
    repeats = follows[rows.times[follows] == rows.times[follows - 1]]
    if not len(repeats):
        return rows
    earlier = _as_text(rows.frame.iloc[repeats - 1])
    later = _as_text(rows.frame.iloc[repeats])
    differs = (earlier != later).any(axis=1)
    if differs.any():
        row = repeats[differs.argmax()]
        raise BadRow(
            rows.times.name,
            rows.frame.index[row],
            f"{rows.times[row]} repeats the time of row {rows.frame.index[row - 1]}. Name the columns that tell series "
            "apart in `by`, or sum the rows of each step. If the clock was put back, give the times a zone.",
        )
    kept = np.delete(np.arange(len(rows.series)), repeats)
    return dataclasses.replace(rows, frame=rows.frame.iloc[kept], series=rows.series[kept], times=rows.times[kept])


def _as_text(frame: pd.DataFrame) -> np.ndarray:
    """Returns the cells in a form in which two missing ones are equal."""
    return frame.astype(str).fillna("").to_numpy()
