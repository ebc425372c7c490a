"""The signals of one `fit`, with their targets, and how they are split."""

import dataclasses
import hashlib
from typing import Self

import numpy as np

from keras_seq.estimators._base.targets import hold_out

#: Up to this many signals, a ridge head leaves out each in turn. No more than this many are held out and scored.
FEW = 4096


@dataclasses.dataclass(frozen=True)
class Examples:
    """Some rows of an array of signals, which is shared and never copied whole.

    Attributes:
        y: Class numbers, or `(rows, outputs)` targets.
    """

    source: np.ndarray
    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        groups = None if self.groups is None else self.groups[chosen]
        return type(self)(self.source, self.rows[chosen], self.y[chosen], self.weights[chosen], groups)

    @property
    def x(self) -> np.ndarray:
        return self.source[self.rows]

    def distinct(self) -> Self:
        """One of each example that has weight, with the weight of all its copies, in an order that looks random.

        A copy that stayed in training would give away the one that is held out. The order depends on the content alone.
        """
        kept = self[self.weights > 0]
        groups = np.zeros(len(kept)) if kept.groups is None else kept.groups
        keys = [
            hashlib.sha1(kept.source[row].tobytes() + y.tobytes() + group.tobytes(), usedforsecurity=False).digest()
            for row, y, group in zip(kept.rows, kept.y, groups, strict=True)
        ]
        _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(copies, kept.weights)
        return dataclasses.replace(kept[firsts], weights=weights / weights.mean())


@dataclasses.dataclass(frozen=True)
class Split:
    """Which examples train, and which judge.

    Attributes:
        everything: All that may be trained on.
        train: What is left of it without the held-out rows.
        held: What the members are weighed on.
        places: Where `held` lies in `everything`, or None if it is the user's validation data.
    """

    everything: Examples
    train: Examples
    held: Examples
    places: np.ndarray | None


def split(examples: Examples, validation: Examples | None, fraction: float | None, seed: int) -> Split:
    """With no `fraction`, every example is scored, which suits members that can leave each out in turn."""
    one_group = examples.groups is not None and len(np.unique(examples.groups)) == 1
    if validation is not None:
        examples = dataclasses.replace(examples, groups=None) if one_group else examples
        return Split(examples, examples, validation[:FEW], None)
    if one_group:
        raise ValueError("`groups` must name two groups or more, so that one can be held out. All are the same.")
    if fraction is None:
        return Split(examples, examples, examples, np.arange(len(examples)))
    labels = examples.y if examples.y.ndim == 1 else np.zeros(len(examples), int)
    held = hold_out(min(FEW, round(fraction * len(examples))), labels, examples.groups, np.random.default_rng(seed))
    places = np.flatnonzero(held)[:FEW]
    return Split(examples, examples[~held], examples[places], places)
