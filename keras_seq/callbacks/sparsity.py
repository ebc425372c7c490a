"""Watches, and steers, how many weights GRDA has set to zero."""

import keras
import numpy as np

from keras_seq._backend.internals import inner_optimizers, keep_hooks_in_step
from keras_seq._core import checks
from keras_seq._core.types import Logs, Tensor
from keras_seq.callbacks._evaluation import values_of
from keras_seq.callbacks._optimizers import held_by
from keras_seq.callbacks._order import Turn, take_turns
from keras_seq.callbacks._steps import steps_done
from keras_seq.optimizers import GRDA

# The weights first get time to show their worth, and afterwards time to recover.
_RAMP_START, _RAMP_END = 0.1, 0.7
_ADJUSTMENTS = 200


class Sparsity(keras.callbacks.Callback):
    """Logs `sparsity`, the share of zeros among the variables that `GRDA` trains.

    Args:
        target: If given, GRDA's threshold is steered so that the share rises to this by 70% of the run and ends there,
            whatever `c` is. A run that stops before then ends below the target.

    Example:

    >>> callbacks = [Sparsity(target=0.7)]
    """

    _turn = Turn.SETS_WEIGHTS

    def __init__(self, target: float | None = None) -> None:
        super().__init__()
        self.target = None if target is None else checks.number("target", target, 0, 1, "[]")

    def on_train_begin(self, logs: Logs | None = None) -> None:
        keep_hooks_in_step()
        held = [each for outer in held_by(self.model).values() for each in inner_optimizers(outer)]
        self._optimizers = [each for each in held if isinstance(each, GRDA)]
        if not self._optimizers:
            raise ValueError(
                "Sparsity needs a model that is compiled with GRDA, such as an AutoFM with search=True. "
                f"Received a model with {[type(each).__name__ for each in held]}."
            )

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        take_turns()
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._first = batch

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        # It acts at fixed positions of the run and keeps no state, so a resumed run acts at the same ones.
        if steps := self.params.get("steps"):
            total = steps * self.params["epochs"]
            before, now = (self._epoch * steps + step for step in (self._first, steps_done(batch, self.params)))
            if now * _ADJUSTMENTS // total > before * _ADJUSTMENTS // total:
                self._steer(now / total)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if not self.params.get("steps"):
            self._steer((epoch + 1) / self.params["epochs"])
        weights = values_of([variable for variable, _ in self._state()])
        zeros, total = sum(int((each == 0).sum()) for each in weights), sum(each.size for each in weights)
        if logs is not None:
            logs["sparsity"] = zeros / max(1, total)

    def _state(self) -> list[tuple[keras.Variable, Tensor]]:
        return [
            pair for optimizer in self._optimizers for pair in optimizer.accumulators(self.model.trainable_variables)
        ]

    def _steer(self, progress: float) -> None:
        if self.target is None or not (state := self._state()):
            return
        ramp = min(1.0, max(0.0, (progress - _RAMP_START) / (_RAMP_END - _RAMP_START)))
        sizes = np.abs(np.concatenate([each.ravel() for each in values_of([accumulator for _, accumulator in state])]))
        zeros = round(self.target * (1 - (1 - ramp) ** 3) * len(sizes))
        threshold = 0.0
        if zeros:
            # Midway between the last to close and the first to stay, so that one noisy step moves neither across.
            edge = [zeros - 1, min(zeros, len(sizes) - 1)]
            threshold = float(np.partition(sizes, edge)[edge].mean())
        for optimizer in self._optimizers:
            optimizer.set_threshold(threshold, self.model.trainable_variables)
