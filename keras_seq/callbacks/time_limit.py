"""A limit on training time."""

import time

import keras

from keras_seq._backend import cluster
from keras_seq._backend.internals import keep_hooks_in_step
from keras_seq._core import checks
from keras_seq._core.types import Logs


class TimeLimit(keras.callbacks.Callback):
    """Stops training at the first step that ends after the limit. With `Checkpoint`, the next run carries on there.

    Keras still validates once after the stop, so leave time for that.

    Args:
        minutes: Time from the start of this `fit`.
        verbose: Whether to say so when it stops.

    Example:

    >>> callbacks = [TimeLimit(minutes=55)]
    """

    def __init__(self, minutes: float, *, verbose: bool = True) -> None:
        super().__init__()
        self.minutes = checks.number("minutes", minutes)
        self.verbose = verbose

    def on_train_begin(self, logs: Logs | None = None) -> None:
        keep_hooks_in_step()
        self._deadline = time.monotonic() + 60 * self.minutes
        self._vote = cluster.Vote(self.model)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self._vote.any(time.monotonic() >= self._deadline)[0]:
            self.model.stop_training = True
            if self.verbose and cluster.is_chief(self.model):
                print(f"\nTimeLimit: stopping after {self.minutes:g} minutes.", flush=True)
