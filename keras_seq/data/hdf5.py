"""Batches from a table that `encode_table` wrote."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_seq._core.arrays import as_array
from keras_seq._core.fields import sizes_of
from keras_seq._core.files import existing_file
from keras_seq._core.types import ArrayLike, Dataset, PathLike
from keras_seq.data._loading.dataset import make_dataset
from keras_seq.data._loading.source import Source
from keras_seq.data.tables._format import BLOCK_ROWS, open_table

# The shuffled order depends on these, so changing them breaks the exact resume of saved runs.
_WINDOW_BLOCKS = 512
_WINDOW_BYTES = 1 << 26


def hdf5_dataset(
    path: PathLike,
    *,
    sample_weight: ArrayLike = None,
    batch_size: int = 32,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
    repeat: bool = False,
) -> Dataset:
    """Reads a table of any size, in an order that `Checkpoint` can resume.

    Shuffling mixes a window of about 260,000 rows at a time. Each window takes a random block of 512 rows from every
    part of the file, so a file sorted by label or by time trains as well as a shuffled one.

    Args:
        path: A file written by `encode_table`.
        sample_weight: A weight for each row, in place of any that the table has. With 0, a row is not trained on.
        batch_size, shuffle, seed, drop_remainder, repeat: As in `array_dataset`.

    Returns:
        A dataset of `(ids, label)`, with each row's weight behind them if the table has any. `ids` is as from the
        encoder's `transform`, and `label` is int32, or float32 for rates. A table written with `label=None` yields
        `ids` alone.
    """
    table = EncodedTable(existing_file(path), sample_weight)
    return make_dataset(table, batch_size, shuffle, seed, drop_remainder, repeat)


class EncodedTable(Source):
    def __init__(self, path: Path, sample_weight: ArrayLike = None) -> None:
        self.path = path
        self.arrays, fields = open_table(path)
        self.field_sizes = sizes_of(fields)
        self.size, width = self.arrays[0].shape
        if sample_weight is not None:
            weights = as_array(sample_weight).astype("float32", copy=False)
            has_labels = len(self.arrays) > 1
            if not has_labels or weights.shape != (self.size,):
                raise ValueError(
                    f"`sample_weight` must have a number for each of the {self.size} rows of {path}, which must have "
                    f"labels. Received: shape {weights.shape}"
                )
            self.arrays = [*self.arrays[:2], weights]
        self.columns = [(_dtype(array), array.shape[1:]) for array in self.arrays]
        self.window_blocks = max(1, min(_WINDOW_BLOCKS, _WINDOW_BYTES // (4 * width * BLOCK_ROWS)))

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        if rng is None:
            for first in range(start, self.size, step):
                yield self._load([first], step)
            return
        parts: list[list[np.ndarray]] = []
        needed = step
        for window, order in self._windows(rng, start):
            while len(order):
                rows, order = order[:needed], order[needed:]
                parts.append([array.take(rows, axis=0) for array in window])
                needed -= len(rows)
                if not needed:
                    yield _joined(parts)
                    parts, needed = [], step
        if parts:
            yield _joined(parts)

    def _windows(self, rng: np.random.RandomState, start: int) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        """Each window's arrays, and the order of its rows from example `start` on. Earlier windows are not read."""
        blocks = math.ceil(self.size / BLOCK_ROWS)
        count = math.ceil(blocks / self.window_blocks)
        # Row i deals the blocks of the i-th part of the file to the windows, which are the columns.
        parts = math.ceil(blocks / count)
        firsts = BLOCK_ROWS * np.stack([i * count + rng.permutation(count) for i in range(parts)])
        sizes = np.clip(self.size - firsts, 0, BLOCK_ROWS).sum(axis=0).tolist()
        seeds = rng.randint(2**32, size=count, dtype=np.uint32)
        for window, size, seed in zip(firsts.T, sizes, seeds, strict=True):
            if start < size:
                order = np.random.RandomState(seed).permutation(size)
                yield self._load(window[window < self.size].tolist(), BLOCK_ROWS), order[start:]
            start = max(0, start - size)

    def _load(self, firsts: list[int], length: int) -> list[np.ndarray]:
        """`length` rows from each of the rising `firsts`, or as many as the file has left."""
        size = sum(min(length, self.size - first) for first in firsts)
        loaded = [np.empty((size, *array.shape[1:]), _dtype(array)) for array in self.arrays]
        for i, first in enumerate(firsts):
            try:
                for out, array in zip(loaded, self.arrays, strict=True):
                    out[i * length : (i + 1) * length] = array[first : first + length]
            except OSError as error:
                rows = f"{first} to {min(first + length, self.size) - 1}"
                raise ValueError(f"{self.path} is damaged in rows {rows}. Encode it again. ({error})") from error
        return loaded


def _dtype(array: np.ndarray) -> str:
    return "float32" if array.dtype.kind == "f" else "int32"


def _joined(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return parts[0] if len(parts) == 1 else [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
