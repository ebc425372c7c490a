"""Cuts runs of rows at their pauses, and puts each unbroken stretch on an even grid."""

import dataclasses
import itertools
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from keras_seq._core.resampling import STEP_TOLERANCE, resample
from keras_seq._core.signals import MAX_PADDING

#: Up to five usual steps are bridged. Half a step more keeps jitter from deciding about a gap of exactly five.
MAX_GAP_STEPS = 5.5
#: Where a larger share of the stamps repeat, the clock is coarser than the samples.
MIN_REPEATED_SHARE = 0.05

# So many arrivals on each side tell a lost sample from a late one. Twice as many show a rate of their own.
_NEIGHBOURS = 5
_MIN_ARRIVALS_FOR_RATE = 2 * _NEIGHBOURS
# The arrivals over which the local rate is measured, and the factor by which it may differ in an even stretch.
_RATE_WINDOW = 41
_RATE_FACTOR = 1.5
# A radio delivers a few samples at once, in a small share of the time until its next packet, and within seconds.
_MAX_PACKET_ROWS = 32
_MAX_PACKET_DUTY = 0.25
_MAX_PACKET_SECONDS = 10
# Gaps above this quantile are clipped before their mean is taken, so that a few pauses do not decide it.
_PAUSE_QUANTILE = 0.98
# Keeps rounding from deciding about a gap of exactly `max_gap`.
_GAP_TOLERANCE = 1e-9
# Keeps the count of lost samples within int64. A table that loses this many is refused later.
_MAX_LOST_SAMPLES = 2.0**40


@dataclasses.dataclass(frozen=True)
class Stretch:
    """Rows that follow each other with no pause.

    Attributes:
        rows: Their positions in the table, in the order of time.
        places: The step of each, from 0. These are whole numbers, unless the stretch is resampled.
        start, step: The time of step 0, and of each further one, in ticks.
        is_resampled: Whether values are interpolated. If not, a step with no row is a sample that was lost.
        keeps_stamps: Whether each row's own stamp is the time of its step.
    """

    rows: np.ndarray
    places: np.ndarray
    start: float = 0.0
    step: float = 1.0
    is_resampled: bool = False
    keeps_stamps: bool = True

    def __len__(self) -> int:
        return round(self.places[-1]) + 1

    def nearest_rows(self) -> np.ndarray:
        """The table's row for each step, or -1 for a sample that was lost."""
        if self.is_resampled:
            nearest = np.interp(np.arange(len(self)), self.places, np.arange(len(self.rows)))
            return self.rows[nearest.round().astype("int64")]
        rows = np.full(len(self), -1)
        rows[self.places[::-1]] = self.rows[::-1]  # Of a row and its copies, the first is written last.
        return rows

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """Takes `(rows, channels)` floats of the whole table, and returns the stretch's as `(steps, channels)`."""
        if self.is_resampled:
            return resample(values[self.rows], self.places, len(self)).astype(values.dtype)
        result = np.full((len(self), values.shape[1]), np.nan, values.dtype)
        result[self.places] = values[self.rows]
        return result


