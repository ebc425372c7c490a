"""Per-feature statistics of data that may not fit in memory."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

_BLOCK_VALUES = 1 << 21


class Moments:
    """Mean, deviation, minimum and maximum along the last axis of all `arrays`, leaving out NaN."""

    def __init__(self, name: str, arrays: Iterable[Any], features: int) -> None:
        count, mean, squares = np.zeros((3, features))
        self.minimum, self.maximum = np.full((2, features), np.nan)
        for number, array in enumerate(arrays):
            if len(array.shape) < 2 or array.shape[-1] != features:
                raise ValueError(
                    f"`{name}` must have {features} features on its last axis. Received: shape {tuple(array.shape)}"
                )
            step = max(1, _BLOCK_VALUES // max(1, math.prod(array.shape[1:])))
            for start in range(0, len(array), step):
                block = np.asarray(array[start : start + step], "float64").reshape(-1, features)
                if np.isinf(block).any():
                    raise ValueError(f"`{name}` must be finite, or NaN where missing. Array {number} holds infinity.")
                # Chan's update: sums of squares about each block's own mean do not cancel.
                added = np.count_nonzero(~np.isnan(block), axis=0)
                block_mean = np.nansum(block, axis=0) / np.maximum(added, 1)
                shift, share = block_mean - mean, added / np.maximum(count + added, 1)
                squares += np.nansum((block - block_mean) ** 2, axis=0) + shift**2 * count * share
                mean += shift * share
                count += added
                self.minimum = np.fmin(self.minimum, np.fmin.reduce(block, axis=0))
                self.maximum = np.fmax(self.maximum, np.fmax.reduce(block, axis=0))
        if not count.any():
            raise ValueError(f"`{name}` must hold at least one number. It is empty or all NaN.")
        self.mean = np.where(count > 0, mean, np.nan)
        self.deviation = np.where(count > 0, np.sqrt(squares / np.maximum(count, 1)), np.nan)
