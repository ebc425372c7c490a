"""Encoded rows in memory or on disk."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import pandas as pd

from keras_seq._core.types import Dataset, Nest
from keras_seq.data import array_dataset, hdf5_dataset
from keras_seq.data.hdf5 import EncodedTable

_BLOCK = 1 << 16
# Equal rows are copies if they meet this many times as often as independent columns would make them,
_MIN_COPY_RATIO = 2
# if no more than this share of the rarer label's repeats have the other label beside them,
_MAX_MIXED_SHARE = 0.02
# and if there are so many different rows that holding some out whole costs little.
_MIN_DIFFERENT_ROWS = 100


@dataclasses.dataclass(frozen=True)
class LabelledRows:
    """`y` is 0 or 1. A row whose weight is 0 is not trained on."""

    x: np.ndarray | EncodedTable
    y: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The encoded rows in order, some at a time, each with its slice."""
        x = self.x if isinstance(self.x, np.ndarray) else self.x.arrays[0]
        for start in range(0, len(self), _BLOCK):
            block = slice(start, start + _BLOCK)
            yield block, x[block]

    def taken(self, mask: np.ndarray) -> Self:
        """The rows of a mask, in memory."""
        chosen = np.concatenate([x[mask[block]] for block, x in self.blocks()])
        return type(self)(chosen, self.y[mask], self.weights[mask])

    def sample(self, most: int, rng: np.random.Generator) -> Self:
        """Up to `most` of the rows that have weight, in memory."""
        used = np.flatnonzero(self.weights)
        mask = np.zeros(len(self), bool)
        mask[rng.choice(used, min(len(used), most), replace=False)] = True
        return self.taken(mask)

    def relative_weights(self) -> np.ndarray:
        """Weights whose mean is 1, among those that are not 0."""
        return (self.weights / self.weights[self.weights > 0].mean()).astype("float32")

    def batches(self, **batching: Nest) -> Dataset:
        """One of our loaders, with weights whose mean is 1."""
        is_used = self.weights > 0
        weights = self.relative_weights()
        if isinstance(self.x, EncodedTable):
            return hdf5_dataset(self.x.path, sample_weight=weights, **batching)
        rows = slice(None) if is_used.all() else is_used
        return array_dataset(self.x[rows], self.y[rows].astype("float32"), weights[rows], **batching)

    def copies(self, columns: Iterable[np.ndarray]) -> np.ndarray | None:
        """A number for each row that its copies share, if the table was oversampled or logged twice.

        Rows also repeat because the same thing happens again. Those will recur in new data too, and are no copies.
        `columns` has the `(rows, width)` codes of each of the table's columns, for a sample of the rows.
        """
        numbers = pd.factorize(np.concatenate([_hashes(x) for _, x in self.blocks()]))[0]
        counts = np.bincount(numbers)
        if not _MIN_DIFFERENT_ROWS <= len(counts) < len(self):
            return None
        meetings = np.sum(counts * (counts - 1.0)) / (len(self) * (len(self) - 1.0))
        shares = [pd.Series(_hashes(codes)).value_counts(normalize=True) for codes in columns]
        by_chance = np.prod([each @ each for each in shares])
        positives = np.bincount(numbers, self.y)
        is_mixed = (positives > 0) & (positives < counts)
        repeats = min(positives[counts > 1].sum(), (counts - positives)[counts > 1].sum())
        labels_agree = np.minimum(positives, counts - positives)[is_mixed].sum() <= _MAX_MIXED_SHARE * repeats
        return numbers if meetings > _MIN_COPY_RATIO * by_chance and labels_agree else None


def _hashes(rows: np.ndarray) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy()
