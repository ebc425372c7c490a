"""Finds columns whose mean is so far from zero that float32 would blur their variation."""

import numpy as np

# float32 rounds a value by up to 6e-8 of its size. At this ratio that is 0.6% of the deviation.
_MAX_LEVEL_IN_DEVIATIONS = 1e5


def is_far_from_zero(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Whether each column needs its mean taken off before it becomes float32. A constant one has nothing to lose."""
    return (deviation > 0) & (np.abs(mean) > _MAX_LEVEL_IN_DEVIATIONS * deviation)
