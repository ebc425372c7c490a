"""Cuts runs of rows at their pauses, and puts each unbroken stretch on an even grid."""

import dataclasses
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
# The arrivals over which the local rate is measured, and the factor by which it may differ in an even stretch.
_RATE_WINDOW = 41
_RATE_FACTOR = 1.5
# A radio delivers a few samples at once, in a small share of the time until its next packet, and within seconds.
_MAX_PACKET_ROWS = 32
_MAX_PACKET_DUTY = 0.25
_MAX_PACKET_SECONDS = 10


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
        """From `(rows, channels)` floats of the whole table, those of each step."""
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
        first, last = np.searchsorted(self.samples, self.firsts[[start, end]])
        before = self.firsts[start]
        firsts = self.firsts[start : end + 1] - before
        return type(self)(self.rows[first:last], self.samples[first:last] - before, firsts, self.times[start:end])

    def paces(self) -> np.ndarray:
        """The time per sample, from each arrival on. Bursts differ in size, so theirs is measured over several."""
        reach = 1
        if self.are_bursts():
            reach = int(np.clip(len(self.times) // 4, 1, _RATE_WINDOW // 2))
        starts = self.firsts[:-1]
        return (self.times[reach:] - self.times[:-reach]) / (starts[reach:] - starts[:-reach])


def stretches(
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
        step: That of the grid. By default the one that most rows have.
        max_gap: The longest time that is bridged. By default five of the steps around it.
        are_seconds: Whether the unit of the ticks is known to be a second.
    """
    arrivals = [_arrivals(rows, ticks, is_copy, are_seconds) for rows in runs]
    usual = _usual_step(np.concatenate([each.paces() for each in arrivals]))
    step = step or usual
    found = []
    for run in arrivals:
        ends = np.flatnonzero(_pauses(run, max(usual, step), max_gap)) + 1
        for start, end in zip([0, *ends], [*ends, len(run.times)], strict=True):
            found.append(_on_grid(run.part(start, end), usual, step))
    if sum(stretch.places[-1] for stretch in found) > MAX_PADDING * len(ticks):
        raise ValueError(
            f"Filling the gaps at a step of {step:.4g} would make the table over {MAX_PADDING} times as long. Lower "
            "`max_gap`, or raise `step`."
        )
    return found, step


def _arrivals(rows: np.ndarray, ticks: np.ndarray, is_copy: np.ndarray, are_seconds: bool) -> _Arrivals:
    is_sample = ~is_copy[rows]
    times = ticks[rows[is_sample]]
    firsts = np.flatnonzero(np.append(True, _ends_of_bursts(np.diff(times), are_seconds)))
    return _Arrivals(rows, np.cumsum(is_sample) - 1, np.append(firsts, len(times)), times[firsts])


def _ends_of_bursts(gaps: np.ndarray, are_seconds: bool) -> np.ndarray:
    """Marks the gaps between two arrivals, which are all of them unless samples come in bursts."""
    if not len(gaps):
        return np.ones(0, bool)
    is_long = gaps > np.mean(np.minimum(gaps, np.quantile(gaps, 0.98, method="lower")))
    count = np.count_nonzero(is_long)
    if count >= 2 * _NEIGHBOURS:
        period = np.median(gaps[is_long])
        are_small = len(gaps) / count <= _MAX_PACKET_ROWS
        are_brief = gaps[~is_long].sum() / count < _MAX_PACKET_DUTY * period
        are_frequent = period <= _MAX_PACKET_SECONDS or not are_seconds
        # The slow part of a log whose rate changes has long gaps too, but side by side.
        stand_apart = np.count_nonzero(is_long[1:] & is_long[:-1]) < count / 2
        if are_small and are_brief and are_frequent and stand_apart:
            return is_long
    if np.mean(gaps == 0) > MIN_REPEATED_SHARE:
        return gaps > 0
    return np.ones(len(gaps), bool)


def _usual_step(paces: np.ndarray) -> float:
    """The mean of the paces near the median, which alone would be off where stamps are rounded."""
    paces = paces[paces > 0]
    if not len(paces):
        return 1.0
    median = np.quantile(paces, 0.5, method="lower")
    return float(paces[np.abs(paces - median) < median / 2].mean())


def _pauses(run: _Arrivals, step: float, max_gap: float | None) -> np.ndarray:
    """Marks the gaps between arrivals that end a stretch."""
    gaps = np.diff(run.times)
    if max_gap is not None:
        waits = gaps - (np.diff(run.firsts)[:-1] - 1) * step
        return waits > max_gap * (1 + 1e-9)
    is_long = gaps > MAX_GAP_STEPS * step
    if not is_long.any():
        return is_long
    if len(gaps) < 2 * _NEIGHBOURS:
        return gaps > MAX_GAP_STEPS * step * np.diff(run.firsts).max()
    # The upper quartile, so that the first gap of a slower part already counts among those of that part.
    nearby = pd.Series(gaps).rolling(4 * _NEIGHBOURS + 1, min_periods=1, center=True).quantile(0.75, "lower")
    return is_long & (gaps > MAX_GAP_STEPS * nearby.to_numpy())


def _on_grid(part: _Arrivals, usual: float, step: float) -> Stretch:
    """Keeps the samples as they are if they come at the grid's rate throughout, and else resamples them."""
    paces = part.paces()
    own = usual
    keeps_its_rate = True
    if len(paces) >= 2 * _NEIGHBOURS:
        own = _usual_step(paces)
        nearby = pd.Series(paces).rolling(min(_RATE_WINDOW, len(paces))).median().dropna() / own
        keeps_its_rate = bool(nearby.between(1 / _RATE_FACTOR, _RATE_FACTOR).all())
    start = float(part.times[0])
    if keeps_its_rate:
        places = _sample_steps(part, own)[part.samples]
        if abs(own / step - 1) <= STEP_TOLERANCE:
            return Stretch(part.rows, places, start, own, keeps_stamps=not part.are_bursts())
    # The samples of a burst are spread out until the next one.
    last_end = part.times[-1] + own * (part.firsts[-1] - part.firsts[-2])
    times = np.interp(part.samples, part.firsts, np.append(part.times, last_end))
    return Stretch(part.rows, (times - start) / step, start, step, is_resampled=True, keeps_stamps=False)


def _sample_steps(part: _Arrivals, step: float) -> np.ndarray:
    """A whole step for each sample. A long gap stands for lost samples only if the later ones stay late."""
    due = (part.times - part.times[0]) / step
    sizes = np.diff(part.firsts)
    usual_size = np.median(sizes)
    lost = np.maximum((np.diff(due) - sizes[:-1]).round(), 0)
    if part.are_bursts() and len(due) > 1:
        lost *= np.diff(due) > _RATE_FACTOR * np.median(np.diff(due))
    if lost.any():
        # A burst is stamped at its first sample or at its last, so its size makes its lateness uncertain.
        doubt = usual_size / 2 + (sizes.max() - sizes.min()) / 2
        lateness = pd.Series(due - part.firsts[:-1])
        before = lateness.rolling(_NEIGHBOURS, min_periods=1).median().to_numpy()
        after = lateness[::-1].rolling(_NEIGHBOURS, min_periods=1).median().to_numpy()[::-1]
        lost *= after[1:] - before[:-1] >= doubt
    lost_before = np.append(0, np.cumsum(np.minimum(lost, 2.0**40))).astype("int64")
    return np.arange(part.firsts[-1]) + np.repeat(lost_before, sizes)
