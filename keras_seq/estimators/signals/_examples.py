"""The signals of one `fit`, with their targets."""

import dataclasses
import hashlib
from typing import Self

import numpy as np

from keras_seq._core.types import Nest


@dataclasses.dataclass(frozen=True)
class Examples:
    """Some rows of an array of signals, which is shared and not copied.

    Attributes:
        source: `(examples, time, channels)`: the centred channels that members see.
        rows: The rows of `source` that these examples are.
        y: Class numbers, or `(rows, outputs)` targets.
        static: `(rows, width)` facts, if there are any.
    """

    source: np.ndarray
    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    static: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        static = None if self.static is None else self.static[chosen]
        return type(self)(self.source, self.rows[chosen], self.y[chosen], self.weights[chosen], static)

    @property
    def x(self) -> np.ndarray:
        return self.source[self.rows]

    @property
    def inputs(self) -> Nest:
        """The inputs of a member's model: the signals, and the static facts if there are any."""
        if self.static is None:
            return self.x
        return self.x, self.static

    def distinct(self, groups: np.ndarray | None = None) -> Self:
        """Merges copies of an example and adds up their weights. Drops those of weight 0, and shuffles the rest.

        A copy that stayed in training would give away the one that is held out. The order depends on the content alone.
        `groups` has a number for each row of `source`.
        """
        kept = self[self.weights > 0]
        beside = [kept.y]
        if groups is not None:
            beside.append(groups[kept.rows])
        if kept.static is not None:
            beside.append(kept.static)
        keys = []
        for i, row in enumerate(kept.rows):
            content = kept.source[row].tobytes() + b"".join(part[i].tobytes() for part in beside)
            keys.append(hashlib.sha1(content, usedforsecurity=False).digest())
        _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(copies, kept.weights)
        return dataclasses.replace(kept[firsts], weights=weights / weights.mean())
