"""The mean of a loss over the latest steps."""

import collections

import numpy as np


class RecentLoss:
    """Follows one logged value. Keras logs the epoch's running mean, and a `train_step` may log the batch's."""

    def __init__(self, window: int) -> None:
        self._window = window
        #: Whether the logged value is a running mean. An epoch's first step cannot tell, and need not.
        self.is_running_mean: bool | None = None
        self._executions: collections.deque[tuple[float, int]] = collections.deque()
        self._total, self._steps = 0.0, 0

    def add(self, value: float, first: int, done: int) -> None:
        """Takes the value that was logged after the steps from `first` to `done` of an epoch."""
        follows_on = self.is_running_mean and first and self._steps == first
        self._executions.append((value * done - self._total if follows_on else value * (done - first), done - first))
        self._total, self._steps = value * done, done
        while (len(self._executions) - 1) * self._executions[0][1] >= self._window:
            self._executions.popleft()

    def mean(self) -> float:
        total, count = np.sum(self._executions, axis=0)
        return total / count
