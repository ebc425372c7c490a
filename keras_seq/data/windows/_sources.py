"""Decides where windows lie in their sequences, and cuts them out."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_seq._core import digests
from keras_seq._core.labels import check_class_labels
from keras_seq.data._loading.source import Source, index_blocks, locate


class WeightedSequence(NamedTuple):
    """One recording, as three `(time, features)` arrays. The weights have one feature."""

    inputs: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class _Places(NamedTuple):
    """Where some windows lie."""

    #: The number of each window's sequence.
    sequences: np.ndarray
    #: The frame of that sequence at which it starts.
    starts: np.ndarray
    #: The first step of the window that is scored, and the step after the last.
    scored_starts: np.ndarray
    scored_ends: np.ndarray


class _WindowSource(Source):
    """Cuts windows of inputs, targets and weights from sequences. A subclass says where they lie.

    A window scores its steps from `warmup` up to `scored_end`, except at the edges of its sequence.
    """

    def __init__(
        self, sequences: list[WeightedSequence], length: int, stride: int | None, warmup: int, scored_end: int
    ) -> None:
        self._sequences = sequences
        self._length = length
        self._warmup = warmup
        self._scored_end = scored_end
        self._scored_steps = scored_end - warmup
        self._given_stride = stride
        self._stride = stride or self._scored_steps
        #: The look-ahead of the model that is reading the windows.
        self._delay = 0
        self._sequence_lengths = np.array([len(sequence.inputs) for sequence in sequences])
        self._has_missing_targets = any(_has_nan(sequence.targets) for sequence in sequences)
        self.columns = [
            ("float32", (length, sequences[0].inputs.shape[1])),
            ("float32", (length, sequences[0].targets.shape[1])),
            ("float32", (length,)),
        ]

    def _places(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[_Places]:
        """Yields the places of the windows in each block of `read`."""
        raise NotImplementedError

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        all_inputs, all_targets, all_weights = zip(*self._sequences, strict=True)
        for places in self._places(rng, start, step):
            inputs = self._cut(all_inputs, places)
            targets = self._cut(all_targets, places)
            weights = self._cut(all_weights, places)
            yield [inputs, targets, weights[..., 0] * self._is_scored(places, targets)]

    def laid_out_for(self, lookahead: int) -> Source:
        scored_end = self._length - lookahead
        if not self._warmup < scored_end < self._scored_end:
            return self
        return type(self)(self._sequences, self._length, self._given_stride, self._warmup, scored_end)

    @contextlib.contextmanager
    def looking_ahead(self, frames: int) -> Iterator[None]:
        cuts_sequences = self._sequence_lengths.max() > self._length
        if cuts_sequences and self._warmup + frames >= self._length:
            raise ValueError(
                f"Windows must be longer than `warmup` plus the model's `delay`, or no frame's look-ahead lies in its "
                f"window. Received: length={self._length}, warmup={self._warmup}, delay={frames}"
            )
        before = self._delay
        self._delay = frames
        try:
            yield
        finally:
            self._delay = before

    def digest(self) -> int:
        """Digests the recordings themselves, since the windows of a pass may hold a frame many times, or never."""
        layout = np.array([self._length, self._warmup, self._scored_end, self.size])
        arrays = [array for sequence in self._sequences for array in sequence]
        return digests.of_arrays([layout, *arrays])

    def check_labels(self, num_classes: int) -> None:
        for i, sequence in enumerate(self._sequences):
            labels = sequence.targets
            if labels.shape[1] == 1:
                is_missing = np.isnan(labels) | (labels == -1)
                check_class_labels(np.where(is_missing, 0, labels), num_classes, f"sequence {i} of `targets`", "Frame")

    def _cut(self, arrays: tuple[np.ndarray, ...], places: _Places) -> np.ndarray:
        """The windows of `arrays`, which has one for each sequence. Past its end, a sequence repeats its last frame."""
        windows = np.empty((len(places.starts), self._length, arrays[0].shape[1]), "float32")
        for window, number, start in zip(windows, places.sequences.tolist(), places.starts.tolist(), strict=True):
            frames = arrays[number][start : start + self._length]
            window[: len(frames)] = frames
            if len(frames) < self._length:
                window[len(frames) :] = frames[-1]
        return windows

    def _is_scored(self, places: _Places, targets: np.ndarray) -> np.ndarray:
        """`(windows, length)`: the steps that count in the loss."""
        steps = np.arange(self._length)
        is_scored = (steps >= places.scored_starts[:, None]) & (steps < places.scored_ends[:, None])
        has_lookahead = steps < self._length - self._delay
        ends_its_sequence = places.starts + self._length >= self._sequence_lengths[places.sequences]
        is_scored &= has_lookahead | ends_its_sequence[:, None]
        if self._has_missing_targets:
            is_scored &= ~np.isnan(targets).all(axis=-1)
        return is_scored


class RandomWindows(_WindowSource):
    """Unshuffled, the windows lie `stride` apart. Shuffled, there are as many, and each may start anywhere."""

    def __init__(
        self, sequences: list[WeightedSequence], length: int, stride: int | None, warmup: int, scored_end: int
    ) -> None:
        super().__init__(sequences, length, stride, warmup, scored_end)
        self._last_starts = np.maximum(self._sequence_lengths - length, 0)
        whole_strides, frames_left = np.divmod(self._last_starts, self._stride)
        window_counts = 1 + whole_strides
        skips_frames = self._stride > self._scored_steps
        if not skips_frames:
            window_counts += frames_left > 0  # One more window, moved back to fit, scores the frames that are left.
        # Valid starts and fixed windows are each numbered across all sequences. These are each sequence's first.
        self._first_starts = np.cumsum([0, *(self._last_starts + 1)])
        self._first_windows = np.cumsum([0, *window_counts])
        self.size = int(self._first_windows[-1])

    def _places(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[_Places]:
        blocks = index_blocks(self.size, None, start, step)
        if rng is None:
            return (self._fixed_places(numbers) for numbers in blocks)
        drawn = rng.randint(0, self._first_starts[-1], self.size, dtype="int64")
        return (self._drawn_places(drawn[numbers]) for numbers in blocks)

    def _fixed_places(self, window_numbers: np.ndarray) -> _Places:
        sequences, ranks = locate(self._first_windows, window_numbers)
        starts = np.minimum(ranks * self._stride, self._last_starts[sequences])
        # Frames that the window before has scored weigh nothing.
        scored_so_far = (ranks - 1) * self._stride + self._scored_end
        first_new_steps = np.where(ranks == 0, 0, scored_so_far - starts)
        scored_starts = np.maximum(first_new_steps, self._warmup)
        return _Places(sequences, starts, scored_starts, self._scored_ends(sequences, starts))

    def _drawn_places(self, start_numbers: np.ndarray) -> _Places:
        sequences, starts = locate(self._first_starts, start_numbers)
        scored_starts = np.full(len(starts), self._warmup)
        return _Places(sequences, starts, scored_starts, self._scored_ends(sequences, starts))

    def _scored_ends(self, sequences: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The last window of a sequence scores up to the sequence's end, since there is nothing to look ahead to."""
        is_last = starts == self._last_starts[sequences]
        return np.where(is_last, self._sequence_lengths[sequences], self._scored_end)


