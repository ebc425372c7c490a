"""Compares time steps, and resamples values to an even grid."""

from typing import TypeAlias

import numpy as np
import pandas as pd

#: The time from one sample to the next: a duration, or a number in the unit of a column of numbers.
TimeStep: TypeAlias = float | pd.Timedelta

#: Steps that differ by less than this share count as the same, since the clocks of two loggers never agree.
STEP_TOLERANCE = 0.05
# A step this many times longer or shorter than another is most likely in another unit.
_MAX_RATIO = 50
# A sample within this share of a step of halfway between two steps is taken to lie there.
_HALFWAY_TOLERANCE = 1e-9


def step_ratio(step: TimeStep | None, expected: TimeStep | None) -> float:
    """How many `expected` steps one `step` takes. It is 1 if they are about the same, or one is not known."""
    if step is None or expected is None:
        return 1.0
    are_comparable = isinstance(step, pd.Timedelta) == isinstance(expected, pd.Timedelta)
    if not are_comparable or not 1 / _MAX_RATIO <= step / expected <= _MAX_RATIO:
        raise ValueError(
            f"The data has a time step of {step}, and the model was trained on one of {expected}. That is too "
            "different to resample. Give the times in the unit that they had in training."
        )
    ratio = float(step / expected)
    if abs(ratio - 1) <= STEP_TOLERANCE:
        return 1.0
    return ratio


def resample(values: np.ndarray, places: np.ndarray, length: int) -> np.ndarray:
    """Puts `(samples, channels)` values on the steps 0 to `length - 1`.

    A step gets the mean of the samples within half a step if there are several, which damps frequencies that the grid
    cannot hold. Otherwise it is interpolated, and is NaN beside a NaN.

    Args:
        values: The samples.
        places: The time of each, in steps. It never falls.
        length: Steps in the result.

    Example:

    >>> resample(np.array([[0.0], [4.0]]), np.array([0.0, 2.0]), 3).ravel().tolist()
    [0.0, 2.0, 4.0]
    """
    steps = np.arange(length)
    # A sample halfway between two steps counts half toward each, so that the mean is not shifted in time.
    earlier = np.ceil(places - 0.5 - _HALFWAY_TOLERANCE).astype("int64")
    later = np.floor(places + 0.5 + _HALFWAY_TOLERANCE).astype("int64")
    nearest = np.concatenate([earlier, later])
    # `nearest` lists each sample twice, so a count above 2 means more than one sample.
    is_dense = np.bincount(nearest, minlength=length)[:length] > 2
    result = np.empty((length, values.shape[1]))
    for channel, samples in enumerate(values.T):
        result[:, channel] = np.interp(steps, places, samples)
        twice = np.tile(samples, 2)
        is_known = ~np.isnan(twice)
        counts = np.bincount(nearest[is_known], minlength=length)[:length]
        sums = np.bincount(nearest[is_known], twice[is_known], minlength=length)[:length]
        np.divide(sums, counts, out=result[:, channel], where=is_dense & (counts > 0))
    return result


def stretched(values: np.ndarray, ratio: float) -> np.ndarray:
    """Resamples evenly spaced `(samples, channels)` values, with `ratio` new steps to each old one."""
    if ratio == 1 or not len(values):
        return values
    length = max(1, round(len(values) * ratio))
    return resample(values, np.arange(len(values)) * ratio, length)
