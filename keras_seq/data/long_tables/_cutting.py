"""Cuts the stretches of a log into windows, and gives each window its label."""

import hashlib
from collections.abc import Hashable

import numpy as np
import pandas as pd

from keras_seq._core.offsets import is_far_from_zero
from keras_seq.data.long_tables._columns import as_floats
from keras_seq.data.long_tables._log import Log
from keras_seq.data.long_tables.windows import Origin, Windows

# 8 GiB of float32.
_MAX_VALUES = 1 << 31


class Cuts:
    """Where the windows of a log lie. One that holds only lost samples is left out.

    Attributes:
        stretches: The number of each window's stretch.
        starts: Each window's first step in it.
        rows: `(windows, length)`: the table's row for each step, or -1 for a sample that was lost.
    """

    def __init__(self, log: Log, length: int, stride: int, channels: int) -> None:
        self._log = log
        self._length = length
        sizes = np.array([len(stretch) for stretch in log.stretches])
        counts = np.maximum((sizes - length) // stride + 1, 0)
        if counts.sum() * length * channels > _MAX_VALUES:
            raise ValueError(f"{counts.sum()} windows would take over 8 GiB. Raise `stride`. Received: stride={stride}")
        stretches = np.repeat(np.arange(len(sizes)), counts)
        starts = np.concatenate([stride * np.arange(count) for count in counts])
        # Steps are numbered through all the stretches, end to end.
        first_steps = np.cumsum(sizes) - sizes
        steps = (first_steps[stretches] + starts)[:, None] + np.arange(length)
        rows_by_step = np.concatenate([stretch.nearest_rows() for stretch in log.stretches])
        rows = rows_by_step[steps]
        has_samples = (rows >= 0).any(axis=1)
        self._steps = steps[has_samples]
        self.stretches = stretches[has_samples]
        self.starts = starts[has_samples]
        self.rows = rows[has_samples]

    def __len__(self) -> int:
        return len(self.rows)

    def groups(self) -> np.ndarray | None:
        """Each window's value of `by`, or None if there is no such column."""
        groups = self._log.groups()
        if groups is None:
            return None
        return groups[self.stretches]

    def windows(self, channels: dict[Hashable, pd.Series], left_out: dict[Hashable, str]) -> Windows:
        """The values of the channels: float32, unless one of them needs the digits of float64."""
        table = pd.DataFrame({i: as_floats(column) for i, column in enumerate(channels.values())})
        needs_float64 = is_far_from_zero(table.mean().to_numpy(), table.std().to_numpy()).any()
        values = table.to_numpy("float64" if needs_float64 else "float32")
        parts = [stretch.on_grid(values) for stretch in self._log.stretches]
        stretch_ids = np.array([_stretch_id(part) for part in parts])
        origin = Origin(
            columns=tuple(channels),
            left_out=left_out,
            step=self._log.step,
            recordings=stretch_ids[self.stretches],
            starts=self.starts,
            ends=self.starts + self._length,
            groups=self.groups(),
        )
        return Windows.of(np.concatenate(parts)[self._steps], origin)

    def means(self, column: pd.Series) -> np.ndarray:
        """Each window's mean of a quantity, or NaN if it has no value."""
        values = as_floats(column)[:, None]
        on_grid = np.concatenate([stretch.on_grid(values) for stretch in self._log.stretches])
        return np.ma.masked_invalid(on_grid[self._steps, 0]).mean(axis=1).filled(np.nan)

    def commonest(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Each window's commonest label, and the share of its rows that have it, which is 0 if none has a label."""
        codes, labels = pd.factorize(column)
        commonest = np.zeros(len(self), int)
        purity = np.zeros(len(self))
        for i, rows in enumerate(self.rows):
            window_codes = codes[rows[rows >= 0]]
            has_label = window_codes >= 0
            found, counts = np.unique(window_codes[has_label], return_counts=True)
            if len(found):
                commonest[i] = found[counts.argmax()]
                purity[i] = counts.max() / len(window_codes)
        if not len(labels):
            return commonest, purity
        return np.asarray(labels)[commonest], purity


def _stretch_id(values: np.ndarray) -> int:
    """A hash of a stretch's values, by which its windows are recognised however often the table is cut."""
    digest = hashlib.sha256(np.ascontiguousarray(values).data).digest()
    return int.from_bytes(digest[:7])