class CoveringWindows(_WindowSource):
    """Windows whose scored spans lie `stride` apart, from each sequence's first frame to its last."""

    def __init__(
        self, sequences: list[WeightedSequence], length: int, stride: int | None, warmup: int, scored_end: int
    ) -> None:
        super().__init__(sequences, length, stride, warmup, scored_end)
        spans = [self._scored_spans(sequence) for sequence in sequences]
        self._span_sequences = np.repeat(np.arange(len(spans)), list(map(len, spans)))
        self._spans = np.concatenate(spans)
        self.size = len(self._spans)

    def _scored_spans(self, sequence: WeightedSequence) -> np.ndarray:
        """`(windows, 2)`: the first frame that each window scores, and the one after its last. Each has a target."""
        num_frames = len(sequence.targets)
        # Overlapping spans begin before the sequence, so that its first frames are in as many of them as any.
        earliest = min(0, self._stride - self._scored_steps)
        firsts = np.arange(earliest, num_frames, self._stride)
        spans = np.clip(np.stack([firsts, firsts + self._scored_steps], axis=1), 0, num_frames)

        has_target = (sequence.weights[:, 0] > 0) & ~np.isnan(sequence.targets).all(axis=1)
        targets_before = np.concatenate([[0], np.cumsum(has_target)])
        targets_in_span = targets_before[spans[:, 1]] - targets_before[spans[:, 0]]
        return spans[targets_in_span > 0]

    def _places(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[_Places]:
        for numbers in index_blocks(self.size, rng, start, step):
            firsts, ends = self._spans[numbers].T
            starts = np.maximum(firsts - self._warmup, 0)
            yield _Places(self._span_sequences[numbers], starts, firsts - starts, ends - starts)


def _has_nan(array: np.ndarray) -> bool:
    """Goes by the minimum, which is NaN if any value is, so that a large memory map needs no mask of its size."""
    return array.dtype.kind == "f" and bool(np.isnan(array.min(initial=0)))
