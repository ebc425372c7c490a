"""Listens in on the `EpochIterator` through which `fit` reads its data, and can make it carry on in mid-epoch."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias

import keras

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Config, Nest

#: Keras's private `EpochIterator`.
EpochIterator: TypeAlias = Any
#: An iterator of batches. On TensorFlow it is one of TensorFlow's own.
_Batches: TypeAlias = Any
#: A `tf.experimental.Optional`, which holds a batch unless the data is at its end.
_OptionalBatch: TypeAlias = Any

_REQUIRED_ATTRIBUTES = (
    "_enumerate_iterator",
    "_get_iterator",
    "_current_iterator",
    "_steps_seen",
    "_num_batches",
    "data_adapter",
    "reset",
    "steps_per_epoch",
    "steps_per_execution",
)


class DataListener(Protocol):
    """Is told what Keras does to the data."""

    def before_epoch_begin(self) -> None:
        """Called before the data's own `on_epoch_begin`."""

    def before_epoch_end(self) -> None:
        """Called before the data's own `on_epoch_end`."""

    def before_new_iterator(self) -> None:
        """Called before Keras makes an iterator over the data."""

    def before_execution(self) -> None:
        """Called before Keras reads the batches for one call of the training function."""

    def after_read(self, batch: Nest) -> None:
        """Called with each batch that passes through Python. With `steps_per_execution`, TensorFlow's do not."""

    def after_failed_read(self) -> None:
        """Called when reading a batch raises."""


def can_tap(epoch_iterator: object) -> bool:
    """Whether it has all the attributes that `EpochTap` relies on."""
    return all(hasattr(epoch_iterator, name) for name in _REQUIRED_ATTRIBUTES)


def is_end_of_data(error: BaseException) -> bool:
    """Whether a step has raised this because data of unknown length is at its end."""
    if isinstance(error, StopIteration):
        return True
    return is_backend() and isinstance(error, tf.errors.OutOfRangeError)


