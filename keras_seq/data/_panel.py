"""Holds many series in one array, and cuts windows around cut-offs in them."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from keras_seq._core import digests
from keras_seq.data._loading.source import Source, index_blocks

# A series' scale is at least this share of its mean absolute deviation, also if it repeats itself exactly.
_LEAST_SCALE_SHARE = 0.01


@dataclasses.dataclass(frozen=True)
class Panel:
    """Series on even steps, laid end to end. A cut-off is the number of the first row after it.

    Attributes:
        values: `(rows, channels)`: the targets, the covariates known only for the past, and those known ahead.
        starts: The first row of each series.
        ends: For each series, the row after the last whose targets may be used.
        targets, past: The number of targets, and of covariates known only for the past.
    """

    values: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    targets: int
    past: int

    @property
    def lengths(self) -> np.ndarray:
        """The steps of each series whose targets may be used."""
        return self.ends - self.starts

    @property
    def channels(self) -> int:
        return self.values.shape[1]

    @property
    def known(self) -> int:
        """The number of covariates that are known ahead."""
        return self.channels - self.targets - self.past

    def owners(self, cutoffs: np.ndarray) -> np.ndarray:
        """The number of the series that lies before each cut-off."""
        return np.searchsorted(self.starts, cutoffs) - 1

    def windows(self, cutoffs: np.ndarray, lookback: int, horizon: int) -> np.ndarray:
        """The model's inputs, `(cutoffs, lookback + horizon, channels)`, with NaN for all not known at the cut-off."""
        owners = self.owners(cutoffs)
        next_starts = np.append(self.starts[1:], len(self.values))
        rows = cutoffs[:, None] + np.arange(-lookback, horizon)
        windows = self.values.take(rows, axis=0, mode="clip")
        is_outside_series = (rows < self.starts[owners, None]) | (rows >= next_starts[owners, None])
        windows[is_outside_series] = np.nan
        windows[:, lookback:, : self.targets + self.past] = np.nan
        return windows

    def outcomes(self, cutoffs: np.ndarray, horizon: int) -> np.ndarray:
        """The targets after each cut-off, `(cutoffs, horizon, targets)`, with NaN from each series' end on."""
        rows = cutoffs[:, None] + np.arange(horizon)
        outcomes = self.values[np.minimum(rows, len(self.values) - 1), : self.targets]
        ends = self.ends[self.owners(cutoffs), None]
        outcomes[rows >= ends] = np.nan
        return outcomes

    def scales(self, lag: int) -> np.ndarray:
        """`(series, targets)`: the mean absolute change over `lag` steps, as in MASE. It is never 0."""
        rows = np.arange(len(self.values))
        owners = self.owners(rows + 1)
        is_used = rows < self.ends[owners]
        has_earlier = rows - lag >= self.starts[owners]

        def mean_by_series(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
            mask = mask & ~np.isnan(values)
            counts = np.bincount(owners[mask], minlength=len(self.starts))
            return np.bincount(owners[mask], values[mask], len(self.starts)) / np.maximum(counts, 1)

        scales = []
        for values in self.values[:, : self.targets].T:
            level = mean_by_series(values, is_used)
            deviation = mean_by_series(np.abs(values - level[owners]), is_used)
            change = mean_by_series(np.abs(values - np.roll(values, lag)), is_used & has_earlier)
            scale = np.where(change > 0, np.maximum(change, _LEAST_SCALE_SHARE * deviation), deviation)
            scale_if_constant = np.maximum(np.abs(level), 1)
            scales.append(np.where(scale > 0, scale, scale_if_constant))
        return np.column_stack(scales)


class PanelWindows(Source):
    """Yields the window, the outcome and the outcome's weights for each cut-off. `weights` is `(series, targets)`."""

    def __init__(self, panel: Panel, cutoffs: np.ndarray, lookback: int, horizon: int, weights: np.ndarray) -> None:
        self._panel = panel
        self._cutoffs = cutoffs
        self._lookback = lookback
        self._horizon = horizon
        self._weights = weights.astype("float32")
        self.size = len(cutoffs)
        window_shape = (lookback + horizon, panel.channels)
        outcome_shape = (horizon, panel.targets)
        self.columns = [("float32", window_shape), ("float32", outcome_shape), ("float32", outcome_shape)]

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        panel = self._panel
        for chosen in index_blocks(self.size, rng, start, step):
            cutoffs = self._cutoffs[chosen]
            windows = panel.windows(cutoffs, self._lookback, self._horizon).astype("float32", copy=False)
            outcomes = panel.outcomes(cutoffs, self._horizon).astype("float32", copy=False)
            has_history = ~np.isnan(windows[:, :, : panel.targets]).all(axis=1, keepdims=True)
            is_scored = has_history & ~np.isnan(outcomes)
            weights = self._weights[panel.owners(cutoffs), None] * is_scored
            yield [windows, np.nan_to_num(outcomes), weights]

    def digest(self) -> int:
        shape = np.array([self._lookback, self._horizon, self._panel.targets, self._panel.past])
        return digests.of_arrays([self._panel.values, self._panel.starts, self._panel.ends, self._cutoffs, shape])
