"""Dates: their hour, weekday, day and month, each as a category."""

import dataclasses
import datetime
import re

import numpy as np
import pandas as pd

from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks, dates
from keras_seq._core.fields import FIRST, MISSING
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._kinds import clock, clock_tensor
from keras_seq.data.field_encoder._kinds.base import ColumnSettings, Kind, LookupTables, Tally, TensorSpec, register
from keras_seq.data.field_encoder._kinds.clock import DateStyle

_PART_SIZES = {"hour": 24, "weekday": 7, "day": 31, "month": 12}
# How many days the data must span for a part to be a field. In a few months, a day of the month is little more than the
# name of a few single days, and a model learns what happened on those.
_MIN_DAYS = {"hour": 0, "weekday": 0, "day": 365, "month": 365}

_SAMPLE_VALUES = 50
_MIN_DATE_SHARE = 0.9
# Version numbers such as 1.2.10, and lists such as "1 2 10", would pass for dates.
_NO_DATE = re.compile(r"([0-9]\.[0-9]{1,2}|[0-9]{2}\.[0-9])\.[0-9]{2}|[0-9]+ [0-9]+ [0-9]+.*|[0-9]{4}[-/][0-9]{2}")
_TIME_NAME = re.compile(r"(?i)time|date|stamp|epoch|unix|created|updated|when|(^|[^a-z])(t|ts|dt|at|on|day|hour)$")
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|code|key|sku|no|number|phone)|(user|item|ad)id)$|[a-z]I[dD]$")
# Numbers are taken for times only from 1990 to 2040.
_EARLIEST_LIKELY_SECONDS = 6.3e8
_LATEST_LIKELY_SECONDS = 2.21e9
# Unless its name says so, a column of numbers is taken for times only if it has so many distinct values.
_MIN_UNNAMED_VALUES = 10
# From here on, distinct numbers are far more often ids than times.
_LONG_ID = 1e15
# The format of 2024030122, and the range of such numbers in the years 1900 to 2099.
_HOURLY_DIGITS = "%Y%m%d%H"
_LEAST_HOURLY = 1.9e9
_HOURLY_LIMIT = 2.1e9
_DAY_AND_MONTH = re.compile(r"%[dm]([-/. ]+)%[dm]")
# Dates on which a format is tried before an export.
_EXPORT_TRIALS = pd.to_datetime(["2023-11-05 17:04:09", "2024-02-29 00:30:00"], utc=True)