class EpochTap:
    """Tells a listener all that Keras does to the data, and offers the means to do the same again.

    Attributes:
        steps_per_execution: Steps in one call of the training function.
        epochs_share_iterator: Whether an epoch reads on where the one before stopped.
        counters_at_epoch_start: The `counters` as they were when the latest epoch began.
    """

    def __init__(self, epoch_iterator: EpochIterator, listener: DataListener) -> None:
        self._epochs = epoch_iterator
        self._listener = listener
        self.steps_per_execution: int = epoch_iterator.steps_per_execution
        self.epochs_share_iterator = bool(epoch_iterator.steps_per_epoch)
        self.counters_at_epoch_start = self.counters()

        # `carry_on` sets these for the next epoch alone.
        self._steps_to_skip = 0
        self._skips_whole_epoch = False
        self._resumed_iterator: Iterator[Nest] | None = None

        adapter = epoch_iterator.data_adapter
        self._original_get_iterator = epoch_iterator._get_iterator
        self._original_enumerate = epoch_iterator._enumerate_iterator
        self._original_on_epoch_begin = adapter.on_epoch_begin
        self._original_on_epoch_end = adapter.on_epoch_end
        epoch_iterator._get_iterator = self._tapped_get_iterator
        epoch_iterator._enumerate_iterator = self._tapped_enumerate
        adapter.on_epoch_begin = self._tapped_on_epoch_begin
        adapter.on_epoch_end = self._tapped_on_epoch_end

    def close(self) -> None:
        """Gives Keras its own methods back, and lets go of the iterators at once.

        Left to the garbage collector, each iterator could block it for up to a minute, since closing one waits for the
        thread of TensorFlow's autotuner, which sleeps ever longer.
        """
        self._epochs._current_iterator = None
        self._epochs._epoch_iterator = None
        self._resumed_iterator = None
        del self._epochs._get_iterator
        del self._epochs._enumerate_iterator
        del self._epochs.data_adapter.on_epoch_begin
        del self._epochs.data_adapter.on_epoch_end
        self._epochs = None
        self._original_get_iterator = None
        self._original_enumerate = None

    # Doing what Keras does

    def begin_epoch(self) -> None:
        """Calls the data's `on_epoch_begin`, without telling the listener."""
        self._original_on_epoch_begin()

    def end_epoch(self) -> None:
        """Calls the data's `on_epoch_end`, without telling the listener."""
        self._original_on_epoch_end()

    def new_iterator(self) -> Iterator[Nest]:
        """Makes an iterator over the data, without telling the listener."""
        return iter(self._original_get_iterator())

    def reset(self) -> None:
        """Rewinds the data, as Keras does before each validation."""
        self._epochs.reset()

    def element_spec(self) -> Nest:
        """On TensorFlow, the shapes and types of the batches."""
        return self._original_get_iterator().element_spec

    def reads_per_execution(self) -> int:
        """How many items an execution takes from the iterator. JAX's yields the batches of an execution together."""
        if keras.backend.backend() == "jax":
            return 1
        return self.steps_per_execution

    def counters(self) -> Config:
        """Keras's own record of its place: the steps `seen`, the number of `batches`, and if an iterator is `live`."""
        return {
            "seen": self._epochs._steps_seen,
            "batches": self._epochs._num_batches,
            "live": self._epochs._current_iterator is not None,
        }

    def carry_on(self, counters: Config, iterator: Iterator[Nest] | None, step: int, is_epoch_open: bool) -> None:
        """Makes Keras go on with `iterator`, and leave out the first `step` steps of its next epoch.

        In their place comes one step without data, since `fit` needs logs even if no real step is left. The caller
        must keep that step from training. `is_epoch_open` says that the data has begun that epoch and not yet ended it.
        """
        self._epochs._steps_seen = counters["seen"]
        self._epochs._num_batches = counters["batches"]
        self._epochs._current_iterator = iterator if counters["live"] else None
        self._steps_to_skip = step
        self._skips_whole_epoch = step > 0 and not is_epoch_open
        self._resumed_iterator = iterator if is_epoch_open else None

    # What Keras calls in place of its own methods. While there is a resumed iterator, the data is already in its
    # epoch, and must not begin it a second time.

    def _tapped_on_epoch_begin(self) -> None:
        if self._resumed_iterator is None:
            self._listener.before_epoch_begin()
            self.begin_epoch()

    def _tapped_on_epoch_end(self) -> None:
        if self._resumed_iterator is None:
            self._listener.before_epoch_end()
            self.end_epoch()

    def _tapped_get_iterator(self) -> object:
        if self._resumed_iterator is not None:
            return self._resumed_iterator
        self._listener.before_new_iterator()
        return self._original_get_iterator()

    def _tapped_enumerate(self) -> Iterator[tuple[int, int, Iterator[Nest]]]:
        """For each execution of an epoch, yields its first step, its last step and the iterator to read."""
        self.counters_at_epoch_start = self.counters()
        steps_to_skip = self._steps_to_skip
        skips_whole_epoch = self._skips_whole_epoch
        self._steps_to_skip = 0
        self._skips_whole_epoch = False

        if steps_to_skip:
            last_skipped = steps_to_skip - 1
            yield last_skipped, last_skipped, itertools.repeat(None)
        if skips_whole_epoch:
            return
        for first_step, last_step, batches in self._original_enumerate():
            self._resumed_iterator = None
            if first_step < steps_to_skip:
                continue
            self._listener.before_execution()
            with self._reporting(batches) as reported_batches:
                yield first_step, last_step, reported_batches

    # Showing the listener the batches

    @contextlib.contextmanager
    def _reporting(self, batches: _Batches) -> Iterator[_Batches]:
        """For one execution, gives an iterator that yields what `batches` does, and reports what it can of that."""
        if not is_backend():
            yield self._report_each(batches)
            return
        # Keras takes its fast way only with an iterator of TensorFlow's own class, so this patches the instance.
        batches.get_next_as_optional = functools.partial(self._report_optional, batches.get_next_as_optional)
        try:
            yield batches
        finally:
            batches.__dict__.pop("get_next_as_optional", None)

    def _report_each(self, batches: Iterator[Nest]) -> Iterator[Nest]:
        try:
            while (batch := next(batches, None)) is not None:
                self._listener.after_read(batch)
                yield batch
        except Exception:
            self._listener.after_failed_read()
            raise

    def _report_optional(self, get_next_as_optional: Callable[[], _OptionalBatch]) -> _OptionalBatch:
        """Stands in for `get_next_as_optional`, and reports the batch when Keras takes it out."""
        optional = get_next_as_optional()
        if not tf.executing_eagerly() or self.steps_per_execution > 1:
            return optional

        def get_value() -> Nest:
            batch = optional.get_value()
            self._listener.after_read(batch)
            return batch

        return SimpleNamespace(has_value=optional.has_value, get_value=get_value)
