"""Counts training steps. With `steps_per_execution`, one call of a batch hook stands for several: an "execution"."""

import keras

from keras_seq._backend.internals import keep_hooks_in_step
from keras_seq._core.types import Config, Logs
from keras_seq.callbacks._optimizers import held_by, steps_of


def steps_done(batch: int, params: Config) -> int:
    """Steps of this epoch that are done at `on_train_batch_end(batch)`. The last execution may be short."""
    steps_in_epoch = params.get("steps")
    if not steps_in_epoch:
        return batch + 1
    return min(batch + 1, steps_in_epoch)


def periods_ended(before: int, after: int, period: int) -> int:
    """How many multiples of `period` a count has reached on its way from `before` to `after`."""
    return after // period - before // period


class StepCounter(keras.callbacks.Callback):
    """A callback that knows how many steps the optimizer has been given, in this `fit` and before it."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        keep_hooks_in_step()
        counts = [steps_of(optimizer) for optimizer in held_by(self.model).values()]
        # An optimizer that has made no step may be an unused one that `compile` added.
        self._step = min((count for count in counts if count), default=0)

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._execution_start = batch

    def _count_execution(self, batch: int, period: int, units_per_step: int = 1) -> int:
        """Counts the steps of the execution that ends at `batch`, and returns how many periods ended in it.

        `period` is in steps, or in other units such as examples if `units_per_step` is given.
        """
        before = self._step
        self._step += steps_done(batch, self.params) - self._execution_start
        return periods_ended(before * units_per_step, self._step * units_per_step, period)

    def get_state(self) -> Config:
        """What `Checkpoint` saves."""
        return {"step": self._step}

    def set_state(self, state: Config) -> None:
        """Puts back what `get_state` returned."""
        self._step = state["step"]
