"""Values that vary too little around too large a level for float32."""

import numpy as np

# float32 rounds a value by up to 6e-8 of its size. At this ratio that is 0.6% of the deviation.
_MAX_LEVEL_IN_DEVIATIONS = 1e5


def is_far_from_zero(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Whether float32 would blur what a column varies by. A constant column has nothing to lose."""
    return (deviation > 0) & (np.abs(mean) > _MAX_LEVEL_IN_DEVIATIONS * deviation)
