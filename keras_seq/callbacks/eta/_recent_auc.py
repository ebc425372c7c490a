"""The AUC over the latest steps."""

import keras
import numpy as np

from keras_seq._core.types import Logs
from keras_seq.callbacks._variables import values_of
from keras_seq.metrics import PreciseAUC, _auc_bins


class RecentAUC:
    """Follows a `PreciseAUC`. The AUC of a window of steps is that of the difference between two of its histograms.

    Attributes:
        value: The AUC of the last whole window, or of the epoch so far during its first. None before any step.
    """

    def __init__(self, metric: PreciseAUC, window: int) -> None:
        self._metric = metric
        self._window = window
        self.begin_epoch()

    def begin_epoch(self) -> None:
        """Starts again, as the metric does."""
        self.value: float | None = None
        self._window_start = 0
        self._histogram_at_window_start: np.ndarray | int = 0

    def read_logs(self, logs: Logs) -> None:
        """Takes the logged AUC, for as long as the epoch has had no whole window."""
        if self._window_start == 0:
            self.value = logs.get(self._metric.name)

    def is_window_full(self, step: int) -> bool:
        return step - self._window_start >= self._window

    def close_window(self, step: int) -> None:
        """Computes the AUC of the steps since the last call. The metric's variables must be up to date."""
        histogram = sum(part.astype("float64") for part in values_of(self._metric._parts()))
        of_window = keras.ops.convert_to_tensor(histogram - self._histogram_at_window_start, "float32")
        self.value = float(_auc_bins.area(of_window))
        self._window_start = step
        self._histogram_at_window_start = histogram
