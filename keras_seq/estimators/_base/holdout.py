"""Chooses what is held out, for every estimator. docs/estimators.md has the table of cases."""

import dataclasses
import math
from typing import NamedTuple, Self, TypeGuard

import numpy as np
import pandas as pd

#: With this many recordings, whole ones are held out, and a model has enough beginnings to learn from.
MANY_RECORDINGS = 10

# Without a part that holds more than this share of a class, too little is left to learn the class from.
_MOST_OF_A_CLASS = 0.9
# Up to this many signals, no one can be spared as a neighbour, and each is left out alone.
_FEW_SIGNALS = 30
# The neighbours of a run of signals: a third of its length on each side, and no more than this many.
_MAX_NEIGHBOURS = 16
# A part of a recording is made of up to this many stretches, each of about this many frames or more.
_MAX_STRETCHES = 20
_STRETCH_FRAMES = 400
# A member that is scored only once needs this many groups, as long as they are not more than this share of the rows.
_GROUPS_TO_JUDGE_BY = 5
_MAX_HELD_SHARE = 0.25
_GOLDEN_RATIO = 0.6180339887


class Spans(NamedTuple):
    """Where each example lies on one line. Two that overlap are too alike to be on different sides."""

    starts: np.ndarray
    ends: np.ndarray


@dataclasses.dataclass(frozen=True)
class Split:
    """Deals the rows into parts, each of which may be held out from the others.

    Attributes:
        how: What is held out, in words.
        parts: Each row's part, from 0. A member that holds out only one takes part 0.
        units: Each row's unit, a piece of its part. A member that can afford it leaves out each unit in turn.
        has_groups: Whether the units are whole groups, and so differ more from each other than rows do.
        spans: The neighbours of held-out rows, as far as these tell, are not trained on either.
    """

    how: str
    parts: np.ndarray
    units: np.ndarray
    has_groups: bool = False
    spans: Spans | None = None

    def excluded(self, held: np.ndarray) -> np.ndarray:
        """Extends a mask of held-out rows by their neighbours, which may not be trained on either."""
        if self.spans is None or not held.any():
            return held
        starts, ends = self.spans
        order = np.argsort(starts[held])
        furthest_ends = np.maximum.accumulate(ends[held][order])
        begun_before = np.searchsorted(starts[held][order], ends)
        overlaps = (begun_before > 0) & (furthest_ends[begun_before - 1] > starts)
        return held | overlaps

    def held_once(self) -> np.ndarray:
        """Returns the mask for a member that holds out only once: part 0, and more if it has too few groups."""
        last = 0
        while self.has_groups:
            held = self.parts <= last
            has_enough = len(np.unique(self.units[held])) >= _GROUPS_TO_JUDGE_BY
            next_is_too_much = np.mean(self.parts <= last + 1) > _MAX_HELD_SHARE
            if has_enough or next_is_too_much:
                break
            last += 1
        return self.parts <= last

    def taken(self, rows: np.ndarray) -> Self:
        """Returns the split of some of the rows."""
        spans = self.spans and Spans(self.spans.starts[rows], self.spans.ends[rows])
        return dataclasses.replace(self, parts=self.parts[rows], units=self.units[rows], spans=spans)


def split_signals(
    labels: np.ndarray, groups: np.ndarray | None, windows: Spans | None, fraction: float, rng: np.random.Generator
) -> Split:
    """Holds out whole groups, or else runs of neighbours within each class.

    Args:
        labels: Class numbers, or all 0, in the order in which the user gave the signals.
        groups: Group numbers.
        windows: Where each signal lay in its log, if it is a window.
        fraction: The share of the signals in a part.
        rng: Deals the groups.
    """
    if windows is None:
        order = np.arange(len(labels))
        within = "runs of neighbours within each class"
    else:
        order = np.argsort(windows.starts, kind="stable")
        within = "unbroken stretches"
    if _are_several(groups):
        split = _whole_groups("whole groups", groups, labels, fraction, rng)
        split, is_in_run = _spread_lonely_classes(split, labels, order, fraction, within)
    elif windows is None and len(labels) <= _FEW_SIGNALS:
        return _finished(Split("each signal in turn", _runs(labels, order, fraction), order))
    else:
        parts = _runs(labels, order, fraction)
        split = Split(within, parts, parts)
        is_in_run = np.ones(len(labels), bool)
    if windows is None:
        spans = _neighbourhoods(labels, is_in_run, fraction)
        return _finished(dataclasses.replace(split, spans=spans))
    how = split.how
    if is_in_run.any():
        how += ", without the windows that overlap them"
    return _finished(dataclasses.replace(split, how=how, spans=windows))