@register
class Date(Kind):
    """Gives the hour, the weekday from Monday, the day of the month or the month, on the date's own clock.

    Args:
        part: Which of them.
        unix: Whether it was fitted on numbers.
        time_format: The format that it was fitted on, if that settles something.
    """

    word = "date"
    tag = "date_part"
    rank = 10
    takes_option = True

    def __init__(self, name: str, part: str, unix: bool, time_format: str | None = None) -> None:
        super().__init__(name)
        self.part = checks.choice("part", part, _PART_SIZES)
        self.unix = bool(unix)
        self.style = DateStyle(time_format)
        self.size = FIRST + _PART_SIZES[part]

    @classmethod
    def guess(cls, column: ColumnValues) -> bool:
        if cells.is_temporal(column.values):
            return True
        if column.holds_lists:
            return False
        present = np.flatnonzero(~column.is_missing)
        places = present[:: max(1, len(present) // _SAMPLE_VALUES)]
        sample = ColumnValues(column.name, column.values.take(places), np.arange(len(places)))
        if not sample.is_other.any():
            return _are_times(column)
        are_dates = [dates.is_date(cell) and not _NO_DATE.fullmatch(cell) for cell in sample.text.to_pylist()]
        is_present = sample.is_other | ~np.isnan(sample.numbers)
        return bool(np.sum(are_dates & sample.is_other) >= _MIN_DATE_SHARE * is_present.sum())

    @classmethod
    def new_tally(cls, column: ColumnValues, settings: ColumnSettings) -> Tally:
        return _DateTally(column.name, settings.option)

    def encode(self, column: ColumnValues) -> np.ndarray:
        seconds = column.once(clock.seconds_of, self.style)
        return np.where(np.isnan(seconds), MISSING, FIRST + clock.calendar(seconds)[self.part])

    def encode_cell(self, cell: object) -> int | None:
        if not isinstance(cell, datetime.datetime) or cell is pd.NaT:
            return None
        parts = {"hour": cell.hour, "weekday": cell.weekday(), "day": cell.day - 1, "month": cell.month - 1}
        return FIRST + parts[self.part]

    def input_spec(self) -> TensorSpec:
        return tf.TensorSpec((None,), tf.float64 if self.unix else tf.string)

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        seconds = clock_tensor.seconds_tensor(self.column, column, self.style)
        ids = FIRST + tf.cast(clock_tensor.calendar_tensor(seconds)[self.part], tf.int32)
        return tf.where(tf.math.is_nan(seconds), MISSING, ids)

    def check_export(self) -> None:
        """A format that the user gave may be one that the graph cannot read."""
        time_format = self.style.time_format
        if time_format is None or "%" not in time_format:
            return
        text = _EXPORT_TRIALS.strftime(time_format).tolist()
        expected = self.encode(ColumnValues.read(self.column, pd.Series(text)))
        try:
            with tf.init_scope():
                agrees = self.encode_tensor(tf.constant(text), {}).numpy().tolist() == expected.tolist()
        except tf.errors.InvalidArgumentError:
            agrees = False
        if not agrees:
            raise ValueError(
                f"Column {self.column!r} has dates in the format {time_format!r}, which TensorFlow cannot read. "
                "Convert them with `pd.to_datetime`, and fit again."
            )

    def get_config(self) -> Config:
        return {"part": self.part, "unix": self.unix, "time_format": self.style.time_format}

    def digested(self) -> bytes:
        return self.part.encode()

    def summary(self) -> str:
        return f"date ({self.part})"


def parts_for(days: float, has_hours: bool, min_days: dict[str, int] = _MIN_DAYS) -> list[str]:
    """The parts that are worth a field in data that spans so many days."""
    parts = [part for part, least in min_days.items() if days >= least]
    if not has_hours:
        parts.remove("hour")
    return parts


def _are_times(column: ColumnValues) -> bool:
    """Whether a column of numbers holds Unix times, or dates written as plain digits."""
    is_present = ~np.isnan(column.numbers) & (column.counts > 0)
    if column.is_other.any() or not is_present.any() or _ID_NAME.search(column.name):
        return False
    try:
        seconds = clock.seconds_of(column, DateStyle(_digit_format(column)))[is_present]
    except cells.BadCell:
        return False
    if seconds.min() < _EARLIEST_LIKELY_SECONDS or seconds.max() >= _LATEST_LIKELY_SECONDS:
        return False
    if _TIME_NAME.search(column.name):
        return True
    # A measurement that varies a little around a large level would lose all that it says.
    if np.ptp(seconds) < clock.DAY or len(seconds) < _MIN_UNNAMED_VALUES:
        return False
    # Ids that happen to lie in this range recur or are long, and are not whole minutes.
    are_whole_minutes = not (seconds % 60).any()
    are_mostly_distinct = len(seconds) > column.counts[is_present].sum() / 2
    are_short = column.numbers[is_present].max() < _LONG_ID
    return bool(are_whole_minutes or (are_mostly_distinct and are_short))


def _digit_format(column: ColumnValues) -> str | None:
    """The format of a column that holds only hours such as 2024030122. Other ten digits are Unix seconds: None."""
    numbers = column.numbers[~np.isnan(column.numbers)]
    if not len(numbers) or numbers.min() < _LEAST_HOURLY or numbers.max() >= _HOURLY_LIMIT:
        return None
    digits = pd.Series(numbers.astype(np.int64)).astype(str)
    are_hours = pd.to_datetime(digits, format=_HOURLY_DIGITS, errors="coerce").notna().all()
    return _HOURLY_DIGITS if are_hours else None


def _possible_formats(column: ColumnValues) -> list[str | None]:
    """The formats that a first batch leaves open. None stands for one that settles nothing."""
    if cells.is_temporal(column.values):
        return [None]
    if not column.is_other.any():
        return [_digit_format(column)]
    try:
        _, found = dates.parse_local_dates(column.text.filter(column.is_other).to_pandas())
    except dates.AmbiguousDates as error:
        return list(error.formats)
    except dates.DateError:
        return [None]
    if len(dates.open_orders(found)) > 1:
        return [None]
    if "%y" in found[:2]:
        return [found]
    return [_DAY_AND_MONTH.sub(order, found, count=1) for order in (r"%d\1%m", r"%m\1%d")]


@dataclasses.dataclass
class _DateRange:
    """The first and the last date of a column, in seconds, if it is read in one format."""

    first: float = np.inf
    last: float = -np.inf
    has_hours: bool = False

    def add(self, seconds: np.ndarray) -> None:
        self.first = seconds.min(initial=self.first)
        self.last = seconds.max(initial=self.last)
        self.has_hours |= bool((seconds % clock.DAY).any())

    @property
    def days(self) -> float:
        return max(0, self.last - self.first) / clock.DAY


class _DateTally(Tally):
    """Tracks the range of the dates in each format that still fits. A log may take twelve days to show its order."""

    def __init__(self, name: str, time_format: str | None) -> None:
        self._name = name
        self._ranges: dict[str | None, _DateRange] = {}
        if time_format is not None:
            self._ranges[time_format] = _DateRange()
        self._unix = False
        self._ambiguous_cell: str | None = None

    def check(self, column: ColumnValues) -> None:
        self._readings(column)

    def add(self, column: ColumnValues) -> None:
        readings = self._readings(column)
        self._ranges = {time_format: self._ranges.get(time_format, _DateRange()) for time_format in readings}
        any_reading = next(iter(readings.values()))
        is_present = ~np.isnan(any_reading) & (column.counts > 0)
        for time_format, seconds in readings.items():
            self._ranges[time_format].add(seconds[is_present])
        if is_present.any() and not cells.is_temporal(column.values):
            self._unix |= not column.is_other.any()
        if len(readings) > 1 and self._ambiguous_cell is None:
            differs = np.not_equal(*readings.values()) & is_present
            if differs.any():
                self._ambiguous_cell = column.text[int(differs.argmax())].as_py()

    def _readings(self, column: ColumnValues) -> dict[str | None, np.ndarray]:
        """The seconds in each format that fits. If none does, it raises the fault that comes latest."""
        readings = {}
        faults = []
        for time_format in list(self._ranges) or column.once(_possible_formats):
            try:
                readings[time_format] = column.once(clock.seconds_of, DateStyle(time_format))
            except cells.BadCell as fault:
                faults.append(fault)
        if not readings:
            raise max(faults, key=lambda fault: fault.row)
        return readings

    def fields(self) -> list[Kind]:
        time_format, date_range = next(iter(self._ranges.items()), (None, _DateRange()))
        if len(self._ranges) > 1:
            if self._ambiguous_cell is not None:
                formats = tuple(map(str, self._ranges))
                raise ValueError(f"{clock.open_order_message(self._name, self._ambiguous_cell, formats)}.")
            time_format = None
        parts = parts_for(date_range.days, date_range.has_hours)
        return [Date(self._name, part, self._unix, time_format).as_part(part) for part in parts]


def instants_of(column: ColumnValues, fields: list[Kind], time_format: str | None) -> np.ndarray:
    """Numbers that order the rows in time. Without `time_format`, any of `fields` that reads the column gives it."""
    for field in fields:
        if isinstance(field, Date) and cells.folded(field.column) == cells.folded(column.name):
            time_format = time_format or field.style.time_format
    instants = _value_instants(column, time_format)
    column.refuse(np.isnan(instants), lambda _: f"Each row needs its time, but {column.name!r} is missing")
    return instants[column.rows]


def _value_instants(column: ColumnValues, time_format: str | None) -> np.ndarray:
    """A number for each value that orders it in time. Unlike a field, it goes by UTC where there are zones."""
    if cells.is_temporal(column.values):
        return clock.since_1970(column.values.to_numpy(zero_copy_only=False))
    if not column.is_other.any():
        if time_format is None:
            return column.numbers
        return clock.seconds_of(column, DateStyle(time_format))
    try:
        parsed, _ = dates.parse_dates(column.text.to_pandas(), time_format)
    except dates.DateError as error:
        message = f"Column {column.name!r} is `time`. {str(error).removesuffix('.')}"
        raise cells.BadCell(message, column.first_row_of(error.position)) from None
    if parsed.dt.tz is not None:
        parsed = parsed.dt.tz_convert(None)
    return clock.since_1970(parsed.to_numpy())
