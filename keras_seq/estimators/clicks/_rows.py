"""Encoded rows in memory or on disk, the ones among them that are held out, and batches of the others."""

import copy
import dataclasses
from collections.abc import Iterator

import numpy as np

from keras_seq._core.loader import pass_generator
from keras_seq._core.types import Nest
from keras_seq.data.hdf5 import EncodedTable
from keras_seq.estimators._base import targets
from keras_seq.estimators._base.training import Batches

_MAX_HELD = 50_000
_BLOCK = 1 << 16
_MIN_STEPS, _MAX_STEPS = 20, 500


@dataclasses.dataclass(frozen=True)
class Rows:
    """`y` is 0 or 1. A row whose weight is 0 is not trained on."""

    x: np.ndarray | EncodedTable
    y: np.ndarray
    weights: np.ndarray

    def taken(self, mask: np.ndarray) -> "Rows":
        """The rows of a mask, in memory."""
        x = self.x if isinstance(self.x, np.ndarray) else self.x.arrays[0]
        blocks = [slice(start, start + _BLOCK) for start in range(0, len(mask), _BLOCK)]
        chosen = np.concatenate([x[block][mask[block]] for block in blocks if mask[block].any()])
        return Rows(chosen, self.y[mask], self.weights[mask])

    def batches(self, batch_size: int, seed: int) -> Batches:
        """With weights whose mean is 1."""
        weights = (self.weights / self.weights[self.weights > 0].mean()).astype("float32")
        if isinstance(self.x, EncodedTable):
            return _DiskBatches(self.x, weights, batch_size, seed)
        x, y, rows = self.x, self.y.astype("float32"), np.flatnonzero(weights)
        rows = np.resize(rows, max(len(rows), _MIN_STEPS * batch_size))
        return Batches(lambda chosen: (x[chosen], y[chosen], weights[chosen]), rows, batch_size, seed, _MAX_STEPS)


class _DiskBatches(Batches):
    """In the order of `hdf5_dataset`, which reads whole blocks."""

    def __init__(self, table: EncodedTable, weights: np.ndarray, batch_size: int, seed: int) -> None:
        super().__init__(lambda rows: None, range(table.size), batch_size, seed, _MAX_STEPS)
        self._table = copy.copy(table)
        self._table.arrays = [*table.arrays[:2], weights]
        self._next: tuple[int, int] | None = None
        self._reader: Iterator[list[np.ndarray]] = iter(())

    def _batch(self, number: int, step: int) -> Nest:
        if self._next != (number, step):
            self._reader = self._table.read(pass_generator(self._seed, number), step * self._size, self._size)
        self._next = number, step + 1
        x, y, weights = next(self._reader)
        return x, y.astype("float32"), weights


def split(
    rows: Rows, fraction: float, times: np.ndarray | None, groups: np.ndarray | None, rng: np.random.Generator
) -> tuple[Rows, Rows]:
    """The rows to train on, and those held out: the latest if there are `times`, and whole groups if there are any."""
    used = np.flatnonzero(rows.weights)
    count = int(np.clip(round(fraction * len(used)), 1, min(_MAX_HELD, len(used) - 1)))
    if groups is not None and len(np.unique(groups[used])) < 2:
        raise ValueError("`groups` must name two groups or more, so that one can be held out.")
    if times is not None:
        chosen = _latest(times[used], None if groups is None else groups[used], count)
    elif groups is None and len(used) > 20 * _MAX_HELD:
        # So many need no balancing by class, whose sorting would take more memory than all else.
        chosen = rng.choice(len(used), count, replace=False)
    else:
        chosen = targets.hold_out(count, rows.y[used], None if groups is None else groups[used], rng)
    held = np.zeros(len(rows.y), bool)
    held[used[chosen]] = True
    return dataclasses.replace(rows, weights=rows.weights * ~held), rows.taken(held)


def _latest(times: np.ndarray, groups: np.ndarray | None, count: int) -> np.ndarray:
    """About `count` rows. Of equal times, the later row counts as later. A group is as late as its first row."""
    order = np.argsort(times, kind="stable")
    if groups is None:
        return order[-count:]
    _, firsts, numbers = np.unique(groups[order], return_index=True, return_inverse=True)
    starts = firsts[numbers]
    edge = max(1, np.partition(starts, -count)[-count])
    return order[starts >= edge]


def some_of(rows: Rows, rng: np.random.Generator) -> Rows:
    """Validation data, in memory, of which a sample will do if there is very much."""
    used, mask = np.flatnonzero(rows.weights), np.zeros(len(rows.y), bool)
    mask[rng.choice(used, min(len(used), 4 * _MAX_HELD), replace=False)] = True
    return rows.taken(mask)
