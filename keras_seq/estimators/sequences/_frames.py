"""Recordings laid end to end, the stretches of them that are held out, and windows of them."""

import dataclasses
import itertools
from typing import Self

import numpy as np

# With this many recordings, whole ones are held out, and a model has enough beginnings to learn from.
MANY_RECORDINGS = 10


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
        x, y, weights = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in ("x", "y", "weights"))
        return type(self)(x, y, weights, np.concatenate([self.edges, other.edges[1:] + len(self)]))

    def owners(self, frames: np.ndarray) -> np.ndarray:
        """The number of each frame's recording."""
        return np.searchsorted(self.edges, frames, side="right") - 1

    def ages(self) -> np.ndarray:
        """How many frames of its recording come before each."""
        return np.arange(len(self)) - np.repeat(self.edges[:-1], np.diff(self.edges))

    def shifted(self, frames: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """`(frames, offsets)` numbers of the frames that far from each, kept within its recording."""
        owners = self.owners(frames)[:, None]
        return np.clip(frames[:, None] + offsets, self.edges[owners], self.edges[owners + 1] - 1)


def deal_parts(frames: Frames, groups: np.ndarray | None, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Gives each frame the number of a part, each about `fraction` of the targets. Every part from 0 on has some.

    A part is made of whole `groups`, which number the frames; or of whole recordings if there are many; or else of
    stretches from all over the time line.
    """
    count, scored = max(2, round(1 / fraction)), frames.weights > 0
    if groups is None and len(frames.edges) > MANY_RECORDINGS:
        groups = frames.owners(np.arange(len(frames)))
        groups = groups if len(np.unique(groups[scored])) >= MANY_RECORDINGS else None
    if groups is not None:
        known = np.unique(groups[scored])
        if len(known) < 2:
            raise ValueError("`groups` must name two groups or more that have targets, so that one can be held out.")
        parts = np.zeros(groups.max() + 1, int)
        parts[rng.permutation(known)] = np.arange(len(known)) % count
        return parts[groups]
    total = int(scored.sum())
    count = min(count, total)
    stretches = count * int(np.clip(total // (400 * count), min(2, total // count), 20))
    stretch = np.maximum(np.cumsum(scored) - 1, 0) * stretches // total
    # The first stretch is the last part's, since a model that has seen no input yet is at its worst there.
    return (count - 1 - stretch) % count


@dataclasses.dataclass(frozen=True)
class Windows:
    """Each scores up to `scored` frames, after `warmup` for the state to settle and before `delay` to look ahead."""

    frames: Frames
    warmup: int
    scored: int
    delay: int

    def __len__(self) -> int:
        return self.warmup + self.scored + self.delay

    def spans(self, wanted: np.ndarray, stride: int) -> np.ndarray:
        """The start and end of what each window scores, `stride` apart. Only those that hold a `wanted` frame."""
        edges, totals = self.frames.edges, np.concatenate([[0], np.cumsum(wanted)])
        # Overlapping windows begin before their recording, so that its first frames are scored as often as any.
        lead = self.scored - stride
        by_recording = [np.arange(start - lead, end, stride) for start, end in itertools.pairwise(edges)]
        firsts, owners = (
            np.concatenate(by_recording),
            np.repeat(np.arange(len(edges) - 1), list(map(len, by_recording))),
        )
        starts, ends = np.maximum(firsts, edges[owners]), np.minimum(firsts + self.scored, edges[owners + 1])
        return np.stack([starts, ends], axis=1)[totals[ends] > totals[starts]]

    def cut(self, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `(windows, 2)` spans, the number of each window's frames, and a mask of those in its span.

        A window near its recording's start begins there, as a prediction does. Past the end it repeats the last frame.
        """
        starts = self.frames.shifted(spans[:, 0], np.array([-self.warmup]))[:, 0]
        places = starts[:, None] + np.arange(len(self))
        return self.frames.shifted(starts, np.arange(len(self))), (places >= spans[:, :1]) & (places < spans[:, 1:])
