"""Windows of recordings, for frame-by-frame models."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_seq._core import checks, digests
from keras_seq._core.labels import check_class_labels
from keras_seq._core.sequences import as_sequences, check_finite, paired
from keras_seq._core.types import ArrayLike, Dataset
from keras_seq.data._loading.dataset import make_dataset
from keras_seq.data._loading.source import Source, index_blocks


def window_dataset(
    inputs: ArrayLike,
    targets: ArrayLike,
    length: int,
    stride: int | None = None,
    warmup: int = 0,
    short: str = "error",
    *,
    lookahead: int = 0,
    sample_weight: ArrayLike = None,
    every_frame: bool = False,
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
        lookahead: Frames at the end of each window that weigh nothing, unless the sequence ends there. The `fit`
            and `evaluate` of our models raise it to their `delay`, whose input would lie outside the window.
        sample_weight: A weight for each frame, in the form of `targets`.
        every_frame: Whether each frame that has a target is scored equally often, shuffled or not. That includes a
            sequence's first `warmup`, since a window there starts as a prediction does. Windows with no target are
            left out. It suits many short recordings, and targets that are rare.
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
    if stride is not None:
        stride = checks.integer("stride", stride)
    checks.choice("short", short, ["error", "skip", "pad"])
    sample_weight = paired("sample_weight", sample_weight, inputs)
    targets = as_sequences("targets", paired("targets", targets, inputs))
    inputs = as_sequences("inputs", inputs)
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
    fewest = length
    if short == "pad":
        fewest = 1 if every_frame else warmup + 1
    given = zip(inputs, targets, _frame_weights(sample_weight, inputs), strict=True)
    sequences: list[tuple[np.ndarray, ...]] = [arrays for arrays in given if len(arrays[0]) >= fewest]
    if not sequences:
        raise ValueError(f"Every sequence is shorter than {fewest} frames, so there is no window.")
    kind = _CoveringWindows if every_frame else _RandomWindows
    source = kind(sequences, length, stride, warmup, length - lookahead)
    return make_dataset(source, batch_size, shuffle, seed, drop_remainder, repeat)


def _frame_weights(sample_weight: ArrayLike, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """`(time, 1)` weights for each sequence."""
    if sample_weight is None:
        return [np.broadcast_to(np.float32(1), (len(x), 1)) for x in inputs]
    weights = as_sequences("sample_weight", sample_weight)
    if [each.shape for each in weights] != [(len(x), 1) for x in inputs]:
        raise ValueError("`sample_weight` must have one number for each frame of each sequence of `inputs`.")
    check_finite("sample_weight", weights)
    return weights


class _Places(NamedTuple):
    """For some windows: the sequence of each, its start there, and the steps from `first` to `end` that it scores."""

    owners: np.ndarray
    starts: np.ndarray
    first: np.ndarray
    end: np.ndarray


class _WindowSource(Source):
    """Cuts windows from sequences of inputs, targets and weights. A subclass says where they lie.

    A window scores its steps from `warmup` up to `end`, except at the edges of its sequence.
    """

    def __init__(
        self, sequences: list[tuple[np.ndarray, ...]], length: int, stride: int | None, warmup: int, end: int
    ) -> None:
        self.sequences = sequences
        self.given_stride = stride
        self.stride = stride or end - warmup
        self.length = length
        self.warmup = warmup
        self.end = end
        #: The look-ahead of the model that is reading the windows.
        self.delay = 0
        self.has_gaps = any(y.dtype.kind == "f" and np.isnan(y.min(initial=0)) for _, y, _ in sequences)
        self.frames = np.array([len(x) for x, _, _ in sequences])
        x, y, _ = sequences[0]
        self.columns = [("float32", (length, x.shape[1])), ("float32", (length, y.shape[1])), ("float32", (length,))]

    def places(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[_Places]:
        """As `read`, but only where the windows lie."""
        raise NotImplementedError

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        steps = np.arange(self.length)
        for places in self.places(rng, start, step):
            inputs, targets, weights = (self._cut(side, places) for side in range(3))
            is_scored = (steps >= places.first[:, None]) & (steps < places.end[:, None])
            ends_its_sequence = places.starts + self.length >= self.frames[places.owners]
            is_scored &= (steps < self.length - self.delay) | ends_its_sequence[:, None]
            if self.has_gaps:
                is_scored &= ~np.isnan(targets).all(axis=-1)
            yield [inputs, targets, weights[..., 0] * is_scored]

    def laid_out_for(self, lookahead: int) -> Source:
        end = self.length - lookahead
        if not self.warmup < end < self.end:
            return self
        return type(self)(self.sequences, self.length, self.given_stride, self.warmup, end)

    @contextlib.contextmanager
    def looking_ahead(self, frames: int) -> Iterator[None]:
        cuts_sequences = self.frames.max() > self.length
        if cuts_sequences and self.warmup + frames >= self.length:
            raise ValueError(
                f"Windows must be longer than `warmup` plus the model's `delay`, or no frame's look-ahead lies in its "
                f"window. Received: length={self.length}, warmup={self.warmup}, delay={frames}"
            )
        before = self.delay
        self.delay = frames
        try:
            yield
        finally:
            self.delay = before

    def digest(self) -> int:
        """Of the recordings, since windows in order may hold a frame many times, or never."""
        layout = np.array([self.length, self.warmup, self.end, self.size])
        return digests.of_arrays([layout, *(array for arrays in self.sequences for array in arrays)])

    def check_labels(self, num_classes: int) -> None:
        for i, (_, y, _) in enumerate(self.sequences):
            if y.shape[1] == 1:
                known = np.where(np.isnan(y) | (y == -1), 0, y)
                check_class_labels(known, num_classes, f"sequence {i} of `targets`", "Frame")

    def _cut(self, side: int, places: _Places) -> np.ndarray:
        """Past its sequence's end, a window repeats the last frame."""
        block = np.empty((len(places.starts), self.length, self.sequences[0][side].shape[1]), "float32")
        for window, owner, start in zip(block, places.owners.tolist(), places.starts.tolist(), strict=True):
            frames = self.sequences[owner][side][start : start + self.length]
            window[: len(frames)] = frames
            if len(frames) < self.length:
                window[len(frames) :] = frames[-1]
        return block


