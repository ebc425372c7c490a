"""Dates, and their parts as categories."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core import checks
from keras_seq._core.fields import FIRST, MISSING
from keras_seq._core.types import Config
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._fields import Field

DAY = 86_400
#: Each part's number of values, and how many days the data must span for the part to come round again in it.
PARTS = {"hour": (24, 0), "weekday": (7, 0), "day": (31, 59), "month": (12, 365)}
#: Year, month and day, and then perhaps the time and its zone.
ISO = r"^([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[T ]([0-9]{1,2}):[0-9:.]+ ?(?:Z|UTC|[-+][0-9:]+)?)?$"
#: Unix times from 1973 on: seconds, and from the middle one on, milliseconds.
UNIX = (1e8, 1e11, 1e14)


def is_temporal(values: pa.Array) -> bool:
    return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)


def seconds_of(name: str, values: pa.Array, rows: np.ndarray) -> np.ndarray:
    """Seconds since 1970 on the clock of the values' own zone, with NaN for missing."""
    if is_temporal(values):
        local = pc.local_timestamp(values) if getattr(values.type, "tz", None) else values
        return _since_1970(local.to_numpy(zero_copy_only=False))
    numbers, other = cells.as_numbers(name, values)
    seconds = np.where(numbers < UNIX[1], numbers, numbers / 1000)
    seconds[(numbers < UNIX[0]) | (numbers >= UNIX[2])] = np.nan
    if other.any():
        text = cells.as_text(name, values.filter(other))
        local = pc.replace_substring_regex(text, r"(:[0-9.]+) ?(Z|UTC|[-+][0-9:]+)$", r"\1")
        dates = pc.if_else(cells.matches(text, ISO), local, None).to_pandas()
        seconds[other] = _since_1970(pd.to_datetime(dates, format="ISO8601", errors="coerce").to_numpy())
    rule = (
        "Write dates like 2024-03-01 or 2024-03-01 22:00, or as Unix seconds. Other spellings leave the order of day "
        "and month open, so convert them with `pd.to_datetime` and its `format`"
    )
    bad = np.isnan(seconds) & (other | ~np.isnan(numbers))
    cells.refuse(bad, values, rows, lambda value: f"Column {name!r} must hold dates, but holds {value!r}. {rule}")
    return seconds


def _since_1970(times: np.ndarray) -> np.ndarray:
    return (times.astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


class DatePart(Field):
    """The hour, the weekday from Monday, the day of the month or the month. `unix`: it was fitted on numbers."""

    kind = "date"

    def __init__(self, name: str, part: str, unix: bool) -> None:
        self.name, self.part, self.unix = name, checks.choice("part", part, PARTS), bool(unix)
        self.size = FIRST + PARTS[part][0]

    def encode(self, values: pa.Array, rows: np.ndarray) -> np.ndarray:
        seconds = seconds_of(self.column, values, rows)
        days, rest = np.divmod(np.floor(np.nan_to_num(seconds)).astype(np.int64), DAY)
        months = days.astype("datetime64[D]").astype("datetime64[M]")
        day = days - months.astype("datetime64[D]").astype(np.int64)
        parts = {"hour": rest // 3600, "weekday": (days + 3) % 7, "day": day, "month": months.astype(np.int64) % 12}
        return np.where(np.isnan(seconds), MISSING, FIRST + parts[self.part])

    def encode_cell(self, cell: object) -> int | None:
        if not isinstance(cell, datetime.datetime) or cell is pd.NaT:
            return None
        parts = {"hour": cell.hour, "weekday": cell.weekday(), "day": cell.day - 1, "month": cell.month - 1}
        return FIRST + parts[self.part]

    def summary(self) -> str:
        return f"date ({self.part})"

    def get_config(self) -> Config:
        return {"part": self.part, "unix": self.unix}

    def _content(self) -> bytes:
        return self.part.encode()
