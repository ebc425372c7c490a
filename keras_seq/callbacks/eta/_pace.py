"""How fast a run goes, leaving out compilation."""

import collections
import statistics

_EXECUTIONS_REMEMBERED = 2000


class Pace:
    """Learns the time of a step, and of the "gap" from an epoch's last step to the next one's first."""

    def __init__(self) -> None:
        #: The seconds and the steps of each recent execution.
        self._executions: collections.deque[tuple[float, int]] = collections.deque(maxlen=_EXECUTIONS_REMEMBERED)
        self._gap_seconds: list[float] = []
        #: The time of each batch of the first validation.
        self._test_batch_seconds: list[float] = []

    def add_steps(self, seconds: float, steps: int) -> None:
        """Records an execution that needed no compiling."""
        self._executions.append((seconds, steps))

    def add_test_batch(self, seconds: float) -> None:
        """Records a batch of validation."""
        if not self._gap_seconds:
            self._test_batch_seconds.append(seconds)

    def add_gap(self, seconds: float) -> None:
        """Records the time between two epochs."""
        if not self._gap_seconds:
            seconds -= self._seconds_compiling_validation()
        self._gap_seconds.append(seconds)

    def step_seconds(self) -> float | None:
        """The mean time of a recent step, or None if none has been timed."""
        total_steps = sum(steps for _, steps in self._executions)
        if not total_steps:
            return None
        total_seconds = sum(seconds for seconds, _ in self._executions)
        return total_seconds / total_steps

    def seconds_left(self, steps: float, gaps: int) -> float | None:
        """The time that so many more steps and gaps will take, or None if no step has been timed."""
        step_seconds = self.step_seconds()
        if step_seconds is None:
            return None
        return steps * step_seconds + gaps * self._mean_gap_seconds()

    def _mean_gap_seconds(self) -> float:
        if not self._gap_seconds:
            return 0.0
        # The first gap also holds the other callbacks' compilation, so it counts only while there is no other.
        return statistics.fmean(self._gap_seconds[1:] or self._gap_seconds)

    def _seconds_compiling_validation(self) -> float:
        """How much longer than the others the first batch and the short last one took, which were compiled."""
        if len(self._test_batch_seconds) <= 2:
            return 0.0
        first, *middle, last = self._test_batch_seconds
        return first + last - 2 * statistics.median(middle)
