"""The running `fit`, as `Checkpoint` alone needs to see it."""

import collections
import inspect
import itertools
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

import keras


class FitLoop:
    """The call of `fit` that is running a callback.

    Keras tells a callback nothing about the data or the other callbacks, and cannot start in mid-epoch. Both are
    within reach only through the local variables of `fit`.
    """

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        local = frame.f_locals
        self.model = local["self"]
        self.callback_list: keras.callbacks.CallbackList = local["callbacks"]
        self.data, self.validation_data = local["x"], local["validation_data"]
        self.shuffle, self.steps_per_epoch = local["shuffle"], local["epoch_iterator"].steps_per_epoch
        self._epochs = local["epoch_iterator"]

    @classmethod
    def current(cls) -> "FitLoop | None":
        """The innermost `fit` on this thread's stack."""
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_code.co_varnames:
                return cls(frame)
        return None

    def is_running(self) -> bool:
        """False once `fit` has ended. Callbacks are not told when an exception ends it."""
        tops = sys._current_frames().values()
        return any(frame is self._frame for top in tops for frame, _ in traceback.walk_stack(top))

    def start_at_epoch(self, epoch: int | None) -> None:
        """Overrides `initial_epoch`, for this and every later `fit`, until called with None."""
        self.model._initial_epoch = epoch

    def carried_batches(self) -> int:
        """Between epochs: how far the iterator has come that the next epoch reads on from. 0 if it starts afresh."""
        carries_on = self.steps_per_epoch and self._epochs._current_iterator is not None
        return self._epochs._steps_seen if carries_on else 0

    def warm_up(self) -> None:
        """Makes every variable that the first step would. On TensorFlow that takes a real step, on a new iterator."""
        if keras.backend.backend() == "tensorflow":
            self.model.train_function(iter(self._epochs._get_iterator()))

    def skip_steps(self, carried: int, steps: int, discard: int) -> None:
        """Makes the next epoch leave out its first `steps`.

        In their place comes one step without data, since `fit` needs logs even if no real step is left. The caller
        must keep that step from training.

        Args:
            carried: What `carried_batches` returned before this epoch.
            steps: Steps of this epoch that are done.
            discard: Batches to read and drop, where the data cannot seek.
        """
        epochs = self._epochs
        if self.steps_per_epoch:
            epochs._current_iterator, epochs._steps_seen = iter(epochs._get_iterator()), carried
        if keras.backend.backend() == "jax":
            discard //= epochs.steps_per_execution  # Its iterator yields the batches of an execution together.
        original = epochs._enumerate_iterator

        def remaining() -> Iterator[tuple[int, int, Any]]:
            del epochs._enumerate_iterator
            for begin, end, batches in original():
                if begin == 0:
                    collections.deque(itertools.islice(batches, discard), maxlen=0)
                    if steps:
                        yield steps - 1, steps - 1, itertools.repeat(None)
                if begin >= steps:
                    yield begin, end, batches

        epochs._enumerate_iterator = remaining
