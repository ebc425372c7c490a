"""How a table says that a value is missing: by a word, or by a code such as -999."""

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

#: A cell that holds one of these, in any letter case, is missing.
WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "\\n", "?")
#: These are missing only in a column of numbers or dates. Among words, "none" is often a class or a category.
WORDS_AMONG_NUMBERS = (*WORDS, "none", "-")

#: What `na_values` takes.
NaValues: TypeAlias = Iterable[str | float] | str | float | None

# A few repeats suffice for a value that is ten times as far from the others as they are from each other.
_REMOTE_RANGES = 10
_REMOTE_MIN_COUNT = 2
_REMOTE_MIN_LEVELS = 8
# A nearer one must be frequent, and the others must be dense enough for the gap to stand out. The census's top code
# for capital gains fills 0.5% of its column, and the UCI air quality log's -200 fills 4% or more.
_NEAR_MIN_SHARE = 0.01
_NEAR_MIN_COUNT = 5
_NEAR_MIN_LEVELS = 20
_NEAR_STEPS = 10
_NEAR_TAIL = 0.1


def checked_na_values(na_values: NaValues) -> list[str] | None:
    """The values of the argument `na_values` as text, or None if it is None."""
    if na_values is None:
        return None
    if isinstance(na_values, str) or not isinstance(na_values, Iterable):
        na_values = [na_values]
    values = list(na_values)
    are_scalars = all(isinstance(value, str | int | float | np.number) for value in values)
    if not are_scalars or isinstance(na_values, dict):
        raise ValueError(f"`na_values` must be a list of numbers or words. Received: na_values={na_values!r}")
    return [str(value).strip() for value in values]


def listed_numbers(na_values: Iterable[str]) -> list[float]:
    """The numbers among checked `na_values`, which may have a decimal comma."""
    numbers = []
    for value in na_values:
        try:
            number = float(value.replace(",", "."))
        except ValueError:
            continue
        if not math.isnan(number):
            numbers.append(number)
    return numbers


def suspected_code(values: np.ndarray, counts: np.ndarray | None = None) -> float | None:
    """Finds a frequent value that lies far from all others, as a logger's code for a missing reading does.

    Zero is never suspected, and neither is a value in a column of only a few levels.

    Args:
        values: The numbers of one column. NaN and infinity are ignored.
        counts: How often each of them occurs, if not once.

    Example:

    >>> suspected_code(np.array([*np.linspace(15, 25, 50), -999, -999, -999]))
    -999.0
    """
    values = np.asarray(values, np.float64).ravel()
    is_finite = np.isfinite(values)
    levels, places = np.unique(values[is_finite], return_inverse=True)
    if len(levels) <= _REMOTE_MIN_LEVELS:
        return None
    weights = None
    if counts is not None:
        weights = counts[is_finite]
    totals = np.bincount(places, weights)
    lowest = (levels[0], totals[0], levels[1:])
    highest = (levels[-1], totals[-1], levels[:-1][::-1])
    for candidate, count, others in (lowest, highest):
        # Halved, so that the distance between the two ends of float64 is finite.
        distances = np.abs(others / 2 - candidate / 2)
        if candidate != 0 and _stands_apart(distances, count, totals.sum()):
            return float(candidate)
    return None


def _stands_apart(distances: np.ndarray, count: float, rows: float) -> bool:
    """Whether a value that fills `count` of `rows` looks like a code, given its rising `distances` to the others."""
    gap = distances[0]
    is_remote = gap / _REMOTE_RANGES > distances[-1] - gap
    if is_remote and count >= _REMOTE_MIN_COUNT:
        return True
    is_frequent = count >= max(_NEAR_MIN_COUNT, _NEAR_MIN_SHARE * rows)
    if not is_frequent or len(distances) < _NEAR_MIN_LEVELS:
        return False
    usual_step = np.median(np.diff(distances))
    tail_width = np.quantile(distances, _NEAR_TAIL) - gap
    return bool(gap / _NEAR_STEPS > usual_step and gap > tail_width)


def code_message(column: object, code: float) -> str:
    """The error message for a column with a `suspected_code`, which names both ways to settle it."""
    shown = f"{code:.17g}"
    if float(f"{code:.15g}") == code:
        shown = f"{code:.15g}"
    return (
        f"Column {column!r} often holds {shown}, far from all its other values. If that stands for a missing value, "
        f"pass na_values=[{shown}]. If it is a real one, pass na_values=[]."
    )
