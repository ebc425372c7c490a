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
# Ids are int32 or float32.
_VALUE_BYTES = 4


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
    """Reads the ids of an encoded table, and its labels and weights if it has any.

    A shuffled pass loads one window of blocks at a time, and yields that window's rows in a random order.
    """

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
        self.columns = [(_yielded_dtype(array), array.shape[1:]) for array in self.arrays]
        block_bytes = _VALUE_BYTES * width * BLOCK_ROWS
        self.window_blocks = max(1, min(_WINDOW_BLOCKS, _WINDOW_BYTES // block_bytes))

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        if rng is None:
            return (self._load([first], step) for first in range(start, self.size, step))
        return self._read_shuffled(rng, start, step)

    def _read_shuffled(self, rng: np.random.RandomState, start: int, step: int) -> Iterator[list[np.ndarray]]:
        # A step's rows may come from the end of one window and the start of the next.
        parts: list[list[np.ndarray]] = []
        needed = step
        for window, order in self._windows(rng, start):
            while len(order):
                rows = order[:needed]
                order = order[needed:]
                parts.append([array.take(rows, axis=0) for array in window])
                needed -= len(rows)
                if needed == 0:
                    yield _joined(parts)
                    parts = []
                    needed = step
        if parts:
            yield _joined(parts)

    def _windows(self, rng: np.random.RandomState, start: int) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        """Yields each window's arrays, and the order of its rows. It skips `start` rows, without reading them."""
        firsts_by_window = self._deal_blocks(rng)
        seeds = rng.randint(2**32, size=len(firsts_by_window), dtype=np.uint32)
        to_skip = start
        for firsts, seed in zip(firsts_by_window, seeds, strict=True):
            firsts = firsts[firsts < self.size]
            size = int(np.minimum(self.size - firsts, BLOCK_ROWS).sum())
            if to_skip < size:
                order = np.random.RandomState(seed).permutation(size)
                yield self._load(firsts.tolist(), BLOCK_ROWS), order[to_skip:]
            to_skip = max(0, to_skip - size)

    def _deal_blocks(self, rng: np.random.RandomState) -> np.ndarray:
        """Gives each window one random block from each part of the file.

        Returns:
            `(windows, parts)`: the first row of each block. Those of the last part may lie beyond the end.
        """
        num_blocks = math.ceil(self.size / BLOCK_ROWS)
        num_windows = math.ceil(num_blocks / self.window_blocks)
        num_parts = math.ceil(num_blocks / num_windows)
        blocks = [part * num_windows + rng.permutation(num_windows) for part in range(num_parts)]
        return BLOCK_ROWS * np.stack(blocks, axis=1)

    def _load(self, firsts: list[int], length: int) -> list[np.ndarray]:
        """Reads `length` rows from each of the rising `firsts`, or as many as the file has left."""
        size = sum(min(length, self.size - first) for first in firsts)
        loaded = [np.empty((size, *array.shape[1:]), _yielded_dtype(array)) for array in self.arrays]
        for i, first in enumerate(firsts):
            try:
                for out, array in zip(loaded, self.arrays, strict=True):
                    out[i * length : (i + 1) * length] = array[first : first + length]
            except OSError as error:
                rows = f"{first} to {min(first + length, self.size) - 1}"
                raise ValueError(f"{self.path} is damaged in rows {rows}. Encode it again. ({error})") from error
        return loaded


def _yielded_dtype(array: np.ndarray) -> str:
    return "float32" if array.dtype.kind == "f" else "int32"


def _joined(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    if len(parts) == 1:
        return parts[0]
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
