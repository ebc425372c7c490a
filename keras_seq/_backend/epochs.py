"""Listens in on the iterator through which `fit` reads its data, and can make it carry on in mid-epoch."""

import functools
import itertools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, Protocol

import keras

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Config, Nest

_NEEDED = ("_enumerate_iterator", "_get_iterator", "_current_iterator", "_steps_seen", "_num_batches", "data_adapter")
# On TensorFlow, that Keras reads each batch inside the step's graph, out of sight.
_READS_IN_GRAPH = keras.__version__.startswith("3.15.")
_HOOKS = {"begin": "on_epoch_begin", "end": "on_epoch_end"}


class Listener(Protocol):
    def hear(self, event: str) -> None:
        """Before the data's hook "begin" or "end", before a "new" iterator is made, and before a "step" reads."""

    def see(self, batch: Nest) -> None:
        """With each batch that passes through Python. With `steps_per_execution`, TensorFlow's do not."""

    def fail(self) -> None:
        """When reading a batch raises."""


def can_tap(epochs: object) -> bool:
    """Whether `epochs` is an `EpochIterator` as we know them."""
    return all(hasattr(epochs, name) for name in (*_NEEDED, "reset", "steps_per_epoch", "steps_per_execution"))


def is_end_of_data(error: BaseException) -> bool:
    """Whether a step has raised this because data of unknown length is at its end."""
    return isinstance(error, StopIteration) or (is_backend() and isinstance(error, tf.errors.OutOfRangeError))


class Tap:
    """Tells a listener all that Keras does to the data, and offers the means to do the same again."""

    def __init__(self, epochs: Any, listener: Listener) -> None:
        self._epochs, self._listener = epochs, listener
        self.steps_per_execution: int = epochs.steps_per_execution
        #: Whether an epoch reads on where the one before stopped.
        self.carries_on = bool(epochs.steps_per_epoch)
        #: The `counters` as they were when the latest epoch began.
        self.counters_at_start = self.counters()
        self._resumed: tuple[int, bool] | None = None
        self._stand_in: Iterator[Nest] | None = None
        self._open, self._enumerate = epochs._get_iterator, epochs._enumerate_iterator
        self._hooks = {event: getattr(epochs.data_adapter, name) for event, name in _HOOKS.items()}
        epochs._get_iterator, epochs._enumerate_iterator = self._tapped_open, self._tapped_enumerate
        for event, name in _HOOKS.items():
            setattr(epochs.data_adapter, name, functools.partial(self._tapped_hook, event))

    def close(self) -> None:
        """Lets go of the iterators at once. Left to the garbage collector, each could block it for up to a minute,
        since closing one waits for the thread of TensorFlow's autotuner, which sleeps ever longer.
        """
        self._epochs._current_iterator = self._epochs._epoch_iterator = self._stand_in = None
        del self._epochs._get_iterator, self._epochs._enumerate_iterator
        for name in _HOOKS.values():
            delattr(self._epochs.data_adapter, name)
        self._epochs = self._open = self._enumerate = None

    def call_hook(self, event: str) -> None:
        self._hooks[event]()

    def reset(self) -> None:
        """As Keras does before each validation."""
        self._epochs.reset()

    def open(self) -> Iterator[Nest]:
        return iter(self._open())

    def element_spec(self) -> Nest:
        """On TensorFlow, of what `open` yields."""
        return self._open().element_spec

    def reads_per_step(self) -> int:
        """JAX's iterator yields the batches of an execution together."""
        return 1 if keras.backend.backend() == "jax" else self.steps_per_execution

    def counters(self) -> Config:
        epochs = self._epochs
        return {
            "seen": epochs._steps_seen,
            "batches": epochs._num_batches,
            "live": epochs._current_iterator is not None,
        }

    def carry_on(self, counters: Config, iterator: Iterator[Nest] | None, step: int, is_open: bool) -> None:
        """Makes Keras go on with `iterator`, and leave out the first `step` steps of its next epoch.

        In their place comes one step without data, since `fit` needs logs even if no real step is left. The caller
        must keep that step from training. `is_open` says that the data has begun that epoch and not yet ended it.
        """
        epochs = self._epochs
        epochs._steps_seen, epochs._num_batches = counters["seen"], counters["batches"]
        epochs._current_iterator = iterator if counters["live"] else None
        self._resumed = (step, is_open) if step else None
        self._stand_in = iterator if is_open else None

    def _tapped_hook(self, event: str) -> None:
        if self._stand_in is None:
            self._listener.hear(event)
            self.call_hook(event)

    def _tapped_open(self) -> object:
        if self._stand_in is not None:
            return self._stand_in
        self._listener.hear("new")
        return self._open()

    def _tapped_enumerate(self) -> Iterator[tuple[int, int, Iterator[Nest]]]:
        self.counters_at_start = self.counters()
        (done, is_open), self._resumed = self._resumed or (0, True), None
        if done:
            yield done - 1, done - 1, itertools.repeat(None)
        for begin, end, batches in self._enumerate() if is_open else ():
            self._stand_in = None
            if begin < done:
                continue
            self._listener.hear("step")
            if not is_backend():
                yield begin, end, self._watched(batches)
                continue
            if _READS_IN_GRAPH and begin == 0 and self.steps_per_execution == 1:
                yield begin, end, self._with_first_seen(batches)
                continue
            # Keras takes its fast way only with an iterator of TensorFlow's own class.
            batches.get_next_as_optional = functools.partial(self._watched_optional, batches.get_next_as_optional)
            try:
                yield begin, end, batches
            finally:
                vars(batches).pop("get_next_as_optional", None)

    def _watched(self, batches: Iterator[Nest]) -> Iterator[Nest]:
        try:
            while (batch := next(batches, None)) is not None:
                self._listener.see(batch)
                yield batch
        except Exception:
            self._listener.fail()
            raise

    def _with_first_seen(self, batches: Any) -> Iterator[Nest]:
        """An iterator of the next batch alone. It has the same spec, so the step is not traced again."""
        if not isinstance(batches, tf.data.Iterator) or (batch := next(batches, None)) is None:
            return batches
        self._listener.see(batch)
        return iter(tf.data.Dataset.from_generator(lambda: [batch], output_signature=batches.element_spec))

    def _watched_optional(self, get_next: Callable[[], Any]) -> object:
        optional = get_next()
        if not tf.executing_eagerly() or self.steps_per_execution > 1:
            return optional

        def get_value() -> Nest:
            self._listener.see(batch := optional.get_value())
            return batch

        return SimpleNamespace(has_value=optional.has_value, get_value=get_value)
