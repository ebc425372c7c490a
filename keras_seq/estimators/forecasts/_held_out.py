"""The latest part of each series, on which forecasts are judged."""

from collections.abc import Collection, Iterator

import numpy as np
from keras import ops

from keras_seq._core.types import Tensor
from keras_seq.data._panel import Panel
from keras_seq.estimators.forecasts._objective import Outcomes

#: A series keeps at least this many steps before its held-out part.
MIN_STEPS_BEFORE = 2
# The held-out windows are thinned to this many, and to this many values to forecast.
_MAX_WINDOWS = 5000
_MAX_VALUES = 400_000
_CELLS_AT_ONCE = 1 << 21


def steps_to_hold_out(panel: Panel, horizon: int, fraction: float) -> np.ndarray:
    """Returns the length of each series' held-out part. It is 0 for a series that is too short to spare a horizon."""
    wanted = np.maximum(horizon, (fraction * panel.lengths).astype("int64"))
    can_spare = panel.lengths - wanted >= max(MIN_STEPS_BEFORE, horizon // 2)
    return np.where(can_spare, wanted, 0)


class HeldOutWindows:
    """The windows whose whole horizon is held out, and that have both a history and an outcome.

    Args:
        panel: The series, with their held-out parts.
        held_steps: The length of each series' held-out part.
        lookbacks: Those of all members.

    Attributes:
        cutoffs: One for each window.
        outcomes: What happened after them.
        num_independent: How many windows would fit into the held-out parts without overlapping.
    """

    def __init__(
        self,
        panel: Panel,
        held_steps: np.ndarray,
        horizon: int,
        lookbacks: Collection[int],
        quantiles: tuple[float, ...],
    ) -> None:
        self._panel = panel
        self._horizon = horizon
        self.num_independent = held_steps.sum() * panel.targets / horizon

        cutoffs = _cutoffs_in_last_steps(panel, held_steps, horizon)
        windows = panel.windows(cutoffs, max(lookbacks), 0)
        histories = np.ma.masked_invalid(windows[..., : panel.targets])
        has_history = histories[:, -min(lookbacks) :].count(axis=1) > 0
        truth = panel.outcomes(cutoffs, horizon).astype("float64")
        truth = np.where(has_history[:, None], truth, np.nan)
        is_used = ~np.isnan(truth).all(axis=(1, 2))
        if not is_used.any():
            raise ValueError("No series has values both in its latest part and just before it, to judge forecasts by.")

        self.cutoffs = cutoffs[is_used]
        history_means = histories.mean(axis=1, keepdims=True).filled(0)
        history_means = np.broadcast_to(history_means, truth.shape)
        by_window = (len(self.cutoffs), -1)
        self.outcomes = Outcomes(
            truth[is_used].reshape(by_window), history_means[is_used].reshape(by_window), quantiles
        )

    def blocks(self, lookback: int) -> Iterator[Tensor]:
        """Yields the windows, a block at a time."""
        cells_in_window = (lookback + self._horizon) * self._panel.channels
        block_size = max(1, _CELLS_AT_ONCE // cells_in_window)
        for start in range(0, len(self.cutoffs), block_size):
            cutoffs = self.cutoffs[start : start + block_size]
            yield ops.convert_to_tensor(self._panel.windows(cutoffs, lookback, self._horizon))


def _cutoffs_in_last_steps(panel: Panel, steps: np.ndarray, horizon: int) -> np.ndarray:
    """Returns the cut-offs whose whole horizon lies in the last `steps` of their series, or a sample of them."""
    counts = np.maximum(steps - horizon + 1, 0)
    counts_before = np.cumsum(counts) - counts
    steps_back = np.arange(counts.sum()) - np.repeat(counts_before, counts)
    cutoffs = np.repeat(panel.ends - horizon, counts) - steps_back
    max_windows = int(np.clip(_MAX_VALUES // (horizon * panel.targets), 1, _MAX_WINDOWS))
    if len(cutoffs) <= max_windows:
        return cutoffs
    # At random, since a stride could fall in with the season.
    return np.sort(np.random.default_rng(0).choice(cutoffs, max_windows, replace=False))
