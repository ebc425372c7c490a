"""The mean of a loss over the latest steps."""

import collections
from typing import NamedTuple

import numpy as np


class _LossSum(NamedTuple):
    """The sum of the losses of some steps."""

    total: float
    steps: int


class RecentLoss:
    """Follows one logged value. Keras logs the epoch's running mean, and a `train_step` may log the batch's.

    Attributes:
        is_running_mean: Which of the two is logged, or None until the caller knows. In an epoch's first step they are
            the same.
    """

    def __init__(self, window: int) -> None:
        self._window = window
        self.is_running_mean: bool | None = None
        self._executions: collections.deque[_LossSum] = collections.deque()
        self._epoch_so_far = _LossSum(0.0, 0)

    def add(self, value: float, steps_before: int, steps_after: int) -> None:
        """Takes the value that was logged when an execution brought the epoch from `steps_before` to `steps_after`."""
        steps = steps_after - steps_before
        knows_earlier_steps = steps_before > 0 and self._epoch_so_far.steps == steps_before
        if self.is_running_mean and knows_earlier_steps:
            total = value * steps_after - self._epoch_so_far.total
        else:
            total = value * steps
        self._executions.append(_LossSum(total, steps))
        self._epoch_so_far = _LossSum(value * steps_after, steps_after)
        while self._covers_window_without_oldest():
            self._executions.popleft()

    def mean(self) -> float:
        """The mean loss of the steps in the window."""
        total, steps = np.sum(self._executions, axis=0)
        return total / steps

    def _covers_window_without_oldest(self) -> bool:
        steps_per_execution = self._executions[0].steps
        return (len(self._executions) - 1) * steps_per_execution >= self._window
