"""Reads a column of dates onto its own clock: dates, text, Unix times, and digits such as 20240301.

Each rule is here for Arrow and for TensorFlow.
"""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from keras_seq._backend.tensorflow import tf
from keras_seq._core import dates, missing
from keras_seq._core.types import Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import Column
from keras_seq.data.field_encoder._kinds.number import numbers_tensor

HOUR = 3600
DAY = 86_400
#: Numbers that have as many digits as one of these, and start with 19 or 20, are dates in that format.
COMPACT_FORMATS = ("%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")

# Unix times start in 1973. From a thousand times that they are milliseconds, and so on to nanoseconds.
_FIRST_UNIX = 1e8
_UNIX_UNITS = (1, 1e3, 1e6, 1e9)
_MAX_TRACED_COLUMNS = 64
_DIGITS = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "M": 2, "S": 2}
# The calendar repeats itself after 400 years.
_CYCLE_MONTHS = 4800
_CYCLE_DAYS = 146_097
_MONTH_STARTS = np.arange(_CYCLE_MONTHS).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
_MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# As in `strptime`, a year of two digits lies from 1969 to 2068.
_FIRST_SHORT_YEAR = 69
_THREE_PARTS = r"(?s)^([0-9]{1,4}|[a-z]+)[-/. ]+([0-9]{1,2}|[a-z]+)[-/., ]+([0-9]{1,4})(?:[^0-9]+([0-9]{1,2})(.*))?$"
_TO_THREE_PARTS = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +", ""),
    (r"^([0-9]{4})([0-9]{2})([0-9]{2})([^0-9])", r"\1-\2-\3\4"),
    (r"^([0-9]{4})[-/]([0-9]{2})$", r"\1-\2-01"),
)


class Reading(NamedTuple):
    """How a column's dates are written.

    Attributes:
        time_format: Settles the order of day and month, or the meaning of plain digits.
        compact_formats: The formats that numbers may have. Others are Unix times.
    """

    time_format: str | None = None
    compact_formats: tuple[str, ...] = COMPACT_FORMATS

    def digit_ranges(self) -> list[tuple[str, float, float]]:
        """Each format that numbers may have, and the range of the numbers that have it."""
        if self.time_format is not None and re.fullmatch(r"(%[YymdHMS])+", self.time_format):
            own = [(self.time_format, 0.0, 10.0 ** _width(self.time_format))]
            if not self.time_format.startswith("%Y"):
                return own
            formats = (self.time_format, *self.compact_formats)
        else:
            formats = self.compact_formats
        return [(each, 19 * 10.0 ** (_width(each) - 2), 21 * 10.0 ** (_width(each) - 2)) for each in formats]


def _width(time_format: str) -> int:
    return sum(_DIGITS[letter] for letter in time_format[1::2])


def seconds_of(column: Column, reading: Reading) -> np.ndarray:
    """Each value's seconds since 1970 on the clock of its own zone, with NaN for missing."""
    values = column.values
    if cells.is_temporal(values):
        if getattr(values.type, "tz", None):
            values = pc.local_timestamp(values)
        return since_1970(values.to_numpy(zero_copy_only=False))
    numbers = np.where(column.counts > 0, column.numbers, np.nan)
    seconds = unix_seconds(numbers)
    for time_format, least, limit in reading.digit_ranges():
        has_format = (numbers >= least) & (numbers < limit)
        if has_format.any():
            digits = pd.Series(numbers[has_format].astype(np.int64)).astype(str).str.zfill(_width(time_format))
            seconds[has_format] = since_1970(pd.to_datetime(digits, format=time_format, errors="coerce").to_numpy())
    column.refuse(np.isnan(seconds) & ~np.isnan(numbers), lambda value: _no_date(column.name, value))
    is_text = column.is_other & (column.counts > 0)
    if is_text.any():
        seconds[is_text] = _text_seconds(column, is_text, reading.time_format)
    return seconds


def _text_seconds(column: Column, is_text: np.ndarray, time_format: str | None) -> np.ndarray:
    try:
        parsed, _ = dates.parse_local_dates(column.text.filter(is_text).to_pandas(), time_format)
    except dates.DateError as error:
        value = np.flatnonzero(is_text)[error.position]
        cell = column.text[int(value)].as_py()
        message = _no_date(column.name, cell, time_format)
        if isinstance(error, dates.AmbiguousDates):
            message = open_order(column.name, cell, error.formats)
        raise cells.BadCell(message, int((column.rows == value).argmax())) from None
    return since_1970(parsed.to_numpy())


