"""Takes a history's float64 targets to the model's float32 and back."""

import dataclasses

import keras
import numpy as np

from keras_seq.data._panel import Panel
from keras_seq.estimators._base import training
from keras_seq.estimators.forecasts._reader import History

# Values that lie more than this many of their ranges from 0 are moved to that distance, so that they keep their digits.
_FARTHEST_RANGES = 1000
_CELLS_AT_ONCE = 1 << 21
_BATCH_SIZES = (8, 1024)


def training_panel(history: History) -> Panel:
    """Returns the panel to train on: with its targets' offsets subtracted, and each series cut after its last value."""
    panel = history.panel
    lowest = np.fmin.reduceat(history.targets, panel.starts)
    highest = np.fmax.reduceat(history.targets, panel.starts)
    rows = np.arange(len(history.targets))
    offsets = _offsets(lowest, highest)[panel.owners(rows + 1)]
    panel.values[:, : panel.targets] = history.targets - offsets
    has_value = ~np.isnan(history.targets).all(axis=1)
    ends = np.maximum.reduceat(np.where(has_value, rows + 1, 0), panel.starts)
    return dataclasses.replace(panel, ends=np.maximum(ends, panel.starts))


def forecasts_at(model: keras.Model, history: History, cutoffs: np.ndarray) -> np.ndarray:
    """Returns `(cutoffs, horizon, targets, quantiles)` forecasts, with NaN where a window has no value of a target."""
    panel = history.panel
    _, steps, channels = model.input_shape
    horizon = model.output_shape[1]
    lookback = steps - horizon
    exact = dataclasses.replace(panel, values=history.targets, past=0)
    small, large = _BATCH_SIZES
    size = int(np.clip(_CELLS_AT_ONCE // (steps * channels), small, large))

    parts = []
    for start in range(0, len(cutoffs), size):
        chosen = cutoffs[start : start + size]
        targets = exact.windows(chosen, lookback, 0)
        lowest = np.fmin.reduce(targets, axis=1, keepdims=True)
        highest = np.fmax.reduce(targets, axis=1, keepdims=True)
        offsets = _offsets(lowest, highest)
        windows = panel.windows(chosen, lookback, horizon)
        windows[:, :lookback, : panel.targets] = targets - offsets
        forecasts = training.predict(model.predict_on_batch, windows, small, size) + offsets[..., None]
        parts.append(np.where(np.isnan(lowest)[..., None], np.nan, forecasts))
    return _with_floor(np.concatenate(parts), history, cutoffs)


def _with_floor(forecasts: np.ndarray, history: History, cutoffs: np.ndarray) -> np.ndarray:
    """Clips the forecasts at 0 where the series has never been negative before the cut-off."""
    negatives_before = np.pad(np.cumsum(history.targets < 0, axis=0), [(1, 0), (0, 0)])
    starts = history.panel.starts[history.panel.owners(cutoffs)]
    was_negative = negatives_before[cutoffs] > negatives_before[starts]
    return np.where(was_negative[:, None, :, None], forecasts, np.maximum(forecasts, 0))


def _offsets(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """Returns what to subtract from values in these ranges, so that float32 holds them. For nearly all it is 0."""
    reach = _FARTHEST_RANGES * (highest - lowest)
    return np.nan_to_num(np.maximum(lowest - reach, 0) + np.minimum(highest + reach, 0))
