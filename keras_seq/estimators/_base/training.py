"""Trains a member with `model.fit`, and predicts without `model.predict`."""

import contextlib
import copy
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import keras
import numpy as np

from keras_seq._backend import cluster
from keras_seq._backend.internals import keep_hooks_in_step
from keras_seq._core.types import Dataset, Logs, Nest
from keras_seq.callbacks import Checkpoint, LearningRateDecay
from keras_seq.estimators._base.run import Turn

#: What makes one of our loaders yield full, shuffled batches without end.
ENDLESS = {"shuffle": True, "drop_remainder": True, "repeat": True}
#: A `steps_per_execution` for small networks. On TensorFlow, a call costs as much as one of their steps.
STEPS_AT_ONCE = 10 if keras.backend.backend() == "tensorflow" else 1

_LEAST_GAIN = 2e-5
_MIN_PATIENCE = 5
# On JAX, a model hands its variables to each call and takes them back, so two threads cannot call it at once.
_JAX_LOCK = threading.RLock()


class Schedule(NamedTuple):
    """How long a network trains.

    Attributes:
        epochs: The most there are. Validation, the rate and checkpoints go by epochs.
        steps: In an epoch.
        patience: Stops after this many epochs with no gain, at a steady rate. With None the rate follows a cosine.
    """

    epochs: int
    steps: int
    patience: int | None = None

    @classmethod
    def of_passes(cls, passes: float, steps_in_pass: int, most_steps: int, patience: int | None = None) -> Self:
        """Cuts a long pass into epochs of `most_steps`."""
        steps = min(steps_in_pass, most_steps)
        return cls(math.ceil(passes * steps_in_pass / steps), steps, patience)

    @classmethod
    def of_steps(cls, steps: float, epochs: int) -> Self:
        """About so many steps, in up to so many epochs, each of a multiple of `STEPS_AT_ONCE`."""
        in_epoch = STEPS_AT_ONCE * math.ceil(steps / epochs / STEPS_AT_ONCE)
        return cls(max(1, round(steps / in_epoch)), in_epoch)


class _Progress(keras.callbacks.Callback):
    def __init__(self, turn: Turn) -> None:
        super().__init__()
        self._member_turn = turn
        self._epoch = 0

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        done = (self._epoch + batch / self.params["steps"]) / self.params["epochs"]
        self._member_turn.report(max(done, self._member_turn.time_used()))


class _Deadline(keras.callbacks.Callback):
    """Stops training, and paces the `decay`, by the end that the turn plans once the first step has been compiled."""

    def __init__(self, turn: Turn, decay: LearningRateDecay | None) -> None:
        super().__init__()
        self._member_turn = turn
        self._decay = decay

    def on_train_begin(self, logs: Logs | None = None) -> None:
        keep_hooks_in_step()
        self._vote = cluster.Vote(self.model)
        self._start = time.monotonic()
        self._end: float | None = None

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        now = time.monotonic()
        if self._end is None:
            self._end = self._member_turn.plan_training(compiling_seconds=now - self._start)
            if self._decay is not None:
                self._decay.minutes = max(self._end - self._start, 1e-9) / 60
        (is_over,) = self._vote.any(now >= self._end)
        if is_over:
            self.model.stop_training = True


@contextlib.contextmanager
def _traces_expected() -> Iterator[None]:
    """TensorFlow counts the traces of all Keras models as those of one function, and warns at the fifth."""

    def keep(record: logging.LogRecord) -> bool:
        return "triggered tf.function retracing" not in str(record.msg)

    logger = logging.getLogger("tensorflow")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


@_traces_expected()
def train(model: keras.Model, batches: Dataset, validation: Dataset | None, schedule: Schedule, turn: Turn) -> int:
    """Fits a compiled model until its epochs or its time are up, or it stops improving, and keeps its best weights.

    Args:
        model: With an optimizer whose rate is that of the first epoch.
        batches: One of our loaders, made with `ENDLESS`.
        validation: What to stop on. With None, all epochs are run, and the last weights kept.
        schedule: How long to train.
        turn: The member's.

    Returns:
        The number of epochs that led to the weights.
    """
    callbacks: list[keras.callbacks.Callback] = [_Progress(turn)]
    decay = None
    if schedule.patience is None and rate_of(model.optimizer) is not None:
        decay = LearningRateDecay("cosine")
        callbacks.append(decay)
    if turn.has_deadline:
        callbacks.append(_Deadline(turn, decay))
    stopping = keras.callbacks.EarlyStopping(
        patience=schedule.patience or max(_MIN_PATIENCE, schedule.epochs // 2),
        min_delta=_LEAST_GAIN if schedule.patience else 0,
        restore_best_weights=True,
    )
    if validation is not None:
        callbacks.append(stopping)
    callbacks += [_apart(callback, turn.name) for callback in turn.callbacks]
    if turn.folder:
        callbacks.append(Checkpoint(turn.folder, keep=1))
    lengths = {"epochs": schedule.epochs, "steps_per_epoch": schedule.steps}
    model.fit(batches, validation_data=validation, **lengths, callbacks=callbacks, shuffle=False, verbose=0)
    return schedule.epochs if validation is None else stopping.best_epoch + 1


def rate_of(optimizer: keras.Optimizer) -> float | None:
    """Returns None if the rate is not ours to set, as when it follows the user's schedule."""
    rate = getattr(optimizer, "learning_rate", None)
    if not isinstance(rate, keras.Variable):
        return None
    return float(keras.ops.convert_to_numpy(rate))


def restart_rate(optimizer: keras.Optimizer, first_rate: float | None, share: float) -> None:
    """Readies a last stage of training, at a `share` of what `rate_of` gave before the first."""
    if first_rate is not None:
        optimizer.learning_rate = share * first_rate


def _apart(callback: keras.callbacks.Callback, member: str) -> keras.callbacks.Callback:
    """In one folder, TensorBoard would draw all the members as one curve."""
    if isinstance(callback, keras.callbacks.TensorBoard):
        callback = copy.copy(callback)
        callback.log_dir = os.path.join(callback.log_dir, member)
    return callback


def one_thread_at_a_time() -> contextlib.AbstractContextManager[object]:
    """Wraps a call of a model that threads may share."""
    return _JAX_LOCK if keras.backend.backend() == "jax" else contextlib.nullcontext()


@_traces_expected()
def predict(function: Callable[[Nest], np.ndarray], x: Nest, small: int, large: int) -> np.ndarray:
    """Calls `function`, such as `model.predict_on_batch`, on batches of `small` to `large` rows."""
    rows = len(keras.tree.flatten(x)[0])
    parts = []
    for start in range(0, rows, large):
        count = min(large, rows - start)
        chosen = start + np.arange(_padded_size(count, small, large)) % count
        batch = keras.tree.map_structure(lambda array, chosen=chosen: array[chosen], x)
        with one_thread_at_a_time():
            parts.append(function(batch)[:count])
    return np.concatenate(parts)


def _padded_size(count: int, small: int, large: int) -> int:
    """JAX compiles anew for each size, so it gets few. TensorFlow's second trace serves all sizes."""
    if count <= small:
        return small
    if keras.backend.backend() != "jax":
        return count
    power_of_two = 1 << (count - 1).bit_length()
    return min(power_of_two, large)
