"""How fast a run goes, leaving out compilation."""

import collections
import statistics

_RECENT_EXECUTIONS = 2000


class Pace:
    """Learns the time of a step and the time between epochs."""

    def __init__(self) -> None:
        self._executions: collections.deque[tuple[float, int]] = collections.deque(maxlen=_RECENT_EXECUTIONS)
        self._gaps: list[float] = []
        self._first_test_batches: list[float] = []

    def add_steps(self, seconds: float, steps: int) -> None:
        self._executions.append((seconds, steps))

    def add_test_batch(self, seconds: float) -> None:
        if not self._gaps:
            self._first_test_batches.append(seconds)

    def add_gap(self, seconds: float) -> None:
        """Records the time from an epoch's last step to the next one's first."""
        if not self._gaps and len(times := self._first_test_batches) > 2:
            # The first and the short last batch were compiled.
            seconds -= times[0] + times[-1] - 2 * statistics.median(times[1:-1])
        self._gaps.append(seconds)

    def step_seconds(self) -> float | None:
        steps = sum(steps for _, steps in self._executions)
        return sum(seconds for seconds, _ in self._executions) / steps if steps else None

    def seconds_left(self, steps: float, gaps: int) -> float | None:
        step = self.step_seconds()
        if step is None:
            return None
        # The first gap also holds the other callbacks' compilation.
        gap = statistics.fmean(self._gaps[1:] or self._gaps or [0.0])
        return steps * step + gaps * gap
