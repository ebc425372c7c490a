"""Reads the numbers that a spreadsheet saves for dates without their format, such as 45292 for 1 January 2024."""

import re

import pandas as pd

_DAY_ZERO = pd.Timestamp("1899-12-30")
# The years from 1950 to 2049. Step numbers may lie there too, so the column's name must speak of dates.
_FIRST = 18_264
_LAST = 54_788
_NAME = re.compile(r"(?i)date|day|week|month")
# With five decimals, the time of day is off by up to half a second.
_SECOND = pd.Timedelta(seconds=1)


def are_serial_dates(numbers: pd.Series) -> bool:
    is_named_so = _NAME.search(str(numbers.name)) is not None
    return is_named_so and bool(numbers.between(_FIRST, _LAST).all())


def from_serial_dates(numbers: pd.Series) -> pd.Series:
    """Returns the dates to the minute, or to the second if some lie between two minutes."""
    dates = _DAY_ZERO + pd.to_timedelta(numbers.astype("float64"), "D")
    minutes = dates.dt.round("min")
    if ((dates - minutes).abs() < _SECOND).all():
        return minutes
    return dates.dt.round("s")
