"""What one step of time is: a number, a duration, some months, or the next open day."""

import abc
import dataclasses
from typing import Any, ClassVar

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
# A step is some months if it misses their mean length by less than this.
_MONTH_TOLERANCE = 4 * _DAY
# The last business day of a month is later than this day.
_LATE_IN_MONTH = 25
_WEEKDAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


@dataclasses.dataclass(frozen=True)
class Calendar(abc.ABC):
    """Counts steps between times, which come as a pandas Index.

    Attributes:
        cycles: The cycles, among "day", "week" and "year", whose phase is an input of the networks.
    """

    KINDS: ClassVar[dict[str, type["Calendar"]]] = {}
    #: Whether the times are dates or durations.
    has_units: ClassVar[bool] = True

    cycles: tuple[str, ...]

    def __init_subclass__(cls) -> None:
        Calendar.KINDS[cls.__name__] = cls

    @abc.abstractmethod
    def steps_between(self, earlier: pd.Index, later: pd.Index) -> np.ndarray:
        """Returns the steps from each earlier time to the later one. They are not whole for a time between steps."""

    @abc.abstractmethod
    def after(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        """Returns the times that lie so many steps after each of `times`."""

    def usual_season(self) -> int:
        """Returns the season to assume if the data shows none."""
        return 1

    def phases(self, times: pd.Index) -> dict[str, np.ndarray]:
        """Returns the networks' inputs that tell where in each of the `cycles` the times lie, by name."""
        inputs = {}
        for cycle in self.cycles:
            if cycle == "week":
                inputs.update({f"weekday={day}": times.day_of_week == day for day in range(7)})
            elif cycle == "day":
                hours = times.hour + times.minute / 60
                inputs.update(_harmonics(cycle, hours / 24))
            else:
                inputs.update(_harmonics(cycle, times.day_of_year / 365.25))
        return inputs

    def get_config(self) -> Config:
        return {"kind": type(self).__name__, **dataclasses.asdict(self)}

    @staticmethod
    def from_config(config: Config) -> "Calendar":
        fields = dict(config)
        kind = fields.pop("kind")
        return Calendar.KINDS[kind](**fields)


@dataclasses.dataclass(frozen=True)
class Numbers(Calendar):
    """The times are plain numbers, `step` apart."""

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
    """Each step is a fixed duration. One of a day or more goes by the local clock, across daylight saving."""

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
    """Each step is some `months`. It falls on this `day` of its month, or on the last if the month is shorter."""

    months: int
    day: int

    def steps_between(self, earlier: pd.Index, later: pd.Index) -> np.ndarray:
        return (_month_numbers(later) - _month_numbers(earlier)) / self.months

    def after(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        months = (_month_numbers(times) + steps * self.months).astype("datetime64[M]")
        last_days = (months + 1).astype("datetime64[D]") - 1
        days = months.astype("datetime64[D]") + self.day - 1
        return _at_time_of(times, np.minimum(days, last_days))

    def usual_season(self) -> int:
        return max(1, 12 // self.months)

    def __str__(self) -> str:
        return "1 month" if self.months == 1 else f"{self.months} months"


@dataclasses.dataclass(frozen=True)
class OpenDays(Calendar):
    """Each step is the next open day. `weekmask` has a 1 or a 0 for each day from Monday on. A holiday is a gap."""

    weekmask: str

    def steps_between(self, earlier: pd.Index, later: pd.Index) -> np.ndarray:
        first = _days(earlier)
        second = _days(later)
        are_open = np.is_busday(first, self.weekmask) & np.is_busday(second, self.weekmask)
        # Half a step marks a closed day as lying between two steps.
        return np.busday_count(first, second, self.weekmask) + 0.5 * ~are_open

    def after(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        return _at_time_of(times, np.busday_offset(_days(times), steps, "backward", self.weekmask))

    def usual_season(self) -> int:
        return self.weekmask.count("1")

    def __str__(self) -> str:
        open_days = [name for name, flag in zip(_WEEKDAY_NAMES, self.weekmask, strict=True) if flag == "1"]
        return f"1 day of {' '.join(open_days)}"


def calendar_of(earlier: pd.Index, later: pd.Index) -> Calendar:
    """Infers the calendar from the times of all pairs of neighbouring rows, which must differ within a pair."""
    step = _usual_distance(later - earlier)
    if later.dtype.kind not in "mM":
        return Numbers((), step.item())
    if later.dtype.kind == "m":
        return Durations((), step)
    return _calendar_of_dates(earlier, later, step)


def _usual_distance(distances: pd.Index) -> Any:
    """Returns the median of the shortest common distances, which ignores both gaps and stray rows."""
    shortest = distances.sort_values()[int(_COMMON_SHARE * len(distances))]
    alike = distances[distances <= shortest * (1 + TOLERANCE)].sort_values()
    return alike[len(alike) // 2]


def _calendar_of_dates(earlier: pd.Index, later: pd.Index, step: pd.Timedelta) -> Calendar:
    span = later.max() - earlier.min()
    lengths = {"day": _DAY, "week": _WEEK, "year": _YEAR}
    cycles = tuple(name for name, length in lengths.items() if 2 * step <= length <= span / _CYCLES_TO_LEARN)
    weekdays = {*earlier.day_of_week, *later.day_of_week}
    goes_by_weeks = len(weekdays) == 1 and len(later) > 2
    if step >= _SHORTEST_MONTH and not goes_by_weeks:
        months = _month_numbers(later) - _month_numbers(earlier)
        months_in_step = round(step / (_YEAR / 12))
        is_whole_months = abs(step - months_in_step * _YEAR / 12) < _MONTH_TOLERANCE
        if months.min() > 0 and is_whole_months:
            return Months(cycles, months_in_step, _day_of_month(later))
    has_closed_days = len(weekdays) < 7 and span >= _TIME_TO_SEE_CLOSED_DAYS
    if step == _DAY and has_closed_days:
        weekmask = "".join("1" if day in weekdays else "0" for day in range(7))
        return OpenDays(cycles, weekmask)
    return Durations(cycles, step)


def _harmonics(cycle: str, shares: pd.Index) -> dict[str, np.ndarray]:
    """Returns sines and cosines by name, from the share of the cycle that has passed at each time."""
    inputs = {}
    for harmonic in range(1, _HARMONICS[cycle] + 1):
        angles = 2 * np.pi * harmonic * np.asarray(shares)
        inputs[f"{cycle}.sin{harmonic}"] = np.sin(angles)
        inputs[f"{cycle}.cos{harmonic}"] = np.cos(angles)
    return inputs


def _day_of_month(times: pd.Index) -> int:
    """Returns the commonest day of the month, or 31 if the times are the months' last days or last business days."""
    if times.is_month_end.all():
        return 31
    days = np.asarray(times.day)
    days_outside_february = days[np.asarray(times.month) != 2]
    are_last_business_days = days.min() > _LATE_IN_MONTH and days_outside_february.std() > 0
    if are_last_business_days:
        return 31
    return int(np.bincount(days).argmax())


def _local(times: pd.Index) -> pd.Index:
    return times.tz_localize(None)


def _in_zone_of(times: pd.Index, local: pd.Index) -> pd.Index:
    """Gives local times the zone and the unit of `times`. An hour that occurs twice counts as summer time."""
    is_summer = np.ones(len(local), bool)
    return local.tz_localize(times.tz, ambiguous=is_summer, nonexistent="shift_forward").as_unit(times.unit)


def _at_time_of(times: pd.Index, days: np.ndarray) -> pd.Index:
    """Returns these `days`, at the time of day and in the zone of `times`."""
    local = _local(times)
    return _in_zone_of(times, pd.DatetimeIndex(days) + (local - local.normalize()))


def _days(times: pd.Index) -> np.ndarray:
    return _local(times).to_numpy().astype("datetime64[D]")


def _month_numbers(times: pd.Index) -> np.ndarray:
    return _local(times).to_numpy().astype("datetime64[M]").astype("int64")