def split_frames(
    labels: np.ndarray, groups: np.ndarray | None, recordings: np.ndarray, fraction: float, rng: np.random.Generator
) -> Split:
    """Holds out whole groups, or whole recordings if there are many, or else stretches from all over the time line.

    Takes the frames that have a target, in order, with the number of each one's recording.
    """
    if _are_several(groups):
        split = _whole_groups("whole groups", groups, labels, fraction, rng)
    elif len(np.unique(recordings)) >= MANY_RECORDINGS:
        split = _whole_groups("whole recordings", recordings, labels, fraction, rng)
    else:
        split = _stretches(len(labels), fraction)
    split, _ = _spread_lonely_classes(split, labels, np.arange(len(labels)), fraction, "unbroken stretches")
    return _finished(split)


def split_rows(
    labels: np.ndarray,
    groups: np.ndarray | None,
    times: np.ndarray | None,
    copies: np.ndarray | None,
    fraction: float,
    rng: np.random.Generator,
) -> Split:
    """Holds out a table's latest rows, or whole groups, or else rows at random from each class.

    `copies` has the same number for all the copies of a row, which then stay together.
    """
    if not _are_several(groups):
        groups = None
    if times is not None:
        split = _latest(times, groups, fraction)
    elif groups is not None:
        split = _whole_groups("whole groups", groups, labels, fraction, rng)
    elif copies is not None:
        split = _whole_groups("rows at random, each with its copies", copies, labels, fraction, rng)
    else:
        parts = _runs(labels, rng.permutation(len(labels)), fraction)
        return _finished(Split("rows at random", parts, parts))
    order = np.arange(len(labels))
    if times is not None:
        order = np.argsort(times, kind="stable")
    split, _ = _spread_lonely_classes(split, labels, order, fraction, "runs of rows")
    return _finished(split)


def _are_several(groups: np.ndarray | None) -> TypeGuard[np.ndarray]:
    return groups is not None and groups.min() != groups.max()


def _parts_at(shares: np.ndarray, fraction: float) -> np.ndarray:
    """Returns each row's part, from its relative position in some order, which is between 0 and 1."""
    return np.floor(shares / fraction + 1e-9).astype("int32")


