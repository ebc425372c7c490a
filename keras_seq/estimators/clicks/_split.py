"""The rows of one `fit`, dealt into parts."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from keras_seq.estimators._base import holdout
from keras_seq.estimators.clicks._table import LabelledRows

#: The most rows that members are weighed on, unless they are given as validation data.
MAX_SCORED_ROWS = 50_000

_BLOCKS = 10


class Sample(NamedTuple):
    """Whole parts of the rows, in memory.

    Attributes:
        mask: Which of all rows they are.
        blocks: About ten groups of parts, numbered from 0. If the rows are in order of time, so are the blocks.
    """

    rows: LabelledRows
    mask: np.ndarray
    blocks: np.ndarray


@dataclasses.dataclass(frozen=True)
class SplitRows:
    """The training rows, and what members are stopped and weighed on.

    Attributes:
        parts: Each row's part, or -1 if it has no weight. Copies and groups lie within one. Part 0 is the latest.
        is_held: The rows that a member holds out if it does so only once. None are, beside `validation`.
        in_order: Whether the parts are stretches of time.
        how: What is held out, in words.
    """

    rows: LabelledRows
    parts: np.ndarray
    is_held: np.ndarray
    in_order: bool
    validation: LabelledRows | None
    how: str

    @classmethod
    def of(
        cls,
        rows: LabelledRows,
        groups: np.ndarray | None,
        times: np.ndarray | None,
        copies: np.ndarray | None,
        fraction: float,
        rng: np.random.Generator,
    ) -> Self:
        """Deals the rows that have weight into parts. The other arguments are those of `holdout.split_rows`."""
        used = np.flatnonzero(rows.weights)
        if groups is not None:
            groups = groups[used]
        if times is not None:
            times = times[used]
        if copies is not None:
            copies = copies[used]
        fraction = min(fraction, MAX_SCORED_ROWS / len(used))
        split = holdout.split_rows(rows.y[used].astype("int64"), groups, times, copies, fraction, rng)
        parts = np.full(len(rows), -1, "int32")
        parts[used] = split.parts
        is_held = np.zeros(len(rows), bool)
        is_held[used] = split.held_once()
        return cls(rows, parts, is_held, in_order=times is not None, validation=None, how=split.how)

    def beside(self, validation: LabelledRows) -> Self:
        """Returns the same parts with none held out, and with `validation` to stop on."""
        none = np.zeros_like(self.is_held)
        return dataclasses.replace(self, is_held=none, validation=validation, how="the validation data")

    @property
    def allows_folds(self) -> bool:
        """Whether any part may be held out in turn."""
        return not self.in_order and self.validation is None

    @property
    def ends_on_all(self) -> bool:
        """Whether the held-out rows are the latest, which the final model must not miss."""
        return self.in_order and self.validation is None

    def first_parts(self, most_rows: int) -> np.ndarray:
        """Returns a mask of the held-out rows, and of as many further parts as fit into `most_rows`."""
        is_used = self.parts >= 0
        running_sizes = np.cumsum(np.bincount(self.parts[is_used]))
        fitting = np.count_nonzero(running_sizes <= most_rows)
        return self.is_held | (is_used & (self.parts < fitting))

    def sample(self, most_rows: int) -> Sample:
        """Loads the first parts into memory, with at least one beyond those that are held out."""
        last_held = self.parts[self.is_held].max(initial=0)
        is_needed = (self.parts >= 0) & (self.parts <= last_held + 1)
        mask = self.first_parts(most_rows) | is_needed
        parts = self.parts[mask]
        count = parts.max() + 1
        blocks = parts * min(count, _BLOCKS) // count
        if self.in_order:
            blocks = blocks.max() - blocks
        if self.ends_on_all:
            blocks[self.is_held[mask]] = blocks.max() + 1
        return Sample(self.rows.taken(mask), mask, blocks)
