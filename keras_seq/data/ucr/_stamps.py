"""Reads the `(time,value)` pairs of a `.ts` file with time stamps, and puts the values on even steps."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd

from keras_seq._core.signals import MAX_PADDING
from keras_seq.data.ucr._cells import SignalLine

_PAIR = re.compile(r"\(([^(),]*),([^(),]*)\)")
# A colon inside brackets belongs to a time of day.
_BRACKETS_OR_COLON = re.compile(r"\([^()]*\)|(?P<colon>:)")
# How far a gap may be from a whole number of steps.
_MAX_JITTER = 0.3
# A gap below so many times the shortest one is a single step.
_SINGLE_STEP_RATIO = 1.5

#: The time stamps of each channel of a signal, as text.
Stamps = list[list[str]]


def split_at_colons(line: str) -> list[str]:
    """Splits a line at the colons that lie outside brackets."""
    colons = [match.start() for match in _BRACKETS_OR_COLON.finditer(line) if match["colon"]]
    return [line[left + 1 : right] for left, right in itertools.pairwise([-1, *colons, len(line)])]


def stamps_and_cells(path: Path, number: int, channel: str) -> tuple[list[str], list[str]]:
    """A channel's time stamps, and the text of its values."""
    stray_text = _PAIR.sub("", channel).strip(", \t?")
    if stray_text:
        raise ValueError(f"{path}, line {number}: expected pairs such as (time,value), found {stray_text[:30]!r}.")
    pairs = _PAIR.findall(channel)
    stamps = [stamp.strip() for stamp, _ in pairs]
    cells = [cell.strip() or "?" for _, cell in pairs]
    return stamps, cells


def put_on_grid(path: Path, signals: list[SignalLine], stamps: list[Stamps]) -> list[SignalLine]:
    """Puts each value at its number of steps from its signal's first stamp, with NaN where a stamp is left out."""
    times = [_parse_times(path, signal.number, own) for signal, own in zip(signals, stamps, strict=True)]
    step = _common_step(times)
    return [_place_values(path, signal, own, step) for signal, own in zip(signals, times, strict=True)]


def _parse_times(path: Path, number: int, stamps: Stamps) -> list[np.ndarray]:
    """Each channel's stamps, as the time since the signal's first."""
    text = pd.Series([stamp for channel in stamps for stamp in channel])
    times = pd.to_numeric(text, errors="coerce")
    if pd.isna(times[0]):
        dates = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True)
        times = (dates - dates.min()).dt.total_seconds()
    is_valid = np.isfinite(times)
    if not is_valid.all():
        raise ValueError(
            f"{path}, line {number}: expected a time stamp that is a number or like 2020-05-01 08:00:00, found "
            f"{text[~is_valid].iloc[0][:30]!r}."
        )
    elapsed = (times - times.min()).to_numpy("float64")
    channel_ends = np.cumsum([len(channel) for channel in stamps])
    return np.split(elapsed, channel_ends[:-1])


def _distinct(channel_times: list[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate(channel_times))


def _common_step(times: list[list[np.ndarray]]) -> float:
    """The time step of the whole file: the median of its shortest gaps."""
    gaps = np.concatenate([np.diff(_distinct(channel_times)) for channel_times in times])
    if not len(gaps):
        return 1.0
    single_steps = gaps[gaps < _SINGLE_STEP_RATIO * gaps.min()]
    return float(np.median(single_steps))


def _place_values(path: Path, signal: SignalLine, channel_times: list[np.ndarray], step: float) -> SignalLine:
    ticks = _distinct(channel_times)
    gaps = np.diff(ticks) / step
    is_uneven = (np.abs(gaps - gaps.round()) > _MAX_JITTER).any()
    is_too_sparse = gaps.sum() > MAX_PADDING * len(ticks)
    if is_uneven or is_too_sparse:
        raise ValueError(
            f"{path}, line {signal.number}: the time stamps are not evenly spaced, with few left out. They lie "
            f"{gaps.min():.3g} to {gaps.max():.3g} of the file's shortest step apart. Resample the signals."
        )
    steps_of_ticks = np.append(0, gaps.round().cumsum()).astype(int)
    grid = np.full((len(channel_times), steps_of_ticks[-1] + 1), np.nan, "float32")
    for channel, (times, values) in enumerate(zip(channel_times, signal.channels, strict=True)):
        if len(np.unique(times)) < len(times):
            raise ValueError(f"{path}, line {signal.number}: channel {channel + 1} repeats a time stamp.")
        steps = steps_of_ticks[np.searchsorted(ticks, times)]
        grid[channel, steps] = values
    return signal._replace(channels=list(grid))
