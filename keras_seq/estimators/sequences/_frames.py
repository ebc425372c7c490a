"""Recordings laid end to end."""

import dataclasses
from typing import Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Frames:
    """Recordings in one array each for the inputs, targets and weights. NaN is missing.

    Attributes:
        x, y: `(frames, features)` and `(frames, outputs)`. A classifier's `y` is one column of class numbers.
        weights: `(frames,)`, and 0 where there is no target.
        edges: Where each recording starts, and then the number of frames.
    """

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    edges: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    def followed_by(self, other: Self) -> Self:
        """Returns these recordings and then those of `other`."""
        return type(self)(
            x=np.concatenate([self.x, other.x]),
            y=np.concatenate([self.y, other.y]),
            weights=np.concatenate([self.weights, other.weights]),
            edges=np.concatenate([self.edges, other.edges[1:] + len(self)]),
        )

    def by_recording(self, values: np.ndarray) -> list[np.ndarray]:
        """Splits an array that has an entry for each frame into one array for each recording."""
        return np.split(values, self.edges[1:-1])

    def owners(self, frames: np.ndarray) -> np.ndarray:
        """Returns the number of each frame's recording."""
        return np.searchsorted(self.edges, frames, side="right") - 1

    def ages(self) -> np.ndarray:
        """Returns, for each frame, how many frames of its recording come before it."""
        return np.arange(len(self)) - np.repeat(self.edges[:-1], np.diff(self.edges))

    def shifted(self, frames: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Returns the `(frames, offsets)` numbers of the frames at these offsets, clipped to each recording."""
        owners = self.owners(frames)[:, None]
        return np.clip(frames[:, None] + offsets, self.edges[owners], self.edges[owners + 1] - 1)


def thinned(rows: np.ndarray, most: int, run: int) -> np.ndarray:
    """Returns up to about `most` of the rows, in evenly spaced runs of the length `run`."""
    run_numbers = np.arange(len(rows)) // run
    stride = 1 + len(rows) // most
    return rows[run_numbers % stride == 0]
