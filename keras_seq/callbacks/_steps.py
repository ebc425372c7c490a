"""Counts training steps, of which one call of a batch hook may stand for several."""

import keras

from keras_seq._backend.internals import keep_hooks_in_step
from keras_seq._core.types import Config, Logs
from keras_seq.callbacks._optimizers import held_by, steps_of


def steps_done(batch: int, params: Config) -> int:
    """Steps of this epoch that are done at `on_train_batch_end(batch)`. The last execution may be short."""
    return min(batch + 1, params.get("steps") or batch + 1)


class StepCounter(keras.callbacks.Callback):
    """A callback that knows how many steps the optimizer has been given, in this `fit` and before it."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        keep_hooks_in_step()
        self._step = min(filter(None, map(steps_of, held_by(self.model).values())), default=0)

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._first = batch

    def _advance(self, batch: int, period: int, per_step: int = 1) -> int:
        """Counts an execution, and returns how many periods ended in it."""
        before = self._step
        self._step += steps_done(batch, self.params) - self._first
        return self._step * per_step // period - before * per_step // period

    def get_state(self) -> Config:
        """What `Checkpoint` saves."""
        return {"step": self._step}

    def set_state(self, state: Config) -> None:
        self._step = state["step"]
