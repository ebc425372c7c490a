"""Plots the course of training."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import keras
import numpy as np
import pandas as pd

from keras_seq._core.types import ArrayLike, Logs
from keras_seq.plots._figures import new_figure, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PANELS_PER_ROW = 3


def history(history: keras.callbacks.History | Logs | pd.DataFrame, metrics: Sequence[str] | None = None) -> "Figure":
    """Plots each logged value by epoch, with its `val_` twin in the same panel.

    Args:
        history: What `fit` returned, its dict, or a DataFrame such as Checkpoint's `history.csv`.
        metrics: Names to plot. By default all.
    """
    logs = dict(getattr(history, "history", history))
    epochs = np.asarray(logs.pop("epoch", getattr(history, "epoch", [])))
    names = _names_to_plot(logs, metrics)
    columns = min(_PANELS_PER_ROW, len(names))
    rows = math.ceil(len(names) / columns)
    figure, panels = new_figure(rows, columns, (3.6 * columns, 2.7 * rows))
    for name, panel in zip(names, panels, strict=False):
        if name in logs:
            _draw_curve(panel, epochs, logs[name], label="training", color="C0")
        if f"val_{name}" in logs:
            _draw_curve(panel, epochs, logs[f"val_{name}"], label="validation", color="C1")
            panel.legend()
        panel.set(title=plain_text(name), xlabel="epoch")
        panel.locator_params(axis="x", integer=True)
    for panel in panels[len(names) :]:
        panel.set_visible(False)
    return figure


def _names_to_plot(logs: Logs, metrics: Sequence[str] | None) -> list[str]:
    """One name for each panel, without `val_`."""
    known = list(dict.fromkeys(name.removeprefix("val_") for name in logs))
    names = known
    if metrics is not None:
        names = [name.removeprefix("val_") for name in metrics]
    if not names or not set(names) <= set(known):
        raise ValueError(f"`metrics` must name some of {known}. Received: metrics={metrics}")
    return names


def _draw_curve(panel: "Axes", epochs: np.ndarray, logged: ArrayLike, label: str, color: str) -> None:
    values = np.asarray(logged, float)
    epochs = _epochs_of_values(epochs, len(values))
    is_known = ~np.isnan(values)
    panel.plot(epochs[is_known] + 1, values[is_known], ".-", color=color, label=label)


def _epochs_of_values(epochs: np.ndarray, num_values: int) -> np.ndarray:
    """The epoch of each logged value. With `validation_freq`, there are fewer values, at regular intervals."""
    if len(epochs) < num_values:
        return np.arange(num_values)
    interval = len(epochs) // num_values
    return epochs[interval - 1 :: interval][:num_values]
