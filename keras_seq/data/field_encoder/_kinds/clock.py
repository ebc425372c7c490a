"""Reads a column of dates as local time: from dates, text, Unix times, and digits such as 20240301.

`clock_tensor.py` has the same rules in TensorFlow ops.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from keras_seq._core import dates
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues

HOUR = 3600
DAY = 86_400
#: Numbers that have as many digits as one of these, and start with 19 or 20, are dates in that format.
COMPACT_FORMATS = ("%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")

# Unix times start in 1973. From a thousand times that they are milliseconds, and so on to nanoseconds.
_FIRST_UNIX = 1e8
#: For each unit of Unix time: its number in a second, and the range of the numbers that have it.
UNIX_RANGES = [(unit, _FIRST_UNIX * unit, 1000 * _FIRST_UNIX * unit) for unit in (1, 1e3, 1e6, 1e9)]
#: 1 January 1970 was a Thursday, and Monday is 0.
FIRST_WEEKDAY = 3
#: How many digits each directive of a format has.
DIGITS_BY_LETTER = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "M": 2, "S": 2}
# The calendar repeats itself after 400 years.
CYCLE_MONTHS = 4800
CYCLE_DAYS = 146_097
#: The day on which each month of one cycle starts, counted from 1970.
MONTH_STARTS = np.arange(CYCLE_MONTHS).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


class DateStyle(NamedTuple):
    """How a column's dates are written.

    Attributes:
        time_format: Settles the order of day and month, or the meaning of plain digits.
        compact_formats: The formats that numbers may have. Others are Unix times.
    """

    time_format: str | None = None
    compact_formats: tuple[str, ...] = COMPACT_FORMATS

    def digit_ranges(self) -> list[tuple[str, float, float]]:
        """Each format that numbers may have, and the range of the numbers that have it."""
        formats = self.compact_formats
        if self.time_format is not None and re.fullmatch(r"(%[YymdHMS])+", self.time_format):
            if not self.time_format.startswith("%Y"):
                return [(self.time_format, 0.0, 10.0 ** _num_digits(self.time_format))]
            formats = (self.time_format, *formats)
        ranges = []
        for time_format in formats:
            century = 10.0 ** (_num_digits(time_format) - 2)
            ranges.append((time_format, 19 * century, 21 * century))
        return ranges


def _num_digits(time_format: str) -> int:
    return sum(DIGITS_BY_LETTER[letter] for letter in time_format[1::2])


def seconds_of(column: ColumnValues, style: DateStyle) -> np.ndarray:
    """Each value's seconds since 1970 on the clock of its own zone, with NaN for missing."""
    values = column.values
    if cells.is_temporal(values):
        if getattr(values.type, "tz", None):
            values = pc.local_timestamp(values)
        return since_1970(values.to_numpy(zero_copy_only=False))
    numbers = np.where(column.counts > 0, column.numbers, np.nan)
    seconds = unix_seconds(numbers)
    for time_format, least, limit in style.digit_ranges():
        has_format = (numbers >= least) & (numbers < limit)
        if has_format.any():
            seconds[has_format] = _digit_seconds(numbers[has_format], time_format)
    column.refuse(np.isnan(seconds) & ~np.isnan(numbers), lambda value: _no_date_message(column.name, value))
    is_text = column.is_other & (column.counts > 0)
    if is_text.any():
        seconds[is_text] = _text_seconds(column, is_text, style.time_format)
    return seconds


def _digit_seconds(numbers: np.ndarray, time_format: str) -> np.ndarray:
    """Reads numbers such as 20240301 as dates, with NaN for one that is none."""
    digits = pd.Series(numbers.astype(np.int64)).astype(str)
    digits = digits.str.zfill(_num_digits(time_format))
    parsed = pd.to_datetime(digits, format=time_format, errors="coerce")
    return since_1970(parsed.to_numpy())


def _text_seconds(column: ColumnValues, is_text: np.ndarray, time_format: str | None) -> np.ndarray:
    try:
        parsed, _ = dates.parse_local_dates(column.text.filter(is_text).to_pandas(), time_format)
    except dates.DateError as error:
        value = np.flatnonzero(is_text)[error.position]
        cell = column.text[int(value)].as_py()
        message = _no_date_message(column.name, cell, time_format)
        if isinstance(error, dates.AmbiguousDates):
            message = open_order_message(column.name, cell, error.formats)
        raise cells.BadCell(message, column.first_row_of(value)) from None
    return since_1970(parsed.to_numpy())


def _no_date_message(name: str, value: object, time_format: str | None = None) -> str:
    like = "2024-03-01 22:00"
    if time_format is not None:
        like = f"{time_format} or like {like}"
    return (
        f"Column {name!r} must hold dates, but holds {value!r}. Write them like {like}, or as Unix times; or give the "
        f"column's format or another kind in `kinds`"
    )


def open_order_message(name: str, cell: object, formats: tuple[str, ...]) -> str:
    first, second = (f"kinds={{{name!r}: ('date', {each!r})}}" for each in formats)
    return (
        f"Column {name!r} holds dates such as {cell!r}, and none of them shows the order of day and month. Pass "
        f"{first} or {second}, or another kind if they are no dates"
    )


def unix_seconds(numbers: np.ndarray) -> np.ndarray:
    """Unix times of any unit in seconds, with NaN for a number that is none."""
    seconds = np.full(len(numbers), np.nan)
    for unit, least, limit in UNIX_RANGES:
        has_unit = (numbers >= least) & (numbers < limit)
        seconds[has_unit] = numbers[has_unit] / unit
    return seconds


def since_1970(times: np.ndarray) -> np.ndarray:
    """NumPy dates as float seconds, with NaN for NaT."""
    return (times.astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def calendar(seconds: np.ndarray) -> dict[str, np.ndarray]:
    """The hour, weekday, day and month, each counted from 0."""
    whole_seconds = np.floor(np.nan_to_num(seconds)).astype(np.int64)
    days, seconds_of_day = np.divmod(whole_seconds, DAY)
    days = days % CYCLE_DAYS
    months = np.searchsorted(MONTH_STARTS, days, side="right") - 1
    return {
        "hour": seconds_of_day // HOUR,
        "weekday": (days + FIRST_WEEKDAY) % 7,
        "day": days - MONTH_STARTS[months],
        "month": months % 12,
    }
