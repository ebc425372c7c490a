"""Reads the time of each row, from one column or several."""

import contextlib
import datetime
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np
import pandas as pd

from keras_seq._core import checks
from keras_seq._core.dates import AmbiguousDates, DateError, is_date, parse_dates
from keras_seq.data.long_tables._columns import BadRow, as_floats, is_text, parse_numbers, refuse

#: A length of time: a duration such as "2s" beside dates, and else a number.
Span: TypeAlias = float | str | datetime.timedelta | np.timedelta64 | None

_CLOCK = r"(?i)^(?P<hour>\d{1,2})[:.](?P<minute>\d{2})(?:[:.](?P<second>\d{2}(?:[.,]\d+)?))? ?(?P<half>[ap]m)?$"
# Whole numbers such as 202003, 20200301 and 202003011430 are dates if all of them are valid as such.
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CENTURIES = ("19", "20")
_UNITS = ("year", "month", "day", "hour", "minute", "second")
# The columns that may follow a date, each with its largest value.
_CLOCK_LIMITS = {"hours": 24, "minutes": 60, "seconds": 60}


def read_times(frame: pd.DataFrame, names: list[Hashable], time_format: str | None) -> tuple[pd.Series, str | None]:
    """Each row's time as a number, a date or a duration, and the format of any dates in text."""
    columns = [frame[name] for name in names]
    for column in columns:
        if column.isna().any():
            refuse(column, column.isna(), "a time")
    if len(columns) == 1:
        times, found = _from_one_column(columns[0], time_format)
    else:
        times, found = _from_several_columns(columns, time_format)
    is_unknown = times.isna()
    if times.dtype.kind == "f":
        is_unknown |= np.isinf(as_floats(times))
    if is_unknown.any():
        refuse(columns[0], is_unknown, "a number, or a time like 2020-05-01 08:00:00")
    return times.rename(names[0]), found


def is_clock(times: pd.Series) -> bool:
    """Whether the times are dates or durations, and so have a unit."""
    return times.dtype.kind in "mM"


def looks_like_times(column: pd.Series) -> bool:
    """Whether a column that is not numeric holds dates, durations or times of day."""
    if is_clock(column) or _holds_times_of_day(column):
        return True
    try:
        parse_dates(column)
    except DateError as error:
        return isinstance(error, AmbiguousDates)
    return True


def are_mostly_times(column: pd.Series) -> bool:
    """As `looks_like_times`, but up to half of the cells may be something else. It is slow, so pass a sample."""
    if looks_like_times(column):
        return True
    is_dated = column.astype(str).str.strip().map(is_date)
    is_time = is_dated | _time_of_day(column).notna()
    return bool(is_time.mean() > 0.5)


def are_compact_dates(numbers: pd.Series) -> bool:
    """Whether all the numbers are dates such as 202003 or 20200301."""
    return is_clock(_compact_dates(numbers))


def span_in_ticks(argument: str, span: Span, times: pd.Series) -> float | None:
    """Checks an argument such as `step`, and returns it in seconds for dates, and else in the times' own unit."""
    if span is None:
        return None
    if not is_clock(times):
        return checks.number(argument, span, ends="(]")
    has_unit = isinstance(span, datetime.timedelta | np.timedelta64) or str(span)[-1:].isalpha()
    if has_unit and not isinstance(span, float):
        with contextlib.suppress(ValueError):
            seconds = pd.Timedelta(span) / pd.Timedelta(seconds=1)
            if seconds > 0:
                return seconds
    raise ValueError(f'For dates, `{argument}` must be a positive duration such as "2s". Received: {argument}={span!r}')


def _from_one_column(column: pd.Series, time_format: str | None) -> tuple[pd.Series, str | None]:
    if is_clock(column):
        return column, None
    if time_format is not None:
        return _as_dates(column, time_format)
    # `is_text` takes any categorical column for text, though its categories may be numbers.
    cells = column.astype(object) if column.dtype == "category" else column
    if not is_text(cells):
        numbers, _ = parse_numbers(column)
        return _compact_dates(numbers), None
    clock = _time_of_day(column)
    if clock.notna().all():
        return clock, None
    return _as_dates(column, None)