class _Arrivals(NamedTuple):
    """A run's samples as they came in: one at a time, or in bursts.

    Attributes:
        rows: The run's rows.
        samples: The number of each row's sample, which a copy shares with the row before it.
        firsts: The first sample of each arrival, and then the number of samples.
        times: The time of each arrival.
    """

    rows: np.ndarray
    samples: np.ndarray
    firsts: np.ndarray
    times: np.ndarray

    def are_bursts(self) -> bool:
        return len(self.times) < self.firsts[-1]

    def part(self, start: int, end: int) -> Self:
        """The arrivals from `start` up to `end`, with their samples numbered from 0."""
        first_row, end_row = np.searchsorted(self.samples, self.firsts[[start, end]])
        first_sample = self.firsts[start]
        return type(self)(
            rows=self.rows[first_row:end_row],
            samples=self.samples[first_row:end_row] - first_sample,
            firsts=self.firsts[start : end + 1] - first_sample,
            times=self.times[start:end],
        )

    def paces(self) -> np.ndarray:
        """The time per sample, from each arrival on. Bursts differ in size, so theirs is measured over several."""
        reach = 1
        if self.are_bursts():
            reach = int(np.clip(len(self.times) // 4, 1, _RATE_WINDOW // 2))
        firsts = self.firsts[:-1]
        durations = self.times[reach:] - self.times[:-reach]
        sample_counts = firsts[reach:] - firsts[:-reach]
        return durations / sample_counts


def find_stretches(
    runs: list[np.ndarray],
    ticks: np.ndarray,
    is_copy: np.ndarray,
    step: float | None,
    max_gap: float | None,
    are_seconds: bool,
) -> tuple[list[Stretch], float]:
    """The unbroken stretches of all runs, and their step.

    Args:
        runs: The rows of each run, in the order of time.
        ticks: Each row's time, as a number.
        is_copy: Marks the rows that only repeat an earlier one.
        step: The grid's time step. By default the one that most rows have.
        max_gap: The longest time that is bridged. By default five of the steps around it.
        are_seconds: Whether the unit of the ticks is known to be a second.
    """
    arrivals = [_arrivals(rows, ticks, is_copy, are_seconds) for rows in runs]
    usual = _usual_step(np.concatenate([each.paces() for each in arrivals]))
    step = step or usual
    found = []
    for run in arrivals:
        ends = np.flatnonzero(_pauses(run, max(usual, step), max_gap)) + 1
        for start, end in itertools.pairwise([0, *ends, len(run.times)]):
            found.append(_as_stretch(run.part(start, end), usual, step))
    if sum(stretch.places[-1] for stretch in found) > MAX_PADDING * len(ticks):
        raise ValueError(
            f"Filling the gaps at a step of {step:.4g} would make the table over {MAX_PADDING} times as long. Lower "
            "`max_gap`, or raise `step`."
        )
    return found, step


def _arrivals(rows: np.ndarray, ticks: np.ndarray, is_copy: np.ndarray, are_seconds: bool) -> _Arrivals:
    """Groups the rows of a run into samples, and those into arrivals."""
    is_sample = ~is_copy[rows]
    times = ticks[rows[is_sample]]
    starts_arrival = np.append(True, _gaps_between_arrivals(np.diff(times), are_seconds))
    firsts = np.flatnonzero(starts_arrival)
    return _Arrivals(rows, samples=np.cumsum(is_sample) - 1, firsts=np.append(firsts, len(times)), times=times[firsts])


def _gaps_between_arrivals(gaps: np.ndarray, are_seconds: bool) -> np.ndarray:
    """Marks the gaps between two arrivals, which are all of them unless samples come in bursts."""
    if not len(gaps):
        return np.ones(0, bool)
    clipped = np.minimum(gaps, np.quantile(gaps, _PAUSE_QUANTILE, method="lower"))
    is_long = gaps > clipped.mean()
    if _are_packets(gaps, is_long, are_seconds):
        return is_long
    has_coarse_clock = np.mean(gaps == 0) > MIN_REPEATED_SHARE
    if has_coarse_clock:
        return gaps > 0
    return np.ones(len(gaps), bool)


def _are_packets(gaps: np.ndarray, is_long: np.ndarray, are_seconds: bool) -> bool:
    """Whether the samples between the long gaps look like the packets of a radio."""
    count = np.count_nonzero(is_long)
    if count < _MIN_ARRIVALS_FOR_RATE:
        return False
    period = np.median(gaps[is_long])
    are_small = len(gaps) / count <= _MAX_PACKET_ROWS
    are_brief = gaps[~is_long].sum() / count < _MAX_PACKET_DUTY * period
    are_frequent = period <= _MAX_PACKET_SECONDS or not are_seconds
    # The slow part of a log whose rate changes has long gaps too, but side by side.
    stand_apart = np.count_nonzero(is_long[1:] & is_long[:-1]) < count / 2
    return bool(are_small and are_brief and are_frequent and stand_apart)


def _usual_step(paces: np.ndarray) -> float:
    """The mean of the paces near the median, which alone would be off where stamps are rounded."""
    paces = paces[paces > 0]
    if not len(paces):
        return 1.0
    median = np.quantile(paces, 0.5, method="lower")
    is_near = np.abs(paces - median) < median / 2
    return float(paces[is_near].mean())


def _pauses(run: _Arrivals, step: float, max_gap: float | None) -> np.ndarray:
    """Marks the gaps between arrivals that end a stretch."""
    gaps = np.diff(run.times)
    burst_sizes = np.diff(run.firsts)
    if max_gap is not None:
        # The samples of a burst fill the start of the gap that follows it.
        waits = gaps - (burst_sizes[:-1] - 1) * step
        return waits > max_gap * (1 + _GAP_TOLERANCE)
    is_long = gaps > MAX_GAP_STEPS * step
    if not is_long.any():
        return is_long
    if len(gaps) < _MIN_ARRIVALS_FOR_RATE:
        return gaps > MAX_GAP_STEPS * step * burst_sizes.max()
    # The upper quartile, so that the first gap of a slower part already counts among those of that part.
    surroundings = pd.Series(gaps).rolling(4 * _NEIGHBOURS + 1, min_periods=1, center=True)
    local_gaps = surroundings.quantile(0.75, "lower").to_numpy()
    return is_long & (gaps > MAX_GAP_STEPS * local_gaps)


def _as_stretch(part: _Arrivals, usual: float, step: float) -> Stretch:
    """Keeps the samples as they are if they come at the grid's rate throughout, and else resamples them."""
    own_step, is_steady = _own_rate(part, usual)
    start = float(part.times[0])
    has_rate_of_grid = abs(own_step / step - 1) <= STEP_TOLERANCE
    if is_steady and has_rate_of_grid:
        places = _sample_steps(part, own_step)[part.samples]
        return Stretch(part.rows, places, start, own_step, keeps_stamps=not part.are_bursts())

    # The samples of a burst are spread out until the next one.
    last_burst_size = part.firsts[-1] - part.firsts[-2]
    end = part.times[-1] + own_step * last_burst_size
    times = np.interp(part.samples, part.firsts, np.append(part.times, end))
    return Stretch(part.rows, (times - start) / step, start, step, is_resampled=True, keeps_stamps=False)


def _own_rate(part: _Arrivals, usual: float) -> tuple[float, bool]:
    """The time step of some arrivals, and whether it holds throughout. Too few are taken to have the `usual` one."""
    paces = part.paces()
    if len(paces) < _MIN_ARRIVALS_FOR_RATE:
        return usual, True
    step = _usual_step(paces)
    local_steps = pd.Series(paces).rolling(min(_RATE_WINDOW, len(paces))).median().dropna()
    is_steady = (local_steps / step).between(1 / _RATE_FACTOR, _RATE_FACTOR).all()
    return step, bool(is_steady)


def _sample_steps(part: _Arrivals, step: float) -> np.ndarray:
    """The grid step of each sample. Steps are skipped where samples were lost."""
    arrival_steps = (part.times - part.times[0]) / step
    gaps = np.diff(arrival_steps)
    burst_sizes = np.diff(part.firsts)
    unfilled_steps = gaps - burst_sizes[:-1]
    lost = np.maximum(unfilled_steps.round(), 0)
    if part.are_bursts() and len(gaps):
        is_unusually_long = gaps > _RATE_FACTOR * np.median(gaps)
        lost *= is_unusually_long
    if lost.any():
        lateness = arrival_steps - part.firsts[:-1]
        lost *= _delay_lasts(lateness, burst_sizes)
    lost = np.minimum(lost, _MAX_LOST_SAMPLES)
    lost_before_arrival = np.append(0, np.cumsum(lost)).astype("int64")
    num_samples = part.firsts[-1]
    return np.arange(num_samples) + np.repeat(lost_before_arrival, burst_sizes)


def _delay_lasts(lateness: np.ndarray, burst_sizes: np.ndarray) -> np.ndarray:
    """Marks the gaps after which arrivals stay late. Only there were samples lost, and not just held up."""
    # A burst is stamped at its first sample or at its last, so its size makes its lateness uncertain.
    uncertainty = np.median(burst_sizes) / 2 + np.ptp(burst_sizes) / 2
    before = _trailing_median(lateness)
    after = _trailing_median(lateness[::-1])[::-1]
    return after[1:] - before[:-1] >= uncertainty


def _trailing_median(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).rolling(_NEIGHBOURS, min_periods=1).median().to_numpy()
