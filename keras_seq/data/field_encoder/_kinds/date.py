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
from keras_seq.data.field_encoder._column import Column
from keras_seq.data.field_encoder._kinds import clock
from keras_seq.data.field_encoder._kinds.base import ColumnSettings, Kind, LookupTables, Tally, TensorSpec, register
from keras_seq.data.field_encoder._kinds.clock import Reading

_PART_SIZES = {"hour": 24, "weekday": 7, "day": 31, "month": 12}
# How many days the data must span for a part to be a field. In a few months, a day of the month is little more than the
# name of a few single days, and a model learns what happened on those.
_MIN_DAYS = {"hour": 0, "weekday": 0, "day": 365, "month": 365}

_SAMPLE = 50
_MOSTLY = 0.9
# Version numbers such as 1.2.10, and lists such as "1 2 10", would pass for dates.
_NO_DATE = re.compile(r"([0-9]\.[0-9]{1,2}|[0-9]{2}\.[0-9])\.[0-9]{2}|[0-9]+ [0-9]+ [0-9]+.*|[0-9]{4}[-/][0-9]{2}")
_TIME_NAME = re.compile(r"(?i)time|date|stamp|epoch|unix|created|updated|when|(^|[^a-z])(t|ts|dt|at|on|day|hour)$")
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|code|key|sku|no|number|phone)|(user|item|ad)id)$|[a-z]I[dD]$")
# Numbers are taken for times only from 1990 to 2040.
_LIKELY_SECONDS = (6.3e8, 2.21e9)
_MIN_UNNAMED_VALUES = 10
_HOURLY_DIGITS = "%Y%m%d%H"
_ORDER = re.compile(r"%[dm]([-/. ]+)%[dm]")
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
        self.reading = Reading(time_format)
        self.size = FIRST + _PART_SIZES[part]

    @classmethod
    def guess(cls, column: Column) -> bool:
        if cells.is_temporal(column.values):
            return True
        if column.holds_lists:
            return False
        present = np.flatnonzero(~column.is_missing)
        places = present[:: max(1, len(present) // _SAMPLE)]
        sample = Column(column.name, column.values.take(places), np.arange(len(places)))
        if not sample.is_other.any():
            return _are_times(column)
        are_dates = [dates.is_date(cell) and not _NO_DATE.fullmatch(cell) for cell in sample.text.to_pylist()]
        is_present = sample.is_other | ~np.isnan(sample.numbers)
        return bool(np.sum(are_dates & sample.is_other) >= _MOSTLY * is_present.sum())

    @classmethod
    def new_tally(cls, column: Column, settings: ColumnSettings) -> Tally:
        return _DateTally(column.name, settings.option)

    def encode(self, column: Column) -> np.ndarray:
        seconds = column.once(clock.seconds_of, self.reading)
        return np.where(np.isnan(seconds), MISSING, FIRST + clock.calendar(seconds)[self.part])

    def encode_cell(self, cell: object) -> int | None:
        if not isinstance(cell, datetime.datetime) or cell is pd.NaT:
            return None
        parts = {"hour": cell.hour, "weekday": cell.weekday(), "day": cell.day - 1, "month": cell.month - 1}
        return FIRST + parts[self.part]

    def input_spec(self) -> TensorSpec:
        return tf.TensorSpec((None,), tf.float64 if self.unix else tf.string)

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        seconds = clock.seconds_tensor(self.column, column, self.reading)
        ids = FIRST + tf.cast(clock.calendar_tensor(seconds)[self.part], tf.int32)
        return tf.where(tf.math.is_nan(seconds), MISSING, ids)

    def check_export(self) -> None:
        """A format that the user gave may be one that the graph cannot read."""
        time_format = self.reading.time_format
        if time_format is None or "%" not in time_format:
            return
        text = _EXPORT_TRIALS.strftime(time_format).tolist()
        expected = self.encode(Column.read(self.column, pd.Series(text)))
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
        return {"part": self.part, "unix": self.unix, "time_format": self.reading.time_format}

    def digested(self) -> bytes:
        return self.part.encode()

    def summary(self) -> str:
        return f"date ({self.part})"


def parts_for(days: float, has_hours: bool, min_days: dict[str, int] = _MIN_DAYS) -> list[str]:
    """The parts that are worth a field in data that spans so many days."""
    parts = [part for part, least in min_days.items() if days >= least]
    return parts if has_hours else parts[1:]


def _are_times(column: Column) -> bool:
    """Whether a column of numbers holds Unix times, or dates written as plain digits."""
    is_present = ~np.isnan(column.numbers) & (column.counts > 0)
    if column.is_other.any() or not is_present.any() or _ID_NAME.search(column.name):
        return False
    try:
        seconds = clock.seconds_of(column, Reading(_digit_format(column)))[is_present]
    except cells.BadCell:
        return False
    are_likely = seconds.min() >= _LIKELY_SECONDS[0] and seconds.max() < _LIKELY_SECONDS[1]
    if not are_likely or _TIME_NAME.search(column.name):
        return bool(are_likely)
    # A measurement that varies a little around a large level would lose all that it says.
    if np.ptp(seconds) < clock.DAY:
        return False
    # Ids that happen to lie in this range recur, and are not whole minutes. Long ones are far more common than times.
    are_mostly_distinct = len(seconds) > column.counts[is_present].sum() / 2 and column.numbers[is_present].max() < 1e15
    return len(seconds) >= _MIN_UNNAMED_VALUES and bool(are_mostly_distinct or not (seconds % 60).any())


def _digit_format(column: Column) -> str | None:
    """Ten digits are Unix seconds, unless all of them are hours such as 2024030122."""
    numbers = column.numbers[~np.isnan(column.numbers)]
    if not len(numbers) or numbers.min() < 1.9e9 or numbers.max() >= 2.1e9:
        return None
    digits = pd.Series(numbers.astype(np.int64)).astype(str)
    are_hours = pd.to_datetime(digits, format=_HOURLY_DIGITS, errors="coerce").notna().all()
    return _HOURLY_DIGITS if are_hours else None


def _possible_formats(column: Column) -> list[str | None]:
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
    return [_ORDER.sub(order, found, count=1) for order in (r"%d\1%m", r"%m\1%d")]


@dataclasses.dataclass
class _Span:
    """What the dates come to in one format."""

    first: float = np.inf
    last: float = -np.inf
    has_hours: bool = False


class _DateTally(Tally):
    """Follows every format that has fitted so far, since a log may take twelve days to show its order."""

    def __init__(self, name: str, time_format: str | None) -> None:
        self._name = name
        self._spans: dict[str | None, _Span] = {}
        if time_format is not None:
            self._spans[time_format] = _Span()
        self._unix = False
        self._ambiguous_cell: str | None = None

    def check(self, column: Column) -> None:
        self._readings(column)

    def add(self, column: Column) -> None:
        readings = self._readings(column)
        self._spans = {time_format: self._spans.get(time_format, _Span()) for time_format in readings}
        is_present = ~np.isnan(next(iter(readings.values()))) & (column.counts > 0)
        for time_format, seconds in readings.items():
            span = self._spans[time_format]
            span.first = seconds[is_present].min(initial=span.first)
            span.last = seconds[is_present].max(initial=span.last)
            span.has_hours |= bool((seconds[is_present] % clock.DAY).any())
        if is_present.any() and not cells.is_temporal(column.values):
            self._unix |= not column.is_other.any()
        if len(readings) > 1 and self._ambiguous_cell is None:
            differs = np.not_equal(*readings.values()) & is_present
            if differs.any():
                self._ambiguous_cell = column.text[int(differs.argmax())].as_py()

    def _readings(self, column: Column) -> dict[str | None, np.ndarray]:
        """The seconds in each format that fits. If none does, it raises the fault that comes latest."""
        readings = {}
        faults = []
        for time_format in list(self._spans) or column.once(_possible_formats):
            try:
                readings[time_format] = column.once(clock.seconds_of, Reading(time_format))
            except cells.BadCell as fault:
                faults.append(fault)
        if not readings:
            raise max(faults, key=lambda fault: fault.row)
        return readings

    def fields(self) -> list[Kind]:
        time_format, span = next(iter(self._spans.items()), (None, _Span()))
        if len(self._spans) > 1:
            if self._ambiguous_cell is not None:
                raise ValueError(f"{clock.open_order(self._name, self._ambiguous_cell, tuple(map(str, self._spans)))}.")
            time_format = None
        days = max(0, span.last - span.first) / clock.DAY
        return [
            Date(self._name, part, self._unix, time_format).as_part(part) for part in parts_for(days, span.has_hours)
        ]


def instants_of(column: Column, fields: list[Kind], time_format: str | None) -> np.ndarray:
    """Numbers that order the rows in time. Without `time_format`, any of `fields` that reads the column gives it."""
    for field in fields:
        if isinstance(field, Date) and cells.folded(field.column) == cells.folded(column.name):
            time_format = time_format or field.reading.time_format
    values = column.values
    if cells.is_temporal(values):
        instants = clock.since_1970(values.to_numpy(zero_copy_only=False))
    elif not column.is_other.any():
        instants = column.numbers if time_format is None else clock.seconds_of(column, Reading(time_format))
    else:
        try:
            parsed, _ = dates.parse_dates(column.text.to_pandas(), time_format)
        except dates.DateError as error:
            row = int((column.rows == error.position).argmax())
            raise cells.BadCell(f"Column {column.name!r} is `time`. {str(error).removesuffix('.')}", row) from None
        if parsed.dt.tz is not None:
            parsed = parsed.dt.tz_convert(None)
        instants = clock.since_1970(parsed.to_numpy())
    column.refuse(np.isnan(instants), lambda _: f"Each row needs its time, but {column.name!r} is missing")
    return instants[column.rows]
