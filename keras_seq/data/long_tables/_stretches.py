"""Sorts a long table's rows into unbroken stretches of evenly spaced steps."""

import datetime
import warnings
from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from keras_seq._core import checks
from keras_seq._core.signals import MAX_PADDING
from keras_seq.data.long_tables._columns import refuse

Gap: TypeAlias = float | str | datetime.timedelta | np.timedelta64 | None

_GAP_STEPS = 5
# So many rows on each side tell a dropped sample from a late one, and twice as many give a group its own usual step.
_NEIGHBOURS = 5


class Stretch(NamedTuple):
    """The positions of some rows in the table, and the step of each. Steps that are passed over were dropped."""

    rows: np.ndarray
    steps: np.ndarray


def stretches(frame: pd.DataFrame, by: list[Hashable], times: pd.Series | None, max_gap: Gap) -> list[Stretch]:
    for name in by:
        if frame[name].isna().any():
            refuse(frame[name], frame[name].isna(), "the name of a group")
    keys = [frame[name].to_numpy() for name in by]
    groups = frame.groupby(keys, sort=False).ngroup().to_numpy() if by else np.zeros(len(frame))
    if times is None:
        if max_gap is not None:
            raise ValueError(f"`max_gap` needs `time`, the column of time stamps. Received: max_gap={max_gap!r}")
        runs = np.split(np.arange(len(frame)), np.flatnonzero(np.diff(groups)) + 1)
        return [Stretch(rows, np.arange(len(rows))) for rows in runs]

    is_clock = times.dtype.kind in "mM"
    limit = None if max_gap is None else _limit(max_gap, is_clock)
    elapsed = times - times.min()
    ticks = (elapsed / pd.Timedelta(seconds=1) if is_clock else elapsed).to_numpy("float64")
    order = np.lexsort([ticks, groups])
    parts = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    gaps = [np.diff(ticks[rows]) for rows in parts]
    for rows, gap in zip(parts, gaps, strict=True):
        if not gap.all():
            first, second = rows[np.argmin(gap) :][:2]
            raise ValueError(
                f"Column {times.name!r}, row {times.index[second]}: the time stamp {times.iloc[second]} repeats that "
                f"of row {times.index[first]}. Drop one, or name the column that tells recordings apart in `by`."
            )
    common = _usual_step(np.concatenate(gaps))
    usual = [_usual_step(gap) if len(gap) >= 2 * _NEIGHBOURS else common for gap in gaps]
    if max(usual) > 1.25 * min(usual):
        warnings.warn(
            f"The groups are sampled at different rates: their usual steps run from {min(usual):.4g} to "
            f"{max(usual):.4g}{' seconds' * is_clock}. Nothing is resampled.",
            stacklevel=3,
        )
    found = []
    for rows, gap, step in zip(parts, gaps, usual, strict=True):
        # Half a step more, so that jitter does not decide about a gap of exactly five.
        breaks = gap > ((_GAP_STEPS + 0.5) * step if limit is None else limit * (1 + 1e-9))
        found += [Stretch(run, _steps(ticks[run] / step)) for run in np.split(rows, np.flatnonzero(breaks) + 1)]
    if sum(stretch.steps[-1] for stretch in found) > MAX_PADDING * len(frame):
        raise ValueError(
            f"Filling the gaps would make the table over {MAX_PADDING} times as long. Lower `max_gap`. Received: "
            f"max_gap={max_gap!r}"
        )
    return [Stretch(rows, steps.astype("int64")) for rows, steps in found]


def _limit(max_gap: Gap, is_clock: bool) -> float:
    if not is_clock:
        return checks.number("max_gap", max_gap, ends="(]")
    has_unit = isinstance(max_gap, datetime.timedelta | np.timedelta64) or str(max_gap)[-1:].isalpha()
    if isinstance(max_gap, float) or not has_unit or not pd.Timedelta(max_gap) > pd.Timedelta(0):
        raise ValueError(f'For dates, `max_gap` must be a positive duration such as "2s". Received: {max_gap=}')
    return pd.Timedelta(max_gap) / pd.Timedelta(seconds=1)


def _usual_step(gaps: np.ndarray) -> float:
    """The mean of the gaps near the median, which alone would be off where stamps are rounded."""
    if not len(gaps):
        return 1.0
    median = np.quantile(gaps, 0.5, method="lower")
    return float(gaps[np.abs(gaps - median) < median / 2].mean())


def _steps(ticks: np.ndarray) -> np.ndarray:
    """Whole steps for times given in usual steps. A long gap is a dropped sample only if later rows stay late."""
    dropped = np.maximum(np.diff(ticks).round() - 1, 0)
    if dropped.any():
        lateness = pd.Series(ticks - np.arange(len(ticks)))
        before, after = (
            each.rolling(_NEIGHBOURS, min_periods=1).median().to_numpy() for each in (lateness, lateness[::-1])
        )
        dropped *= after[::-1][1:] - before[:-1] >= 0.5
    return np.append(0, np.cumsum(1 + dropped))