class _RandomWindows(_WindowSource):
    """In order, windows `stride` apart. Shuffled, as many that start anywhere."""

    def __init__(
        self, sequences: list[tuple[np.ndarray, ...]], length: int, stride: int | None, warmup: int, end: int
    ) -> None:
        super().__init__(sequences, length, stride, warmup, end)
        stride = self.stride
        self.last_start = np.maximum(self.frames - length, 0)
        # Running totals over the sequences, of valid starts and of fixed windows.
        self.starts = np.cumsum([0, *(self.last_start + 1)])
        # A last window is moved back to fit, unless the stride leaves frames out anyway.
        later = self.last_start // stride if stride > end - warmup else -(-self.last_start // stride)
        self.windows = np.cumsum([0, *(later + 1)])
        self.size = int(self.windows[-1])

    def places(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[_Places]:
        drawn = None if rng is None else rng.randint(0, self.starts[-1], self.size, dtype="int64")
        for numbers in index_blocks(self.size, None, start, step):
            if drawn is None:
                owners, ranks = _locate(self.windows, numbers)
                starts = np.minimum(ranks * self.stride, self.last_start[owners])
                # Frames that the window before has scored weigh nothing.
                first = np.where(ranks == 0, self.warmup, (ranks - 1) * self.stride + self.end - starts)
                first = np.maximum(first, self.warmup)
            else:
                owners, starts = _locate(self.starts, drawn[numbers])
                first = np.full(len(numbers), self.warmup)
            end = np.where(starts == self.last_start[owners], self.frames[owners], self.end)
            yield _Places(owners, starts, first, end)


class _CoveringWindows(_WindowSource):
    """Windows whose scored parts lie `stride` apart, from each sequence's first frame to its last."""

    def __init__(
        self, sequences: list[tuple[np.ndarray, ...]], length: int, stride: int | None, warmup: int, end: int
    ) -> None:
        super().__init__(sequences, length, stride, warmup, end)
        spans = [self._scored_spans(y, weights, self.stride) for _, y, weights in sequences]
        self.owners = np.repeat(np.arange(len(spans)), list(map(len, spans)))
        self.spans = np.concatenate(spans)
        self.size = len(self.spans)

    def _scored_spans(self, targets: np.ndarray, weights: np.ndarray, stride: int) -> np.ndarray:
        """`(windows, 2)`: the frames from which and up to which each window of a sequence scores."""
        scored = self.end - self.warmup
        # Overlapping spans begin before the sequence, so that its first frames are in as many of them as any.
        firsts = np.arange(min(0, stride - scored), len(targets), stride)
        spans = np.clip(np.stack([firsts, firsts + scored], axis=1), 0, len(targets))
        has_target = (weights[:, 0] > 0) & ~np.isnan(targets).all(axis=1)
        targets_before = np.concatenate([[0], np.cumsum(has_target)])
        return spans[targets_before[spans[:, 1]] > targets_before[spans[:, 0]]]

    def places(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[_Places]:
        for numbers in index_blocks(self.size, rng, start, step):
            first, end = self.spans[numbers].T
            starts = np.maximum(first - self.warmup, 0)
            yield _Places(self.owners[numbers], starts, first - starts, end - starts)


def _locate(totals: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For things numbered across all sequences: the sequence of each, and its number within it."""
    owners = np.searchsorted(totals, numbers, side="right") - 1
    return owners, numbers - totals[owners]