def _no_date(name: str, value: object, time_format: str | None = None) -> str:
    like = "2024-03-01 22:00" if time_format is None else f"{time_format} or like 2024-03-01 22:00"
    return (
        f"Column {name!r} must hold dates, but holds {value!r}. Write them like {like}, or as Unix times; or give the "
        f"column's format or another kind in `kinds`"
    )


def open_order(name: str, cell: object, formats: tuple[str, ...]) -> str:
    first, second = (f"kinds={{{name!r}: ('date', {each!r})}}" for each in formats)
    return (
        f"Column {name!r} holds dates such as {cell!r}, and none of them shows the order of day and month. Pass "
        f"{first} or {second}, or another kind if they are no dates"
    )


def unix_seconds(numbers: np.ndarray) -> np.ndarray:
    """NaN for a number that is no Unix time."""
    seconds = np.full(len(numbers), np.nan)
    for unit in _UNIX_UNITS:
        has_unit = (numbers >= _FIRST_UNIX * unit) & (numbers < 1000 * _FIRST_UNIX * unit)
        seconds[has_unit] = numbers[has_unit] / unit
    return seconds


def since_1970(times: np.ndarray) -> np.ndarray:
    return (times.astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def calendar(seconds: np.ndarray) -> dict[str, np.ndarray]:
    """The hour, weekday, day and month, each counted from 0."""
    days, rest = np.divmod(np.floor(np.nan_to_num(seconds)).astype(np.int64), DAY)
    days = days % _CYCLE_DAYS
    months = np.searchsorted(_MONTH_STARTS, days, side="right") - 1
    return {"hour": rest // HOUR, "weekday": (days + 3) % 7, "day": days - _MONTH_STARTS[months], "month": months % 12}


def calendar_tensor(seconds: Tensor) -> dict[str, Tensor]:
    whole = tf.cast(tf.floor(tf.where(tf.math.is_nan(seconds), tf.zeros_like(seconds), seconds)), tf.int64)
    days = whole // DAY % _CYCLE_DAYS
    months = tf.searchsorted(_MONTH_STARTS, days, side="right", out_type=tf.int64) - 1
    day = days - tf.gather(_MONTH_STARTS, months)
    return {"hour": whole % DAY // HOUR, "weekday": (days + 3) % 7, "day": day, "month": months % 12}


def seconds_tensor(name: str, column: Tensor, reading: Reading) -> Tensor:
    """`seconds_of`, to the hour and up to whole cycles of the calendar. The graph fails at a cell that is no date."""
    return _traced(name, reading)(column)


@functools.lru_cache(_MAX_TRACED_COLUMNS)
def _traced(name: str, reading: Reading) -> Callable[[Tensor], Tensor]:
    """One graph for all the parts of a column's dates."""
    return tf.function(lambda column: _checked_seconds(name, column, reading), autograph=False, reduce_retracing=True)


def _checked_seconds(name: str, column: Tensor, reading: Reading) -> Tensor:
    if column.dtype == tf.string:
        text = tf.strings.lower(tf.strings.strip(column))
        is_missing = tf.reduce_any(text[:, None] == list(missing.WORDS_AMONG_NUMBERS), axis=1)
        is_number = tf.strings.regex_full_match(text, cells.NUMBER)
        numbers = tf.strings.to_number(tf.where(is_number, text, "nan"), tf.float64)
        seconds = tf.where(is_number, _number_seconds(numbers, reading), _written_seconds(text, reading.time_format))
    else:
        numbers = numbers_tensor(name, column)
        is_missing = tf.math.is_nan(numbers)
        seconds = _number_seconds(numbers, reading)
    is_bad = tf.math.is_nan(seconds) & ~is_missing
    problem = f"Column {name!r} must hold dates whose order of day and month is plain. Received:"
    check = tf.debugging.Assert(~tf.reduce_any(is_bad), [problem, tf.boolean_mask(column, is_bad)])
    with tf.control_dependencies([check]):
        return tf.identity(seconds)


def _number_seconds(numbers: Tensor, reading: Reading) -> Tensor:
    seconds = numbers * np.nan
    for unit in _UNIX_UNITS:
        has_unit = (numbers >= _FIRST_UNIX * unit) & (numbers < 1000 * _FIRST_UNIX * unit)
        seconds = tf.where(has_unit, numbers / unit, seconds)
    for time_format, least, limit in reading.digit_ranges():
        has_format = (numbers >= least) & (numbers < limit)
        rest = tf.cast(tf.where(has_format, numbers, tf.zeros_like(numbers)), tf.int64)
        parts = {"m": tf.ones_like(rest), "d": tf.ones_like(rest), "H": tf.zeros_like(rest)}
        for letter in reversed(time_format[1::2]):
            parts[letter] = rest % 10 ** _DIGITS[letter]
            rest = rest // 10 ** _DIGITS[letter]
        year = parts.get("Y", parts.get("y", rest + 1900))
        seconds = tf.where(has_format, _seconds_from(year, parts["m"], parts["d"], parts["H"]), seconds)
    return seconds


def _written_seconds(text: Tensor, time_format: str | None) -> Tensor:
    for pattern, replacement in _TO_THREE_PARTS:
        text = tf.strings.regex_replace(text, pattern, replacement)
    text = tf.where(tf.strings.regex_full_match(text, _THREE_PARTS), text, "0000-0-0")
    words = [tf.strings.regex_replace(text, _THREE_PARTS, rf"\{group}") for group in range(1, 6)]
    first, second, third, hour = map(_part_number, words[:4])
    hour = tf.where(tf.strings.regex_full_match(words[4], ".*[ap]m.*"), hour % 12, hour)
    hour = tf.where(tf.strings.regex_full_match(words[4], ".*pm.*"), hour + 12, hour)
    by_order = {
        dates.DAY_FIRST: _seconds_from(third, second, first, hour),
        dates.MONTH_FIRST: _seconds_from(third, first, second, hour),
        dates.YEAR_FIRST: _seconds_from(first, second, third, hour),
    }
    # Whichever order is tried, a month's name or a year of four digits settles its own cell.
    settling = {
        dates.DAY_FIRST: tf.strings.regex_full_match(words[1], "[a-z]+"),
        dates.YEAR_FIRST: tf.strings.regex_full_match(words[0], "[0-9]{4}"),
        dates.MONTH_FIRST: tf.strings.regex_full_match(words[0], "[a-z]+"),
    }
    readings = []
    for order in dates.open_orders(time_format):
        seconds = by_order[order]
        for settled, is_settled in settling.items():
            seconds = tf.where(is_settled, by_order[settled], seconds)
        readings.append(seconds)
    return _likelier(readings[0], readings[-1])


def _likelier(first: Tensor, second: Tensor) -> Tensor:
    """The reading that fits more cells. If both fit as many, NaN wherever they differ."""
    first_faults = tf.math.count_nonzero(tf.math.is_nan(first))
    second_faults = tf.math.count_nonzero(tf.math.is_nan(second))
    agreed = tf.where(first == second, first, first * np.nan)
    return tf.where(first_faults < second_faults, first, tf.where(second_faults < first_faults, second, agreed))


def _part_number(word: Tensor) -> Tensor:
    """The value of digits or of a month's name, and otherwise 0."""
    digits = tf.where(tf.strings.regex_full_match(word, "[0-9]+"), word, "0")
    is_month = tf.strings.regex_replace(word, "^(...).*", r"\1")[:, None] == _MONTH_NAMES
    month = tf.reduce_sum(tf.cast(is_month, tf.int64) * np.arange(1, 13), axis=1)
    return tf.strings.to_number(digits, tf.int64) + month


def _seconds_from(year: Tensor, month: Tensor, day: Tensor, hour: Tensor) -> Tensor:
    year = tf.where(year < _FIRST_SHORT_YEAR, year + 2000, tf.where(year < 100, year + 1900, year))
    months = (12 * (year - 1970) + month - 1) % _CYCLE_MONTHS
    month_length = tf.gather(np.diff(_MONTH_STARTS, append=_CYCLE_DAYS), months)
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= month_length) & (hour < 24)
    seconds = (tf.gather(_MONTH_STARTS, months) + day - 1) * DAY + hour * HOUR
    return tf.where(is_valid, tf.cast(seconds, tf.float64), np.float64(np.nan))
