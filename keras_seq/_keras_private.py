"""Every use of Keras's and TensorFlow's internals. `tests/test_keras_private.py` fails when one of them changes."""

import collections
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import keras


def mark_as_maximised(metric: keras.Metric) -> None:
    """Monitors with `mode="auto"` read a metric's direction from this attribute, and there is no public setter."""
    metric._direction = "up"


def upstream(dataset: Any) -> list[Any]:
    """The datasets that `dataset` is made from. `tf.data` has no public way to look back along a pipeline."""
    return list(dataset._inputs())


def keeps_positions(dataset: Any) -> bool:
    """Whether element `n` of `dataset` comes from element `n` of its input, taken as repeating."""
    kinds = ("MapDataset", "ParallelMapDataset", "PrefetchDataset", "OptionsDataset", "RepeatDataset")
    return type(dataset).__name__.lstrip("_") in kinds


class SparseValueClipping:
    """Optimizer mixin. Keras's `clipvalue` makes a sparse gradient dense, and clipping has no public hook."""

    clipvalue: float | None

    def _clip_gradients(self, grads: list[Any]) -> list[Any]:
        clip = super()._clip_gradients  # type: ignore[misc]
        if not self.clipvalue or keras.backend.backend() != "tensorflow":
            return clip(grads)
        import tensorflow as tf

        return [tf.clip_by_value(gradient, -self.clipvalue, self.clipvalue) for gradient in grads]


def with_public_optimizers(config: Any) -> Any:
    """On PyTorch, Keras records its optimizers under private modules, whose classes work on no other backend."""
    if isinstance(config, list):
        return [with_public_optimizers(each) for each in config]
    if not isinstance(config, dict):
        return config
    public = {"module": "keras.optimizers"} if ".backend.torch.optimizers." in str(config.get("module")) else {}
    return {key: with_public_optimizers(value) for key, value in config.items()} | public


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_exporting() -> bool:
    """Whether Keras's export is tracing the caller, which it does not tell a layer.

    Our layers then use neither XLA nor cuDNN, so that the graph runs on any build of TensorFlow.
    """
    package = keras.export.ExportArchive.__module__.rpartition(".")[0] + "."
    return any(frame.f_globals.get("__name__", "").startswith(package) for frame in _stack(inspect.currentframe()))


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
        for frame in _stack(inspect.currentframe()):
            if frame.f_code.co_name == "fit" and "epoch_iterator" in frame.f_code.co_varnames:
                return cls(frame)
        return None

    @property
    def callbacks(self) -> list[keras.callbacks.Callback]:
        """The callbacks of this `fit`, looking inside any that forwards to its own `callbacks`."""
        return [inner for outer in self.callback_list.callbacks for inner in getattr(outer, "callbacks", [outer])]

    def is_running(self) -> bool:
        """False once `fit` has ended. Callbacks are not told when an exception ends it."""
        return any(frame is self._frame for top in sys._current_frames().values() for frame in _stack(top))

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
