"""Windows of recordings, for frame-by-frame models."""

from collections.abc import Iterator

import numpy as np

from keras_seq._core import checks
from keras_seq._core.labels import check_class_labels
from keras_seq._core.sequences import as_sequences, check_finite
from keras_seq._core.types import ArrayLike, Dataset
from keras_seq.data._loading.dataset import make_dataset
from keras_seq.data._loading.source import Source


def window_dataset(
    inputs: ArrayLike,
    targets: ArrayLike,
    length: int,
    stride: int | None = None,
    warmup: int = 0,
    short: str = "error",
    *,
    lookahead: int = 0,
    batch_size: int = 32,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
    repeat: bool = False,
) -> Dataset:
    """Cuts aligned recordings into windows, as they are needed. No window crosses from one sequence to the next.

    Unshuffled windows score every frame after a sequence's first `warmup` once, unless `stride` leaves some out.
    Shuffled, an epoch has as many windows, each drawn uniformly from every valid start.

    Args:
        inputs: One `(time, features)` array or DataFrame; a list of them of unequal length, such as `load_sequences`
            returns; or a `groupby`, whose keys are left out. NaN is passed on as missing.
        targets: Likewise, with the same lengths: numbers, or class numbers. NaN is passed on, and a frame whose targets
            are all NaN weighs nothing.
        length: Frames in a window.
        stride: Frames between fixed windows: by default the number that a window scores. Less gives more windows, and
            more leaves frames out.
        warmup: Frames at the start of each window that weigh nothing in the loss, while the model's state settles.
        short: What to do with a sequence shorter than `length`: `"error"`, `"skip"`, or `"pad"` with copies of its
            last frame, which weigh nothing.
        lookahead: Frames at the end of each window that weigh nothing, unless the sequence ends there. Set it to the
            model's `delay`, because the input that those frames need lies outside the window.
        batch_size, shuffle, seed, drop_remainder, repeat: As in `array_dataset`.

    Returns:
        A dataset of float32 `(inputs, targets, weights)`, with weights of shape `(batch, length)`.

    Example:

    >>> x, y, weights = next(window_dataset(np.arange(7), np.arange(7), length=4, warmup=1).as_numpy_iterator())
    >>> x[..., 0].tolist(), weights.tolist()
    ([[0.0, 1.0, 2.0, 3.0], [3.0, 4.0, 5.0, 6.0]], [[0.0, 1.0, 1.0, 1.0], [0.0, 1.0, 1.0, 1.0]])
    """
    length = checks.integer("length", length)
    scored = length - checks.integer("warmup", warmup, 0) - checks.integer("lookahead", lookahead, 0)
    if scored < 1:
        raise ValueError(
            "`warmup` must be less than length - lookahead, or no frame would be scored. "
            f"Received: warmup={warmup}, length={length}, lookahead={lookahead}"
        )
    stride = scored if stride is None else checks.integer("stride", stride)
    checks.choice("short", short, ["error", "skip", "pad"])
    inputs, targets = as_sequences("inputs", inputs), as_sequences("targets", targets)
    if len(inputs) != len(targets):
        raise ValueError(f"`inputs` has {len(inputs)} sequences, but `targets` has {len(targets)}.")
    for i, (x, y) in enumerate(zip(inputs, targets, strict=True)):
        if len(x) != len(y):
            raise ValueError(f"Sequence {i} has {len(x)} frames in `inputs`, but {len(y)} in `targets`.")
        if len(x) < length and short == "error":
            raise ValueError(
                f"Sequence {i} has {len(x)} frames, fewer than length={length}. Shorten the windows, or pass "
                'short="skip" or short="pad".'
            )
    check_finite("inputs", inputs, allow_nan=True)
    check_finite("targets", targets, allow_nan=True)
    if any(map(len, targets)) and all(y.dtype.kind == "f" and np.isnan(y).all() for y in targets):
        raise ValueError("`targets` must hold at least one target. All are missing.")
    fewest = warmup + 1 if short == "pad" else length
    pairs = [(x, y) for x, y in zip(inputs, targets, strict=True) if len(x) >= fewest]
    if not pairs:
        raise ValueError(f"Every sequence is shorter than {fewest} frames, so there is no window.")
    source = _Windows(pairs, length, stride, warmup, length - lookahead)
    return make_dataset(source, batch_size, shuffle, seed, drop_remainder, repeat)


class _Windows(Source):
    """Windows that score their frames from `warmup` up to `end`, or up to the last one of their sequence."""

    def __init__(
        self, pairs: list[tuple[np.ndarray, np.ndarray]], length: int, stride: int, warmup: int, end: int
    ) -> None:
        self.pairs, self.length, self.stride, self.warmup, self.end = pairs, length, stride, warmup, end
        self.has_gaps = any(y.dtype.kind == "f" and np.isnan(y.min(initial=0)) for _, y in pairs)
        self.frames = np.array([len(x) for x, _ in pairs])
        self.last_start = np.maximum(self.frames - length, 0)
        # Running totals over the sequences, of valid starts and of fixed windows.
        self.starts = np.cumsum([0, *(self.last_start + 1)])
        # A last window is moved back to fit, unless the stride leaves frames out anyway.
        later = self.last_start // stride if stride > end - warmup else -(-self.last_start // stride)
        self.windows = np.cumsum([0, *(later + 1)])
        self.size = int(self.windows[-1])
        self.columns = [*(("float32", (length, array.shape[1])) for array in pairs[0]), ("float32", (length,))]

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        drawn = None if rng is None else rng.randint(0, self.starts[-1], self.size, dtype="int64")
        for first in range(start, self.size, step):
            numbers = np.arange(first, min(first + step, self.size))
            if drawn is None:
                owners, ranks = _locate(self.windows, numbers)
                starts = np.minimum(ranks * self.stride, self.last_start[owners])
                # Frames that the window before has scored weigh nothing.
                unscored = np.where(ranks == 0, self.warmup, (ranks - 1) * self.stride + self.end - starts)
                unscored = np.maximum(unscored, self.warmup)
            else:
                owners, starts = _locate(self.starts, drawn[numbers])
                unscored = np.full(len(numbers), self.warmup)
            steps = np.arange(self.length)
            ends = np.where(starts == self.last_start[owners], self.frames[owners], self.end)
            weights = (steps >= unscored[:, None]) & (steps < ends[:, None])
            targets = self._cut(1, owners, starts)
            if self.has_gaps:
                weights &= ~np.isnan(targets).all(axis=-1)
            yield [self._cut(0, owners, starts), targets, weights.astype("float32")]

    def check_labels(self, num_classes: int) -> None:
        for i, (_, y) in enumerate(self.pairs):
            if y.shape[1] == 1:
                check_class_labels(
                    np.where(np.isnan(y) | (y == -1), 0, y), num_classes, f"sequence {i} of `targets`", "Frame"
                )

    def _cut(self, side: int, owners: np.ndarray, starts: np.ndarray) -> np.ndarray:
        block = np.empty((len(starts), self.length, self.pairs[0][side].shape[1]), "float32")
        for window, owner, start in zip(block, owners.tolist(), starts.tolist(), strict=True):
            frames = self.pairs[owner][side][start : start + self.length]
            window[: len(frames)] = frames
            if len(frames) < self.length:
                window[len(frames) :] = frames[-1]
        return block


def _locate(totals: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For things numbered across all sequences: the sequence of each, and its number within it."""
    owners = np.searchsorted(totals, numbers, side="right") - 1
    return owners, numbers - totals[owners]
