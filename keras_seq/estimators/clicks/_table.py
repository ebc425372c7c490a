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
    """Encoded rows with their labels, which are 0 or 1, and their weights. A row of weight 0 is not trained on."""

    x: np.ndarray | EncodedTable
    y: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def rows_in_pass(self) -> int:
        """Returns how many rows one pass of `batches` reads. On disk, rows of weight 0 are read too."""
        if isinstance(self.x, np.ndarray):
            return int(np.count_nonzero(self.weights))
        return len(self)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yields the encoded rows in order, a block at a time, each with its slice."""
        x = self.x if isinstance(self.x, np.ndarray) else self.x.arrays[0]
        for start in range(0, len(self), _BLOCK):
            block = slice(start, start + _BLOCK)
            yield block, x[block]

    def taken(self, mask: np.ndarray) -> Self:
        """Returns the rows of a mask, in memory."""
        chosen = np.concatenate([x[mask[block]] for block, x in self.blocks()])
        return type(self)(chosen, self.y[mask], self.weights[mask])

    def sample(self, most: int, rng: np.random.Generator) -> Self:
        """Returns up to `most` random rows that have weight, in memory."""
        used = np.flatnonzero(self.weights)
        mask = np.zeros(len(self), bool)
        mask[rng.choice(used, min(len(used), most), replace=False)] = True
        return self.taken(mask)

    def relative_weights(self) -> np.ndarray:
        """Returns the weights, scaled so that those above 0 have a mean of 1."""
        return (self.weights / self.weights[self.weights > 0].mean()).astype("float32")

    def batches(self, **batching: Nest) -> Dataset:
        """Returns a dataset of the rows, with their relative weights."""
        is_used = self.weights > 0
        weights = self.relative_weights()
        if isinstance(self.x, EncodedTable):
            return hdf5_dataset(self.x.path, sample_weight=weights, **batching)
        rows = slice(None) if is_used.all() else is_used
        return array_dataset(self.x[rows], self.y[rows].astype("float32"), weights[rows], **batching)

    def copies(self, columns: Iterable[np.ndarray]) -> np.ndarray | None:
        """Returns a number for each row that its copies share, if the table was oversampled or logged twice.

        Rows also repeat because the same thing happens again. Those will recur in new data too, and are no copies.
        `columns` has the `(rows, width)` codes of each of the table's columns, for a sample of the rows.
        """
        hashes = np.concatenate([_hashes(x) for _, x in self.blocks()])
        numbers, _ = pd.factorize(hashes)
        counts = np.bincount(numbers)
        if not _MIN_DIFFERENT_ROWS <= len(counts) < len(self):
            return None
        meetings = np.sum(counts * (counts - 1.0)) / (len(self) * (len(self) - 1.0))
        shares = [pd.Series(_hashes(codes)).value_counts(normalize=True) for codes in columns]
        by_chance = np.prod([each @ each for each in shares])
        repeat_too_often = meetings > _MIN_COPY_RATIO * by_chance
        if repeat_too_often and _labels_agree(counts, np.bincount(numbers, self.y)):
            return numbers
        return None


def _labels_agree(counts: np.ndarray, positives: np.ndarray) -> bool:
    """Returns whether equal rows nearly always have equal labels. Takes each distinct row's count and positives."""
    negatives = counts - positives
    is_repeated = counts > 1
    repeats = min(positives[is_repeated].sum(), negatives[is_repeated].sum())
    disagreements = np.minimum(positives, negatives).sum()
    return bool(disagreements <= _MAX_MIXED_SHARE * repeats)


def _hashes(rows: np.ndarray) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy()
