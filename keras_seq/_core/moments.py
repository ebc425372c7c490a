"""Per-feature statistics of data that may not fit in memory."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.preprocessing import StandardScaler

_BLOCK_VALUES = 1 << 20


class Moments:
    """Mean, deviation, minimum and maximum along the last axis of all `arrays`, leaving out NaN."""

    def __init__(self, name: str, arrays: Iterable[np.ndarray], features: int) -> None:
        scaler = StandardScaler()
        self.minimum, self.maximum = np.full((2, features), np.nan)
        for block in _blocks(name, arrays, features):
            # A feature with no number in a block would stay NaN for good, so a weightless row of zeros joins.
            scaler.partial_fit(np.pad(block, [(0, 1), (0, 0)]), sample_weight=np.append(np.ones(len(block)), 1e-100))
            self.minimum = np.fmin(self.minimum, np.fmin.reduce(block, axis=0, initial=np.nan))
            self.maximum = np.fmax(self.maximum, np.fmax.reduce(block, axis=0, initial=np.nan))
        if (absent := np.isnan(self.minimum)).all():
            raise ValueError(f"`{name}` must hold at least one number. It is empty or all NaN.")
        self.mean = np.where(absent, np.nan, scaler.mean_)
        self.deviation = np.where(absent, np.nan, np.sqrt(scaler.var_) * (self.maximum > self.minimum))


def _blocks(name: str, arrays: Iterable[np.ndarray], features: int) -> Iterator[np.ndarray]:
    """Long arrays in pieces and short ones joined, since each call of the scaler has a cost."""
    pieces, values = [np.empty((0, features))], 0
    for number, array in enumerate(arrays):
        if len(array.shape) < 2 or array.shape[-1] != features:
            raise ValueError(f"`{name}` must have {features} features on its last axis. Received: shape {array.shape}")
        step = max(1, _BLOCK_VALUES // max(1, math.prod(array.shape[1:])))
        for start in range(0, len(array), step):
            pieces.append(np.asarray(array[start : start + step], "float64").reshape(-1, features))
            if np.isinf(pieces[-1]).any():
                raise ValueError(f"`{name}` must be finite, or NaN where missing. Array {number} holds infinity.")
            if (values := values + pieces[-1].size) >= _BLOCK_VALUES:
                yield np.concatenate(pieces)
                pieces, values = pieces[:1], 0
    yield np.concatenate(pieces)
