"""Watches, and steers, how many weights GRDA has set to zero."""

import keras
import numpy as np

from keras_seq._backend.internals import keep_hooks_in_step
from keras_seq._core import checks
from keras_seq._core.types import Logs, Tensor
from keras_seq.callbacks._optimizers import all_inner_optimizers
from keras_seq.callbacks._order import Priority, sort_callbacks_of_fit
from keras_seq.callbacks._steps import periods_ended, steps_done
from keras_seq.callbacks._variables import value_of
from keras_seq.optimizers import GRDA

# The shares of the run between which the sparsity rises. The weights first get time to show their worth, and
# afterwards time to recover.
_RAMP_START = 0.1
_RAMP_END = 0.7
_ADJUSTMENTS_PER_RUN = 200


class Sparsity(keras.callbacks.Callback):
    """Logs `sparsity`, the share of zeros among the variables that `GRDA` trains.

    Args:
        target: If given, GRDA's threshold is steered so that the share rises to this by 70% of the run and ends there,
            whatever `c` is. A run that stops before then ends below the target.

    Example:

    >>> callbacks = [Sparsity(target=0.7)]
    """

    _priority = Priority.SETS_WEIGHTS

    def __init__(self, target: float | None = None) -> None:
        super().__init__()
        self.target = None if target is None else checks.number("target", target, 0, 1, "[]")

    def on_train_begin(self, logs: Logs | None = None) -> None:
        keep_hooks_in_step()
        optimizers = all_inner_optimizers(self.model).values()
        self._optimizers = [optimizer for optimizer in optimizers if isinstance(optimizer, GRDA)]
        if not self._optimizers:
            raise ValueError(
                "Sparsity needs a model that is compiled with GRDA, such as an AutoFM with search=True. "
                f"Received a model with {[type(optimizer).__name__ for optimizer in optimizers]}."
            )

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        sort_callbacks_of_fit()
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._execution_start = batch

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        steps_in_epoch = self.params.get("steps")
        if not steps_in_epoch:
            return
        # It acts at fixed positions of the run and keeps no state, so a resumed run acts at the same ones.
        steps_in_run = steps_in_epoch * self.params["epochs"]
        epoch_start = self._epoch * steps_in_epoch
        before = epoch_start + self._execution_start
        after = epoch_start + steps_done(batch, self.params)
        if periods_ended(before * _ADJUSTMENTS_PER_RUN, after * _ADJUSTMENTS_PER_RUN, steps_in_run) > 0:
            self._adjust_threshold(after / steps_in_run)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        is_length_known = bool(self.params.get("steps"))
        if not is_length_known:
            self._adjust_threshold((epoch + 1) / self.params["epochs"])
        weights = [value_of(variable) for variable, _ in self._variables_and_accumulators()]
        zeros = sum(int((weight == 0).sum()) for weight in weights)
        total = sum(weight.size for weight in weights)
        if logs is not None:
            logs["sparsity"] = zeros / max(1, total)

    def _variables_and_accumulators(self) -> list[tuple[keras.Variable, Tensor]]:
        """Each variable that GRDA trains, with the accumulator that its threshold is applied to."""
        pairs: list[tuple[keras.Variable, Tensor]] = []
        for optimizer in self._optimizers:
            pairs.extend(optimizer.accumulators(self.model.trainable_variables))
        return pairs

    def _adjust_threshold(self, progress: float) -> None:
        """Sets GRDA's threshold for the sparsity that is due when this share of the run is done."""
        if self.target is None:
            return
        accumulators = [value_of(accumulator).ravel() for _, accumulator in self._variables_and_accumulators()]
        if not accumulators:
            return
        magnitudes = np.abs(np.concatenate(accumulators))
        zeros = round(self.target * _share_of_target(progress) * len(magnitudes))
        threshold = _threshold_above(magnitudes, zeros)
        for optimizer in self._optimizers:
            optimizer.set_threshold(threshold, self.model.trainable_variables)


def _share_of_target(progress: float) -> float:
    """A cubic ramp from 0 to 1, which rises fast at first and then levels off."""
    position = (progress - _RAMP_START) / (_RAMP_END - _RAMP_START)
    position = min(1.0, max(0.0, position))
    return 1 - (1 - position) ** 3


def _threshold_above(magnitudes: np.ndarray, count: int) -> float:
    """A threshold that the smallest `count` of the magnitudes lie below."""
    if not count:
        return 0.0
    # Midway between the last below it and the first above, so that one noisy step moves neither across.
    ranks = [count - 1, min(count, len(magnitudes) - 1)]
    neighbours = np.partition(magnitudes, ranks)[ranks]
    return float(neighbours.mean())
