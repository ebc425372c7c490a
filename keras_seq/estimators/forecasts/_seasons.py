"""Finds the periods with which series repeat."""

import numpy as np

from keras_seq.data._panel import Panel

# The periods that calendars give need less evidence than others.
_USUAL_PERIODS = (4, 5, 7, 12, 24, 48, 52, 96, 144, 168, 288, 336)
_MAX_PERIOD = 400
_MIN_CYCLES = 2
# The evidence is taken from the latest steps of some of the series.
_MAX_STEPS = 2000
_MAX_VALUES = 60_000
# What an unusual period must gain beyond a usual one, in nats: this much, and this share.
_SURPRISE_NATS = 4.0
_SURPRISE_SHARE = 0.05
# A divisor of the season is a season too if it has this share of its gain.
_DIVISOR_SHARE = 0.5
# Up to this period, a season is not split into a shorter and a longer one.
_SHORT_PERIOD = 12
_OUTLIER_DEVIATIONS = 4.0


def seasons_of(panel: Panel, usual: int) -> list[int]:
    """Returns the period that best explains the changes from step to step, after any shorter season that divides it.

    If none does, it is the `usual` one, which may be 1.
    """
    changes = _changes(panel)
    longest = min(_MAX_PERIOD, changes.shape[1] // _MIN_CYCLES)
    gains = {period: _gain(changes, period) for period in range(2, longest + 1)}
    for period, gain in gains.items():
        if period not in (*_USUAL_PERIODS, usual):
            gains[period] = gain - _SURPRISE_NATS - _SURPRISE_SHARE * abs(gain)
    best = max(gains, key=gains.__getitem__, default=1)
    if gains.get(best, 0) <= 0:
        fallback = usual if usual <= longest else 1
        return [fallback]
    usual_contains_best = usual <= min(longest, _SHORT_PERIOD) and usual % best == 0
    if usual_contains_best:
        return [usual]
    divisors = [period for period in gains if period < best and best % period == 0 and period in _USUAL_PERIODS]
    divisor = max(divisors, key=gains.__getitem__, default=None)
    if divisor is None or best <= _SHORT_PERIOD:
        return [best]
    if gains[divisor] > _DIVISOR_SHARE * gains[best]:
        return [divisor, best]
    return [best]


def _changes(panel: Panel) -> np.ndarray:
    """Returns `(series, steps)` changes from step to step, standardised in each series, with NaN for a gap."""
    steps = min(_MAX_STEPS, int(panel.lengths.max()))
    count = max(1, _MAX_VALUES // (steps * panel.targets))
    stride = 1 + (len(panel.ends) - 1) // count
    ends = panel.ends[::stride]
    values = panel.windows(ends, steps, 0)[:, :, : panel.targets].astype("float64")
    by_series = np.diff(values, axis=1).transpose(0, 2, 1).reshape(-1, steps - 1)
    changes = np.ma.masked_invalid(by_series)
    changes = (changes - changes.mean(axis=1, keepdims=True)) / changes.std(axis=1, keepdims=True)
    return changes.clip(-_OUTLIER_DEVIATIONS, _OUTLIER_DEVIATIONS).filled(np.nan)


def _gain(changes: np.ndarray, period: int) -> float:
    """Returns the log likelihood that a mean for each phase of each series adds, less Akaike's penalty."""
    cycles = np.pad(changes, [(0, 0), (-changes.shape[1] % period, 0)], constant_values=np.nan)
    cycles = cycles.reshape(len(changes), -1, period)
    counts = np.sum(~np.isnan(cycles), axis=1)
    explained = np.sum(np.nansum(cycles, axis=1) ** 2 / np.maximum(counts, 1), axis=1)
    total = np.nansum(changes**2, axis=1)
    steps = counts.sum(axis=1)
    has_cycles = (steps >= _MIN_CYCLES * period) & (total > 0)
    steps = steps[has_cycles]
    share_left = np.maximum(1 - explained[has_cycles] / total[has_cycles], 1e-6)
    # With few cycles, chance alone explains more than a nat for every two means.
    by_chance = np.log((steps - period) / (steps - 1))
    penalties = (period - 1) / 2 * (1 + (period - 1) / steps)
    gains = -steps / 2 * (np.log(share_left) - by_chance) - penalties
    if len(gains) > 1:
        # A series with no season loses little by a period, since its seasonal pattern is shrunk away.
        gains = np.maximum(gains, 0)
    return float(gains.sum())
