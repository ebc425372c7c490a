"""The batches of windows that a network trains on, and is stopped on."""

import numpy as np

from keras_seq._core.types import Config, Dataset, Nest
from keras_seq.data import window_dataset
from keras_seq.estimators._base.training import ENDLESS
from keras_seq.estimators.sequences._frames import Frames, thinned
from keras_seq.estimators.sequences._recipes import Recipe

_MAX_HELD_WINDOWS = 256
_MAX_SPLICED_FRAMES = 500_000
# Training windows start at least this often within a window's length, unless there are more frames than this.
_STARTS_IN_WINDOW = 32
_FRAMES_TO_OVERLAP = 4_000_000


class WindowBatches:
    """Cuts frames into the windows of a recipe.

    A mask `is_shown` of the shape `(frames, folds)` says whose targets a fold sees. The others are NaN.

    Args:
        targets: `(frames, outputs)` standardised targets, or one column of class numbers.
    """

    def __init__(self, frames: Frames, targets: np.ndarray, classifies: bool, delay: int, recipe: Recipe) -> None:
        self._frames = frames
        self._targets = targets
        self._classifies = classifies
        self._delay = delay
        self._recipe = recipe

    def for_training(self, is_shown: np.ndarray, seed: int) -> Dataset:
        """Returns an endless dataset of shuffled windows."""
        recipe = self._recipe
        rows = np.flatnonzero(is_shown.any(axis=1))
        stride = self._training_stride()
        fewest_windows = len(rows) * (recipe.scored // stride) // recipe.scored
        batch_size = int(np.clip(fewest_windows, 1, recipe.batch_size))
        sequences = self._sequences(is_shown)
        if self._classes_seldom_change(rows):
            spliced = self._spliced(is_shown, np.random.default_rng(seed))
            sequences = [[*each, more] for each, more in zip(sequences, spliced, strict=True)]
        return self._dataset(sequences, stride, batch_size=batch_size, seed=seed, **ENDLESS)

    def for_validation(self, is_shown: np.ndarray) -> Dataset:
        """Returns a dataset with a bounded number of windows that do not overlap."""
        recipe = self._recipe
        rows = np.flatnonzero(is_shown.any(axis=1))
        rows = thinned(rows, _MAX_HELD_WINDOWS * recipe.scored, 4 * recipe.scored)
        is_chosen = np.zeros_like(is_shown)
        is_chosen[rows] = is_shown[rows]
        return self._dataset(self._sequences(is_chosen), recipe.scored, batch_size=4 * recipe.batch_size)

    def _training_stride(self) -> int:
        scored = self._recipe.scored
        if not self._recipe.warmup:
            return scored
        targets = int(np.count_nonzero(self._frames.weights))
        stride = max(1, scored * targets // _FRAMES_TO_OVERLAP, scored // _STARTS_IN_WINDOW)
        return min(stride, scored)

    def _arrays(self, rows: np.ndarray, is_shown: np.ndarray) -> list[np.ndarray]:
        """Returns the inputs, targets and weights of some frames. The folds' targets lie side by side."""
        targets = np.where(is_shown[..., None], self._targets[rows, None], np.float32(np.nan))
        return [self._frames.x[rows], targets.reshape(len(rows), -1), self._frames.weights[rows]]

    def _sequences(self, is_shown: np.ndarray) -> list[list[np.ndarray]]:
        """Returns the inputs, the targets and the weights, each as a list with an array for each recording."""
        arrays = self._arrays(np.arange(len(self._frames)), is_shown)
        return [self._frames.by_recording(each) for each in arrays]

    def _classes_seldom_change(self, rows: np.ndarray) -> bool:
        """Whether most windows hold one class, and so teach nothing about leaving it."""
        if not self._classifies or not self._recipe.warmup:
            return False
        changes = int(np.count_nonzero(np.diff(self._targets[rows, 0])))
        return changes * (self._recipe.warmup + self._recipe.scored) < len(rows) / 2

    def _spliced(self, is_shown: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Joins pieces of the recordings in a random order, each with a warm-up of its own.

        A network that never saw one class follow another could stay with the first for good.
        """
        warmup = self._recipe.warmup
        rows = np.flatnonzero(is_shown.any(axis=1))
        length = 2 * warmup + self._delay
        pieces_wanted = 1 + min(2 * len(rows), _MAX_SPLICED_FRAMES) // length
        starts = rng.choice(rows, pieces_wanted)
        steps = np.arange(length)
        pieces = self._frames.shifted(starts, steps - warmup).ravel()
        is_scored = np.tile((steps >= warmup) & (steps < length - self._delay), len(starts))
        return self._arrays(pieces, is_shown[pieces] & is_scored[:, None])

    def _dataset(self, sequences: list[list[np.ndarray]], stride: int, **batching: Nest) -> Dataset:
        inputs, targets, weights = sequences
        warmup = self._recipe.warmup
        length = warmup + self._recipe.scored + self._delay
        options: Config = {"lookahead": self._delay, "sample_weight": weights, "every_frame": True}
        return window_dataset(inputs, targets, length, stride, warmup, "pad", **options, **batching)
