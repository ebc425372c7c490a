"""What one step of time is: a number, a duration, some months, or the next open day."""

import abc
import dataclasses
from typing import ClassVar

import numpy as np
import pandas as pd

from keras_seq._core.types import Config

#: Two rows are a whole number of steps apart if they miss that by no more than this share of a step.
TOLERANCE = 0.25

_DAY = pd.Timedelta(days=1)
_WEEK = 7 * _DAY
_YEAR = 365.25 * _DAY
_SHORTEST_MONTH = 26 * _DAY
# The step is the shortest distance that at least this share of the neighbouring rows have, or less.
_COMMON_SHARE = 0.1
# A day of the week that has no row in so long a time is closed.
_TIME_TO_SEE_CLOSED_DAYS = 3 * _WEEK
# A cycle becomes an input once the history holds it this often.
_CYCLES_TO_LEARN = 2
_HARMONICS = {"day": 4, "year": 2}


@dataclasses.dataclass(frozen=True)
class Calendar(abc.ABC):
    """Counts steps between times, which come as a pandas Index.

    Attributes:
        cycles: Those of "day", "week" and "year" whose phase is an input of the networks.
    """

    KINDS: ClassVar[dict[str, type["Calendar"]]] = {}
    #: Whether the times are dates or durations.
    has_units: ClassVar[bool] = True

    cycles: tuple[str, ...]

    def __init_subclass__(cls) -> None:
        Calendar.KINDS[cls.__name__] = cls

    @abc.abstractmethod
    def steps_between(self, earlier: pd.Index, later: pd.Index) -> np.ndarray:
        """As floats, which are not whole if a time lies between two steps."""

    @abc.abstractmethod
    def after(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        """The times that so many steps follow each of `times`."""

    def usual_season(self) -> int:
        """The season to assume if the data shows none."""
        return 1

    def phases(self, times: pd.Index) -> dict[str, np.ndarray]:
        """The inputs that the `cycles` give, by name."""
        inputs = {}
        for cycle in self.cycles:
            if cycle == "week":
                inputs.update({f"weekday={day}": times.day_of_week == day for day in range(7)})
                continue
            share = (times.hour + times.minute / 60) / 24 if cycle == "day" else times.day_of_year / 365.25
            for harmonic in range(1, _HARMONICS[cycle] + 1):
                angles = 2 * np.pi * harmonic * np.asarray(share)
                inputs[f"{cycle}.sin{harmonic}"] = np.sin(angles)
                inputs[f"{cycle}.cos{harmonic}"] = np.cos(angles)
        return inputs

    def get_config(self) -> Config:
        return {"kind": type(self).__name__, **dataclasses.asdict(self)}

    @staticmethod
    def from_config(config: Config) -> "Calendar":
        return Calendar.KINDS[config["kind"]](**{name: value for name, value in config.items() if name != "kind"})


@dataclasses.dataclass(frozen=True)
class Numbers(Calendar):
    has_units = False

    step: float

    def steps_between(self, earlier: pd.Index, later: pd.Index) -> np.ndarray:
        return np.asarray((later - earlier) / self.step, "float64")

    def after(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        return times + steps * self.step

    def __str__(self) -> str:
        return f"{self.step:g}"


@dataclasses.dataclass(frozen=True)
class Durations(Calendar):
    """Steps of a day or more go by the local clock, so that they keep their hour when that is put forward."""

    step: pd.Timedelta

    def steps_between(self, earlier: pd.Index, later: pd.Index) -> np.ndarray:
        return np.asarray((later - earlier) / self.step, "float64")

    def after(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        offsets = pd.TimedeltaIndex(steps * self.step.to_timedelta64())
        if self.step < _DAY or times.dtype.kind == "m":
            return times + offsets
        return _in_zone_of(times, _local(times) + offsets)

    def usual_season(self) -> int:
        for cycle in _DAY, _WEEK, _YEAR:
            if cycle >= 2 * self.step:
                return round(cycle / self.step)
        return 1

    def __str__(self) -> str:
        return str(self.step.to_pytimedelta()).removesuffix(", 0:00:00")


@dataclasses.dataclass(frozen=True)
class Months(Calendar):
    """Each step falls on this `day` of its month, or on the last one if the month is shorter."""

    months: int
    day: int

    def steps_between(self, earlier: pd.Index, later: pd.Index) -> np.ndarray:
        return (_month_numbers(later) - _month_numbers(earlier)) / self.months

    def after(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        months = (_month_numbers(times) + steps * self.months).astype("datetime64[M]")
        last_days = (months + 1).astype("datetime64[D]") - 1
        return _at_time_of(times, np.minimum(months.astype("datetime64[D]") + self.day - 1, last_days))

    def usual_season(self) -> int:
        return max(1, 12 // self.months)

    def __str__(self) -> str:
        return "1 month" if self.months == 1 else f"{self.months} months"


@dataclasses.dataclass(frozen=True)
class OpenDays(Calendar):
    """`weekmask` has a 1 or a 0 for each day from Monday on. A holiday is a gap."""

    weekmask: str

    def steps_between(self, earlier: pd.Index, later: pd.Index) -> np.ndarray:
        first = _days(earlier)
        second = _days(later)
        are_open = np.is_busday(first, self.weekmask) & np.is_busday(second, self.weekmask)
        return np.busday_count(first, second, self.weekmask) + 0.5 * ~are_open

    def after(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        return _at_time_of(times, np.busday_offset(_days(times), steps, "backward", self.weekmask))

    def usual_season(self) -> int:
        return self.weekmask.count("1")

    def __str__(self) -> str:
        names = "Mon Tue Wed Thu Fri Sat Sun".split()  # noqa: SIM905
        return f"1 day of {' '.join(name for name, flag in zip(names, self.weekmask, strict=True) if flag == '1')}"


def calendar_of(earlier: pd.Index, later: pd.Index) -> Calendar:
    """From the times of all neighbouring rows, of which no two are the same."""
    distances = later - earlier
    shortest = distances.sort_values()[int(_COMMON_SHARE * len(distances))]
    alike = distances[distances <= shortest * (1 + TOLERANCE)].sort_values()
    step = alike[len(alike) // 2]
    if later.dtype.kind not in "mM":
        return Numbers((), step.item())
    if later.dtype.kind == "m":
        return Durations((), step)

    span = later.max() - earlier.min()
    lengths = {"day": _DAY, "week": _WEEK, "year": _YEAR}
    cycles = tuple(name for name, length in lengths.items() if 2 * step <= length <= span / _CYCLES_TO_LEARN)
    weekdays = {*earlier.day_of_week, *later.day_of_week}
    goes_by_weeks = len(weekdays) == 1 and len(later) > 2
    if step >= _SHORTEST_MONTH and not goes_by_weeks:
        months = _month_numbers(later) - _month_numbers(earlier)
        in_step = round(step / (_YEAR / 12))
        if months.min() > 0 and abs(step - in_step * _YEAR / 12) < 4 * _DAY:
            return Months(cycles, in_step, _day_of_month(later))
    if step == _DAY and len(weekdays) < 7 and span >= _TIME_TO_SEE_CLOSED_DAYS:
        return OpenDays(cycles, "".join(str(int(day in weekdays)) for day in range(7)))
    return Durations(cycles, step)


def _day_of_month(times: pd.Index) -> int:
    """31 for the ends of months, also if these are the last business days."""
    days = np.asarray(times.day)
    are_ends = times.is_month_end.all() or (days.min() > 25 and days[np.asarray(times.month) != 2].std() > 0)
    return 31 if are_ends else int(np.bincount(days).argmax())


def _local(times: pd.Index) -> pd.Index:
    return times.tz_localize(None)


def _in_zone_of(times: pd.Index, local: pd.Index) -> pd.Index:
    is_summer = np.ones(len(local), bool)
    return local.tz_localize(times.tz, ambiguous=is_summer, nonexistent="shift_forward").as_unit(times.unit)


def _at_time_of(times: pd.Index, days: np.ndarray) -> pd.Index:
    """These `days`, at the time of day and in the zone of `times`."""
    local = _local(times)
    return _in_zone_of(times, pd.DatetimeIndex(days) + (local - local.normalize()))


def _days(times: pd.Index) -> np.ndarray:
    return _local(times).to_numpy().astype("datetime64[D]")


def _month_numbers(times: pd.Index) -> np.ndarray:
    return _local(times).to_numpy().astype("datetime64[M]").astype("int64")
