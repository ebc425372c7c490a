"""Finds the column that orders a table's rows, where `time` names none."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from keras_seq._core.dataframes import is_saved_index
from keras_seq.data.long_tables import _columns as columns
from keras_seq.data.long_tables._times import are_compact_dates, are_mostly_times
from keras_seq.estimators.forecasts._calendar import TOLERANCE
from keras_seq.estimators.forecasts._covariates import DATE_SAMPLE_ROWS
from keras_seq.estimators.forecasts._rows import SortedRows
from keras_seq.estimators.forecasts._serial_dates import are_serial_dates

# Numbers count steps if this share of the distances between them are alike. Quarters such as 202403 have 0.75, and
# random numbers about 0.2.
_MIN_EVEN_SHARE = 0.7
_MIN_DISTANCES = 8


def column_of_dates(frame: pd.DataFrame, taken: list[Hashable]) -> list[Hashable]:
    """Returns the name of the table's one column or index of dates in a list, which is empty if there is none.

    A column with a stray cell, such as "Total", counts. Reading it then names that cell.
    """
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        return [frame.index.name]
    return _at_most_one([name for name in frame if name not in taken and _holds_times(frame[name])])


def column_of_dates_in_numbers(rows: SortedRows, names: list[Hashable]) -> list[Hashable]:
    """As `column_of_dates`, for numbers such as 20240313 or a spreadsheet's 45364, among the columns `names`."""
    found = []
    for name, numbers in _step_counters(rows, names).items():
        present = numbers.dropna()
        if are_compact_dates(present) or are_serial_dates(present):
            found.append(name)
    return _at_most_one(found)


def check_order(rows: SortedRows, names: list[Hashable]) -> None:
    """Raises if one of the columns `names` counts steps, and the rows do not follow it one step apart.

    It may be a year in a table with the newest row first, or a countdown. Only the user knows which.
    """
    follows = rows.follows
    for name, numbers in _step_counters(rows, names).items():
        values = columns.as_floats(numbers)
        step = np.median(_sorted_distances(values, rows))
        is_next_step = _are_near(values[follows] - values[follows - 1], step)
        if is_next_step.all():
            continue
        row = follows[is_next_step.argmin()]
        raise columns.BadRow(
            name,
            numbers.index[row],
            f"{values[row]:.12g} follows {values[row - 1]:.12g}, in a column that seems to count steps of {step:g}. "
            "Name the column that orders the rows in `time`, or leave this one out.",
        )


def _at_most_one(found: list[Hashable]) -> list[Hashable]:
    if len(found) > 1:
        raise ValueError(f"The columns {found} all hold times. Name the one that orders the rows, or all, in `time`.")
    return found


def _holds_times(column: pd.Series) -> bool:
    sample = column.dropna().iloc[:DATE_SAMPLE_ROWS]
    return len(sample) > 0 and columns.is_text(sample) and are_mostly_times(sample)


def _step_counters(rows: SortedRows, names: list[Hashable]) -> dict[Hashable, pd.Series]:
    """Returns, by name, the columns whose numbers never repeat in a series and are mostly evenly spaced."""
    counters = {}
    for name in names:
        if columns.is_text(rows.frame[name]):
            continue
        numbers, _ = columns.parse_numbers(rows.frame[name])
        values = columns.as_floats(numbers)
        distances = _sorted_distances(values, rows)
        if len(distances) < _MIN_DISTANCES or not distances.all() or is_saved_index(name, values):
            continue
        if _are_near(distances, np.median(distances)).mean() >= _MIN_EVEN_SHARE:
            counters[name] = numbers
    return counters


def _sorted_distances(values: np.ndarray, rows: SortedRows) -> np.ndarray:
    """Returns the distance from each finite value to the next larger one of its series."""
    is_finite = np.isfinite(values)
    values = values[is_finite]
    series = rows.series[is_finite]
    order = np.lexsort([values, series])
    is_same_series = np.diff(series[order]) == 0
    return np.diff(values[order])[is_same_series]


def _are_near(distances: np.ndarray, step: float) -> np.ndarray:
    return np.abs(distances - step) <= TOLERANCE * step
