"""The rules of `clock.py` in TensorFlow ops, for the encoder's layer."""

import functools
from collections.abc import Callable

import numpy as np

from keras_seq._backend.tensorflow import tf
from keras_seq._core import dates, missing
from keras_seq._core.types import Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._kinds import clock
from keras_seq.data.field_encoder._kinds.clock import CYCLE_DAYS, CYCLE_MONTHS, DAY, HOUR, MONTH_STARTS, DateStyle
from keras_seq.data.field_encoder._kinds.number import numbers_tensor

_MAX_TRACED_COLUMNS = 64
_MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# As in `strptime`, a year of two digits lies from 1969 to 2068.
_FIRST_SHORT_YEAR = 69
# The groups are the three parts of a date, the hour, and the rest.
_THREE_PARTS = r"(?s)^([0-9]{1,4}|[a-z]+)[-/. ]+([0-9]{1,2}|[a-z]+)[-/., ]+([0-9]{1,4})(?:[^0-9]+([0-9]{1,2})(.*))?$"
# These drop a weekday, put hyphens into 20240301, and give 2024-03 a day.
_TO_THREE_PARTS = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +", ""),
    (r"^([0-9]{4})([0-9]{2})([0-9]{2})([^0-9])", r"\1-\2-\3\4"),
    (r"^([0-9]{4})[-/]([0-9]{2})$", r"\1-\2-01"),
)


def calendar_tensor(seconds: Tensor) -> dict[str, Tensor]:
    """`clock.calendar` in TensorFlow ops."""
    seconds = tf.where(tf.math.is_nan(seconds), tf.zeros_like(seconds), seconds)
    whole_seconds = tf.cast(tf.floor(seconds), tf.int64)
    days = whole_seconds // DAY % CYCLE_DAYS
    months = tf.searchsorted(MONTH_STARTS, days, side="right", out_type=tf.int64) - 1
    return {
        "hour": whole_seconds % DAY // HOUR,
        "weekday": (days + clock.FIRST_WEEKDAY) % 7,
        "day": days - tf.gather(MONTH_STARTS, months),
        "month": months % 12,
    }


def seconds_tensor(name: str, column: Tensor, style: DateStyle) -> Tensor:
    """`clock.seconds_of` in TensorFlow ops. The graph fails at a cell that is no date.

    The result is right only to the hour, and up to whole cycles of 400 years. That is all that `calendar_tensor` needs.
    """
    return _traced(name, style)(column)


@functools.lru_cache(_MAX_TRACED_COLUMNS)
def _traced(name: str, style: DateStyle) -> Callable[[Tensor], Tensor]:
    """One graph for all the parts of a column's dates."""
    return tf.function(lambda column: _checked_seconds(name, column, style), autograph=False, reduce_retracing=True)


def _checked_seconds(name: str, column: Tensor, style: DateStyle) -> Tensor:
    if column.dtype == tf.string:
        text = tf.strings.lower(tf.strings.strip(column))
        is_missing = tf.reduce_any(text[:, None] == list(missing.WORDS_AMONG_NUMBERS), axis=1)
        is_number = tf.strings.regex_full_match(text, cells.NUMBER)
        numbers = tf.strings.to_number(tf.where(is_number, text, "nan"), tf.float64)
        seconds = tf.where(is_number, _number_seconds(numbers, style), _written_seconds(text, style.time_format))
    else:
        numbers = numbers_tensor(name, column)
        is_missing = tf.math.is_nan(numbers)
        seconds = _number_seconds(numbers, style)
    is_bad = tf.math.is_nan(seconds) & ~is_missing
    problem = f"Column {name!r} must hold dates whose order of day and month is plain. Received:"
    check = tf.debugging.Assert(~tf.reduce_any(is_bad), [problem, tf.boolean_mask(column, is_bad)])
    with tf.control_dependencies([check]):
        return tf.identity(seconds)


def _number_seconds(numbers: Tensor, style: DateStyle) -> Tensor:
    """Reads Unix times and digits such as 20240301, with NaN for any other number."""
    seconds = numbers * np.nan
    for unit, least, limit in clock.UNIX_RANGES:
        has_unit = (numbers >= least) & (numbers < limit)
        seconds = tf.where(has_unit, numbers / unit, seconds)
    for time_format, least, limit in style.digit_ranges():
        has_format = (numbers >= least) & (numbers < limit)
        digits = tf.cast(tf.where(has_format, numbers, tf.zeros_like(numbers)), tf.int64)
        seconds = tf.where(has_format, _digit_seconds(digits, time_format), seconds)
    return seconds


def _digit_seconds(digits: Tensor, time_format: str) -> Tensor:
    """Takes the parts of the format off the number one by one, from its end."""
    parts = {"m": tf.ones_like(digits), "d": tf.ones_like(digits), "H": tf.zeros_like(digits)}
    for letter in reversed(time_format[1::2]):
        size = 10 ** clock.DIGITS_BY_LETTER[letter]
        parts[letter] = digits % size
        digits = digits // size
    default_year = digits + 1900  # As in `strptime`.
    year = parts.get("Y", parts.get("y", default_year))
    return _seconds_from(year, parts["m"], parts["d"], parts["H"])


def _written_seconds(text: Tensor, time_format: str | None) -> Tensor:
    """Reads dates from lower-case text, with NaN for a cell that is none."""
    for pattern, replacement in _TO_THREE_PARTS:
        text = tf.strings.regex_replace(text, pattern, replacement)
    text = tf.where(tf.strings.regex_full_match(text, _THREE_PARTS), text, "0000-0-0")
    words = [tf.strings.regex_replace(text, _THREE_PARTS, rf"\{group}") for group in range(1, 6)]
    first, second, third, hour = map(_part_number, words[:4])
    after_hour = words[4]
    hour = tf.where(tf.strings.regex_full_match(after_hour, ".*[ap]m.*"), hour % 12, hour)
    hour = tf.where(tf.strings.regex_full_match(after_hour, ".*pm.*"), hour + 12, hour)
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
    better = tf.where(first_faults < second_faults, first, second)
    return tf.where(first_faults == second_faults, agreed, better)


def _part_number(word: Tensor) -> Tensor:
    """The value of digits or of a month's name, and otherwise 0."""
    digits = tf.where(tf.strings.regex_full_match(word, "[0-9]+"), word, "0")
    is_month = tf.strings.regex_replace(word, "^(...).*", r"\1")[:, None] == _MONTH_NAMES
    month = tf.reduce_sum(tf.cast(is_month, tf.int64) * np.arange(1, 13), axis=1)
    return tf.strings.to_number(digits, tf.int64) + month


def _seconds_from(year: Tensor, month: Tensor, day: Tensor, hour: Tensor) -> Tensor:
    """The seconds of a date and an hour within the cycle that starts in 1970, with NaN if there is no such date."""
    year = tf.where(year < _FIRST_SHORT_YEAR, year + 2000, year)
    year = tf.where(year < 100, year + 1900, year)
    months = (12 * (year - 1970) + month - 1) % CYCLE_MONTHS
    month_length = tf.gather(np.diff(MONTH_STARTS, append=CYCLE_DAYS), months)
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= month_length) & (hour < 24)
    seconds = (tf.gather(MONTH_STARTS, months) + day - 1) * DAY + hour * HOUR
    return tf.where(is_valid, tf.cast(seconds, tf.float64), np.float64(np.nan))