def _ranks(labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Returns how many rows of the same class come before each row in `order`."""
    by_class = order[np.argsort(labels[order], kind="stable")]
    sizes = np.bincount(labels)
    ranks = np.empty(len(labels), "int64")
    ranks[by_class] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


def _runs(labels: np.ndarray, order: np.ndarray, fraction: float) -> np.ndarray:
    """Cuts each class into runs along `order`. Part 0 is the last run of every class."""
    sizes = np.bincount(labels)
    # Small classes start at different places, so that all parts fill alike. A class of one goes into the last part.
    staggered = (0.5 + _GOLDEN_RATIO * np.arange(len(sizes))) % 1
    starts = np.where(sizes > 1, staggered, 1 - 1e-6)
    ranks_from_end = _ranks(labels, order[::-1])
    return _parts_at((ranks_from_end + starts[labels]) / sizes[labels], fraction)


def _neighbourhoods(labels: np.ndarray, is_in_run: np.ndarray, fraction: float) -> Spans:
    """Returns spans by which a signal in a run overlaps the nearest other signals of its class."""
    reach = np.minimum(np.bincount(labels) * fraction // 3, _MAX_NEIGHBOURS).astype("int64")
    apart = len(labels) + _MAX_NEIGHBOURS + 1
    starts = labels * apart + _ranks(labels, np.arange(len(labels)))
    return Spans(starts, starts + 1 + reach[labels] * is_in_run)


def _whole_groups(how: str, groups: np.ndarray, labels: np.ndarray, fraction: float, rng: np.random.Generator) -> Split:
    """Deals the groups at random, and so that those of each class are spread over all the parts."""
    _, units, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    usual_labels = np.round(np.bincount(units, labels) / sizes).astype("int64")
    ranks = _ranks(usual_labels, rng.permutation(len(sizes)))
    places_in_class = (ranks + rng.random(len(sizes))) / np.bincount(usual_labels)[usual_labels]
    order = np.argsort(places_in_class)
    middles = np.empty(len(sizes))
    middles[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / len(groups)
    return Split(how, _parts_at(middles, fraction)[units], units, has_groups=True)


def _stretches(frames: int, fraction: float) -> Split:
    """Cuts the time line into stretches, and deals them to the parts in turn."""
    count = min(frames, max(2, round(1 / fraction)))
    affordable = frames // (_STRETCH_FRAMES * count)
    fewest = min(2, frames // count)
    in_a_part = int(np.clip(affordable, fewest, _MAX_STRETCHES))
    units = np.arange(frames) * (count * in_a_part) // frames
    # The first stretch is the last part's, since a model that has seen no input yet is at its worst there.
    return Split("unbroken stretches", (count - 1 - units) % count, units)


def _latest(times: np.ndarray, groups: np.ndarray | None, fraction: float) -> Split:
    """Splits by time, with the latest rows in part 0. Ties go by row, and a group is as late as its first row."""
    ranks = np.empty(len(times), "int64")
    ranks[np.argsort(times, kind="stable")] = np.arange(len(times))
    if groups is None:
        parts = _parts_at(1 - (ranks + 0.5) / len(times), fraction)
        return Split("the latest rows", parts, parts)
    firsts = pd.Series(ranks).groupby(groups).transform("min")
    parts = _parts_at(1 - (firsts.rank().to_numpy() - 0.5) / len(times), fraction)
    return Split("the latest groups", parts, groups, has_groups=True)


def _spread_lonely_classes(
    split: Split, labels: np.ndarray, order: np.ndarray, fraction: float, within: str
) -> tuple[Split, np.ndarray]:
    """Cuts a class that lies in one part into runs, since it could not be learned with that part held out.

    Returns the new split, and a mask of the rows that are now in runs.
    """
    class_and_part = labels * np.int64(split.parts.max() + 1) + split.parts
    _, cells, cell_sizes = np.unique(class_and_part, return_inverse=True, return_counts=True)
    class_sizes = np.bincount(labels)
    is_lonely = cell_sizes[cells] > _MOST_OF_A_CLASS * class_sizes[labels]
    if not is_lonely.any():
        return split, is_lonely
    own_labels = np.where(is_lonely, labels + 1, 0)
    runs = _runs(own_labels, order, fraction)
    # A run joins the part of its number, so the other parts must be numbered without gaps.
    others = np.zeros(len(labels), "int64")
    others[~is_lonely] = np.unique(split.parts[~is_lonely], return_inverse=True)[1]
    parts = np.where(is_lonely, runs, others)
    units = np.where(is_lonely, split.units.max() + 1 + runs, split.units)
    if is_lonely.mean() > 0.5:
        return Split(within, parts, units), is_lonely
    how = split.how
    if how != within:
        how += f", and {within} of a class that lies in one"
    return Split(how, parts, units, split.has_groups), is_lonely


def _finished(split: Split) -> Split:
    """Numbers the parts without gaps. If there is only one, it cuts the rows into halves."""
    is_present = np.bincount(split.parts) > 0
    if is_present.sum() > 1:
        new_numbers = np.cumsum(is_present, dtype="int32") - 1
        return dataclasses.replace(split, parts=new_numbers[split.parts])
    rows = len(split.parts)
    is_in_first_half = np.arange(rows) < math.ceil(rows / 2)
    parts = is_in_first_half.astype("int32")
    return dataclasses.replace(split, parts=parts, units=parts)
