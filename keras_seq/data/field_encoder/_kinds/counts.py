"""Counts of text and of numbers that are added to batch by batch, in bounded time and memory."""

import numpy as np
import pyarrow as pa

from keras_seq.data.field_encoder import _cells as cells

#: How many distinct values of a numeric column are remembered.
MAX_NUMBERS = 1 << 15

# A hash table is several times the size of its text, so a large vocabulary is merged a part at a time.
_VALUES_PER_PART = 1 << 18
_MAX_PARTS = 16

#: Some values, and how often each occurs.
Counted = tuple[pa.Array, np.ndarray]


class TextCounts:
    """Counts strings.

    New batches wait until they have more values than those already merged, so that the work stays linear in the rows.
    """

    def __init__(self) -> None:
        self._merged: Counted = (pa.array([], cells.TEXT), np.zeros(0, np.int64))
        self._waiting: list[Counted] = []

    @property
    def least_size(self) -> int:
        """A lower bound on the number of distinct values."""
        return len(self._merged[0])

    def add(self, text: pa.Array, counts: np.ndarray) -> None:
        """Adds the counts of all strings but the empty one."""
        is_counted = (counts > 0) & ~cells.is_empty(text)
        self._waiting.append(_filtered((text, counts), is_counted))
        if sum(len(values) for values, _ in self._waiting) > self.least_size:
            self._merge()

    def totals(self) -> Counted:
        if self._waiting:
            self._merge()
        return self._merged

    def _merge(self) -> None:
        batches = [self._merged, *self._waiting]
        size = sum(len(values) for values, _ in batches)
        parts = min(_MAX_PARTS, 1 + size // _VALUES_PER_PART)
        keys = [_byte_sums(values) % parts for values, _ in batches]
        merged = []
        for part in range(parts):
            chosen = [_filtered(batch, key == part) for batch, key in zip(batches, keys, strict=True)]
            merged.append(summed(*joined(chosen)))
        del batches  # Frees the old counts before the parts are copied into one.
        self._waiting = []
        self._merged = joined(merged)


def _filtered(counted: Counted, mask: np.ndarray) -> Counted:
    values, counts = counted
    return values.filter(mask), counts[mask]


def joined(batches: list[Counted]) -> Counted:
    values, counts = zip(*batches, strict=True)
    return pa.concat_arrays(values), np.concatenate(counts)


def summed(values: pa.Array, counts: np.ndarray) -> Counted:
    """Each value once, with the sum of its counts."""
    encoded = values.dictionary_encode()
    return encoded.dictionary, np.bincount(encoded.indices.to_numpy(), counts).astype(np.int64)


def _byte_sums(text: pa.Array) -> np.ndarray:
    """A cheap hash of strings that are not empty."""
    data, starts = cells.characters(text)
    return np.add.reduceat(data, starts[:-1], dtype=np.uint8)


class NumberCounts:
    """Exact counts, after clearing as few of the floats' last bits as leave at most `MAX_NUMBERS` values.

    Attributes:
        values: In rising order. The least and the greatest keep all their bits.
    """

    def __init__(self) -> None:
        self.values = np.zeros(0)
        self.counts = np.zeros(0, np.int64)
        self._dropped_bits = 0

    def add(self, values: np.ndarray, counts: np.ndarray) -> None:
        """Adds the counts of all values but NaN."""
        is_counted = ~np.isnan(values) & (counts > 0)
        if not is_counted.any():
            return
        values = np.concatenate([self.values, values[is_counted]])
        counts = np.concatenate([self.counts, counts[is_counted]])
        order = np.argsort(values)
        values = values[order]
        while True:
            kept_bits = np.int64(-1 << self._dropped_bits)
            rounded = (values.view(np.int64) & kept_bits).view(np.float64)
            is_first = np.append(True, rounded[1:] != rounded[:-1])
            if is_first.sum() <= MAX_NUMBERS:
                break
            self._dropped_bits += 1
        self.values = rounded[is_first] + 0.0  # Adding zero turns -0.0 into 0.0.
        self.values[[0, -1]] = values[[0, -1]]
        self.counts = np.add.reduceat(counts[order], np.flatnonzero(is_first))
