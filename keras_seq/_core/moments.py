"""Per-feature statistics of data that may not fit in memory."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.preprocessing import StandardScaler

_BLOCK_VALUES = 1 << 20
# The weight of a row that should count for nothing, but must not have the weight 0.
_NEGLIGIBLE_WEIGHT = 1e-100


class Moments:
    """Mean, deviation, minimum and maximum along the last axis of all `arrays`, leaving out NaN."""

    def __init__(self, name: str, arrays: Iterable[np.ndarray], features: int) -> None:
        scaler = StandardScaler()
        self.minimum = np.full(features, np.nan)
        self.maximum = np.full(features, np.nan)
        for block in _blocks(name, arrays, features):
            # A feature with no number in a block would stay NaN for good, so a weightless row of zeros joins.
            padded = np.pad(block, [(0, 1), (0, 0)])
            weights = np.append(np.ones(len(block)), _NEGLIGIBLE_WEIGHT)
            scaler.partial_fit(padded, sample_weight=weights)
            self.minimum = np.fmin(self.minimum, np.fmin.reduce(block, axis=0, initial=np.nan))
            self.maximum = np.fmax(self.maximum, np.fmax.reduce(block, axis=0, initial=np.nan))
        is_absent = np.isnan(self.minimum)
        if is_absent.all():
            raise ValueError(f"`{name}` must hold at least one number. It is empty or all NaN.")
        # Rounding would leave a constant feature with a tiny deviation.
        varies = self.maximum > self.minimum
        self.mean = np.where(is_absent, np.nan, scaler.mean_)
        self.deviation = np.where(is_absent, np.nan, np.sqrt(scaler.var_) * varies)


def _blocks(name: str, arrays: Iterable[np.ndarray], features: int) -> Iterator[np.ndarray]:
    """Yields `(rows, features)` blocks. Short arrays are joined, since each call of the scaler has a cost."""
    no_rows = np.empty((0, features))
    pieces = [no_rows]
    num_values = 0
    for piece in _checked_pieces(name, arrays, features):
        pieces.append(piece)
        num_values += piece.size
        if num_values >= _BLOCK_VALUES:
            yield np.concatenate(pieces)
            pieces = [no_rows]
            num_values = 0
    yield np.concatenate(pieces)


def _checked_pieces(name: str, arrays: Iterable[np.ndarray], features: int) -> Iterator[np.ndarray]:
    """Yields the arrays as float64 `(rows, features)`, with long ones cut into pieces that fit in memory."""
    for number, array in enumerate(arrays):
        if len(array.shape) < 2 or array.shape[-1] != features:
            raise ValueError(f"`{name}` must have {features} features on its last axis. Received: shape {array.shape}")
        row_values = max(1, math.prod(array.shape[1:]))
        step = max(1, _BLOCK_VALUES // row_values)
        for start in range(0, len(array), step):
            piece = np.asarray(array[start : start + step], "float64").reshape(-1, features)
            if np.isinf(piece).any():
                raise ValueError(f"`{name}` must be finite, or NaN where missing. Array {number} holds infinity.")
            yield piece