def _from_several_columns(columns: list[pd.Series], time_format: str | None) -> tuple[pd.Series, str | None]:
    """Takes columns that are called year, month and so on, or a date and then a time of day, or hours and minutes."""
    units = [str(column.name).lower().removesuffix("s") for column in columns]
    are_named_parts = {"year", "month"} <= set(units) <= set(_UNITS)
    if are_named_parts:
        parts = {unit: parse_numbers(column)[0] for unit, column in zip(units, columns, strict=True)}
        return pd.to_datetime(pd.DataFrame({"day": 1, **parts}), errors="coerce"), None

    format_covers_all = time_format is not None and ("%H" in time_format or "%I" in time_format)
    if format_covers_all:
        first, *others = [column.astype(str) for column in columns]
        return _as_dates(first.str.cat(others, sep=" "), time_format)

    time_comes_first = _holds_times_of_day(columns[0]) and not _holds_times_of_day(columns[1])
    if time_comes_first:
        columns = [columns[1], columns[0], *columns[2:]]
    date_column, *clock_columns = columns
    dates, found = _from_one_column(date_column, time_format)
    if dates.dtype.kind != "M" or len(clock_columns) > len(_CLOCK_LIMITS):
        raise ValueError(
            "Several columns of `time` must be a date and then a time of day, or a date and then hours, minutes and "
            f"seconds, or be called year, month, day and so on. Received: time={[each.name for each in columns]}"
        )
    return _add_time_of_day(dates, clock_columns), found


def _add_time_of_day(dates: pd.Series, columns: list[pd.Series]) -> pd.Series:
    """Adds one column of text such as 18:30, or columns of hours, minutes and seconds."""
    if len(columns) == 1 and is_text(columns[0]):
        clock = _time_of_day(columns[0])
        if clock.isna().any():
            refuse(columns[0], clock.isna(), "a time of day like 18:30 or 18:30:00")
        return dates + clock
    for column, (unit, limit) in zip(columns, _CLOCK_LIMITS.items(), strict=False):
        numbers, _ = parse_numbers(column)
        is_valid = numbers.between(0, limit)
        if not is_valid.all():
            refuse(column, ~is_valid, f"{unit} from 0 to {limit} (for another spelling, pass `time_format`)")
        dates = dates + pd.to_timedelta(as_floats(numbers), unit)
    return dates


def _as_dates(column: pd.Series, time_format: str | None) -> tuple[pd.Series, str]:
    try:
        return parse_dates(column, time_format)
    except DateError as error:
        raise BadRow(column.name, column.index[error.position], str(error)) from None


def _compact_dates(numbers: pd.Series) -> pd.Series:
    """Numbers like 202003011430 as dates, and any others as they are."""
    values = as_floats(numbers)
    if not np.isfinite(values).all() or (values % 1).any():
        return numbers
    first = str(int(values.min()))
    last = str(int(values.max()))
    could_be_dates = len(first) == len(last) and first.startswith(_CENTURIES) and last.startswith(_CENTURIES)
    if not could_be_dates or len(first) not in _COMPACT_FORMATS:
        return numbers
    digits = numbers.astype("int64").astype(str)
    dates = pd.to_datetime(digits, format=_COMPACT_FORMATS[len(first)], errors="coerce")
    if dates.isna().any():
        return numbers
    return dates


def _holds_times_of_day(column: pd.Series) -> bool:
    return bool(_time_of_day(column).notna().all())


def _time_of_day(column: pd.Series) -> pd.Series:
    """The time since midnight, or NaT for a cell that is no time of day."""
    if column.dtype.kind == "m":
        return column
    codes, values = pd.factorize(column)
    parts = pd.Series(values).astype(str).str.strip().str.extract(_CLOCK)
    half = _text_or(parts["half"], "").str.lower()
    hours = parts["hour"].astype(float)
    hours = hours.where(half == "", hours % 12 + 12 * (half == "pm"))
    minutes = parts["minute"].astype(float)
    seconds = _text_or(parts["second"], "0").str.replace(",", ".").astype(float)
    total = 3600 * hours + 60 * minutes + seconds
    # Given NaN, pandas 2.2's `to_timedelta` can warn of an overflow.
    durations = pd.to_timedelta(total.fillna(0), "s").where(total.notna())
    return pd.Series(durations.to_numpy()[codes], column.index)


def _text_or(part: pd.Series, default: str) -> pd.Series:
    """An optional group of a pattern as text, with `default` where it did not match."""
    return part.astype(object).fillna(default).astype(str)
