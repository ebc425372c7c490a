"""Trains a member with `model.fit`, and predicts without `model.predict`."""

import contextlib
import copy
import logging
import math
import os
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Config, Dataset, Logs, Nest
from keras_seq.callbacks import Checkpoint
from keras_seq.data import array_dataset
from keras_seq.estimators._base.run import Turn

# Validation, the rate and checkpoints go by epochs, so a long pass is cut into several.
_MAX_STEPS = 250
_FINAL_RATE = 0.02
_LEAST_GAIN = 2e-5


class Batches(keras.utils.PyDataset):
    """Shuffled, full batches on any backend. Their order depends only on the seed and the number of the epoch.

    Args:
        read: Takes row numbers, and returns `(x, y, weights)`.
        rows: The numbers of the training rows.
        most_steps: In an epoch.
    """

    def __init__(
        self,
        read: Callable[[np.ndarray], Nest],
        rows: np.ndarray | range,
        batch_size: int,
        seed: int,
        most_steps: int = _MAX_STEPS,
    ) -> None:
        super().__init__()
        self._read, self._rows, self._seed, self._size = read, rows, seed, min(batch_size, len(rows))
        self._steps_in_pass = len(rows) // self._size
        self._shuffled, self._most_steps = (-1, np.empty(0, int)), most_steps
        self.epoch = 0

    def epochs_for(self, passes: float) -> int:
        return math.ceil(passes * self._steps_in_pass / len(self))

    def __len__(self) -> int:
        return min(self._steps_in_pass, self._most_steps)

    def __getitem__(self, index: int) -> Nest:
        number, step = divmod(self.epoch * len(self) + index, self._steps_in_pass)
        return self._batch(number, step)

    def _batch(self, number: int, step: int) -> Nest:
        """Batch `step` of the pass `number`."""
        if self._shuffled[0] != number:
            self._shuffled = (number, np.random.default_rng([self._seed, number]).permutation(self._rows))
        return self._read(self._shuffled[1][step * self._size : (step + 1) * self._size])

    def get_state(self) -> Config:
        """So that `Checkpoint` finds the latest epoch's first batch as it was."""
        return {"epoch": self.epoch}

    def set_state(self, state: Config) -> None:
        self.epoch = state["epoch"]

    @property
    def batch_size(self) -> int:
        return self._size

    def as_dataset(self) -> Dataset:
        """For TensorFlow. Keras would add the autotuner, which can stall the end of an epoch for as long as it took."""
        signature = keras.tree.map_structure(lambda array: tf.TensorSpec(array.shape, array.dtype), self[0])
        dataset = tf.data.Dataset.from_generator(
            lambda: (self[i] for i in range(len(self))), output_signature=signature
        )
        options = tf.data.Options()
        options.autotune.enabled = options.experimental_warm_start = False
        return dataset.apply(tf.data.experimental.assert_cardinality(len(self))).with_options(options)


class _Pace(keras.callbacks.Callback):
    """Keeps to the time, and lowers any `rate` along a cosine: by the epochs or the clock, whichever is further on."""

    def __init__(self, turn: Turn, batches: Batches, rate: float | None) -> None:
        super().__init__()
        self._turn, self._batches, self._rate = turn, batches, rate

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._batches.epoch = epoch
        done = min(1.0, max(epoch / self.params["epochs"], self._turn.time_used()))
        if self._rate is not None:
            self.model.optimizer.learning_rate = self._rate * max(_FINAL_RATE, (1 + math.cos(math.pi * done)) / 2)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        used = self._turn.time_used()
        self._turn.report(max(used, (self._batches.epoch + batch / len(self._batches)) / self.params["epochs"]))
        if used >= 1:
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
def train(
    model: keras.Model, batches: Batches, validation: Nest, epochs: int, turn: Turn, patience: int | None = None
) -> None:
    """Fits a compiled model until `epochs` or its time are up, or it stops improving, and keeps its best weights.

    `validation` is `(x, y)` or `(x, y, weights)` in arrays. With a `patience`, in epochs, the rate stays as it is.
    """
    rate = None if patience else float(keras.ops.convert_to_numpy(model.optimizer.learning_rate))
    callbacks = [
        _Pace(turn, batches, rate),
        keras.callbacks.EarlyStopping(
            patience=patience or max(5, epochs // 2),
            min_delta=_LEAST_GAIN if patience else 0,
            restore_best_weights=True,
        ),
        *(_apart(callback, turn.name) for callback in turn.callbacks),
        *([Checkpoint(turn.folder, track=[batches], keep=1)] if turn.folder else []),
    ]
    if is_backend():
        data = {"x": batches.as_dataset(), "validation_data": array_dataset(*validation, batch_size=batches.batch_size)}
    else:
        data = {"x": batches, "validation_data": validation, "validation_batch_size": batches.batch_size}
    model.fit(**data, epochs=epochs, callbacks=callbacks, shuffle=False, verbose=0)


def _apart(callback: keras.callbacks.Callback, member: str) -> keras.callbacks.Callback:
    """In one folder, TensorBoard would draw all the members as one curve."""
    if isinstance(callback, keras.callbacks.TensorBoard):
        callback = copy.copy(callback)
        callback.log_dir = os.path.join(callback.log_dir, member)
    return callback


@_traces_expected()
def predict(function: Callable[[Nest], np.ndarray], x: Nest, small: int, large: int) -> np.ndarray:
    """Calls `function`, such as `model.predict_on_batch`, on batches of only two sizes, since each is compiled anew."""
    rows, parts = len(keras.tree.flatten(x)[0]), []
    for start in range(0, rows, large):
        count = min(large, rows - start)
        chosen = start + np.arange(small if count <= small else large) % count
        parts.append(function(keras.tree.map_structure(lambda array, chosen=chosen: array[chosen], x))[:count])
    return np.concatenate(parts)
