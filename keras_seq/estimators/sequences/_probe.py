"""Finds out with linear filters, in a second or two, how far back and how far ahead the targets' causes lie."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, signal

from keras_seq.estimators._base import blas
from keras_seq.estimators.sequences._frames import Frames

_MEMORIES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_DELAYS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_PENALTIES = (1e-6, 1e-3, 1e-1)
# Of a longer delay that the user has set, the filters see only this much.
_MAX_LOOK_AHEAD = 256
_MAX_FRAMES = 6000
# The filters lead from this many mixtures of the inputs to this many of the targets.
_MAX_DIRECTIONS = 4
_MAX_TARGETS = 8
# A longer filter must lower the held-out error by this share to count as better.
_MEMORY_GAIN = 0.01
_DELAY_GAIN = 0.03
# Shorter recordings fit into a window anyway, and longer ones would take too long as one.
_LENGTHS_TO_INTEGRATE = (512, 300_000)
_MAX_SUMMED_FEATURES = 32
_TIME_CONSTANTS = (1, 4, 16, 64)
_ROWS_FOR_A_COEFFICIENT = 20
_EARLIER_SHARE = 0.7
# The sums must leave under this share of the later targets' variance, and of what is left without them.
_LEFT_BY_SUMS = 0.1


class Findings(NamedTuple):
    """What the linear filters have shown.

    Attributes:
        memory, delay: The frames before and after a target that help to predict it.
        unexplained: The share of the held-out targets' variance that the best filter leaves.
    """

    memory: int
    delay: int
    unexplained: float


@blas.one_thread()
def probe(
    frames: Frames, targets: Callable[[np.ndarray], np.ndarray], train: np.ndarray, held: np.ndarray, delay: int | None
) -> Findings:
    """Fits filters of several lengths, and finds the shortest that does about as well as any.

    Args:
        frames: With standardised inputs that have no NaN.
        targets: Gives the standardised targets of some frames.
        train, held: Masks of the frames to fit on, and to judge by.
        delay: The look-ahead, or None to choose one.
    """
    train = _some_rows(train)
    held = _some_rows(held)
    reach = min(int(np.median(np.diff(frames.edges))), len(train) // 4)
    memories = [each for each in _MEMORIES if each <= max(1, reach)]
    delays = [each for each in _DELAYS if each <= reach // 2]
    if delay is not None:
        delays = [delay]
    offsets = np.arange(1 - memories[-1], min(delays[-1], _MAX_LOOK_AHEAD) + 1)

    y, held_y = _main_targets(targets, train, held)
    signals = _relevant(frames, y, train, offsets)

    def lagged_at(rows: np.ndarray) -> np.ndarray:
        return signals[frames.shifted(rows, offsets)].reshape(len(rows), -1).astype("float64")

    lagged = lagged_at(train)
    held_lagged = lagged_at(held)
    gram = lagged.T @ lagged / len(train)
    cross = lagged.T @ y / len(train)

    def error(memory: int, ahead: int) -> float:
        kept = np.repeat((offsets > -memory) & (offsets <= ahead), signals.shape[1])
        own_gram = gram[np.ix_(kept, kept)]
        own_inputs = held_lagged[:, kept]
        errors = []
        for penalty in _PENALTIES:
            factor = linalg.cho_factor(own_gram + penalty * np.eye(len(own_gram)))
            predictions = own_inputs @ linalg.cho_solve(factor, cross[kept])
            errors.append(np.mean((predictions - held_y) ** 2))
        return min(errors) / (np.mean(held_y**2) + 1e-12)

    memory, _ = _shortest({each: error(each, delays[0]) for each in memories}, _MEMORY_GAIN)
    ahead, unexplained = _shortest({each: error(memory, each) for each in delays}, _DELAY_GAIN)
    return Findings(memory, ahead, unexplained)


@blas.one_thread()
def integrates(frames: Frames, targets: Callable[[np.ndarray], np.ndarray], train: np.ndarray) -> bool:
    """Whether sums of the inputs since the start explain the targets, where recent inputs and the time alone do not.

    It fits the earlier frames and judges by the later ones, since between its neighbours any drift looks explained.
    """
    shortest, longest = _LENGTHS_TO_INTEGRATE
    rows = _some_rows(train)
    has_enough_rows = len(rows) > _ROWS_FOR_A_COEFFICIENT * frames.x.shape[1] * (len(_TIME_CONSTANTS) + 1)
    is_small = frames.x.shape[1] <= _MAX_SUMMED_FEATURES
    has_suitable_length = shortest < np.diff(frames.edges).max() <= longest
    if not (has_suitable_length and is_small and has_enough_rows):
        return False

    def filtered(decay: float) -> np.ndarray:
        recordings = frames.by_recording(frames.x)
        return np.concatenate([signal.lfilter([1], [1, -decay], each, axis=0) for each in recordings])[rows]

    y = np.nan_to_num(targets(rows))
    cut = int(_EARLIER_SHARE * len(rows))

    def later_error(columns: list[np.ndarray]) -> float:
        x = np.column_stack(columns)
        x /= np.maximum(np.abs(x).max(axis=0), 1e-12)
        slopes = linalg.lstsq(x[:cut], y[:cut], cond=1e-8)[0]
        return float(np.mean((x[cut:] @ slopes - y[cut:]) ** 2))

    recent = [np.ones(len(rows)), frames.ages()[rows], *(filtered(1 - 1 / each) for each in _TIME_CONSTANTS)]
    without_sums = later_error(recent)
    variance = float(y[cut:].var(axis=0).mean())
    if without_sums < _LEFT_BY_SUMS * variance:
        return False
    return later_error([*recent, filtered(1.0)]) < _LEFT_BY_SUMS * min(variance, without_sums)


def _some_rows(mask: np.ndarray) -> np.ndarray:
    """Returns evenly spaced numbers of the frames in the mask."""
    rows = np.flatnonzero(mask)
    return rows[:: 1 + len(rows) // _MAX_FRAMES]


def _main_targets(targets: Callable[[np.ndarray], np.ndarray], train: np.ndarray, held: np.ndarray) -> list[np.ndarray]:
    """Returns the targets' first principal components, for the training rows and for the held-out ones."""
    y = np.nan_to_num(targets(np.concatenate([train, held]))).astype("float64")
    y -= y.mean(axis=0)
    train_y = y[: len(train)]
    _, directions = linalg.eigh(train_y.T @ train_y)
    return np.split(y @ directions[:, -_MAX_TARGETS:], [len(train)])


def _shortest(errors: dict[int, float], gain: float) -> tuple[int, float]:
    """Returns the first length whose error is within `gain` of the least, and that least error."""
    best = min(errors.values())
    good_enough = best * (1 + gain) + 1e-7
    return next(length for length, error in errors.items() if error <= good_enough), best


def _relevant(frames: Frames, y: np.ndarray, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns the few mixtures of the inputs and their absolute values that covary most with `y` at some lag."""
    sizes = np.abs(frames.x)
    both = np.concatenate([frames.x, sizes - sizes[rows].mean(axis=0)], axis=1)
    if both.shape[1] > _MAX_DIRECTIONS:
        # Of the distant past, every fourth lag is enough.
        lags = offsets[(np.abs(offsets) <= 16) | (offsets % 4 == 0) | (offsets > 0)]
        cross = np.concatenate([both[column].T @ y for column in frames.shifted(rows, lags).T], axis=1)
        directions, _, _ = linalg.svd(cross, full_matrices=False)
        both = both @ directions[:, :_MAX_DIRECTIONS]
    return both / np.maximum(both[rows].std(axis=0), 1e-6)
