"""Plots what a click model has learned about its columns."""

import re
from typing import TYPE_CHECKING

import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from keras_seq._core.types import FieldName
from keras_seq.plots._figures import new_panel, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_BARS = 20
# Keeps the colour scale from being empty when every gate is closed.
_LEAST_COLOR_LIMIT = 1e-6
# The quote that `as_cell` puts before text that a spreadsheet would run.
_FORMULA_QUOTE = re.compile(r"^'(?=[-=+@])")


def interactions(model: keras.Model | pd.DataFrame) -> "Figure":
    """Plots the size of each pair's gate, field by field. Closed and absent pairs are blank, and triples are left out.

    Args:
        model: An `AutoFM` or `AutoDeepFM`, or the table from its `interactions()`, also as read from the
            `interactions.csv` of `keras-seq ctr`. Or a `ClickClassifier`'s `interactions_`.
    """
    if isinstance(model, pd.DataFrame):
        pairs = _gate_sizes(model)
        names = list(dict.fromkeys(name for pair in pairs for name in pair))
    else:
        pairs = _gate_sizes(model.interactions())
        names = list(model.field_sizes)

    side = min(14, 3 + 0.2 * len(names))
    figure, panel = new_panel((side + 1, side))
    largest = max([*pairs.values(), _LEAST_COLOR_LIMIT])
    image = panel.imshow(_as_matrix(pairs, names), cmap="viridis", vmin=0, vmax=largest)
    panel.set_xticks(range(len(names)), map(plain_text, names), rotation=90)
    panel.set_yticks(range(len(names)), map(plain_text, names))
    kept = sum(size > 0 for size in pairs.values())
    panel.set_title(f"{kept} of {len(pairs)} pairs kept")
    figure.colorbar(image, label="size of gate", shrink=0.8)
    return figure


def _gate_sizes(table: pd.DataFrame) -> dict[tuple[FieldName, ...], float]:
    """The absolute gate of each pair of fields."""
    sizes = {}
    for fields, gate in zip(table["fields"], table["gate"], strict=True):
        if isinstance(fields, str):
            fields = _split_fields(fields)
        if len(fields) == 2:
            sizes[fields] = abs(gate)
    return sizes


def _as_matrix(pairs: dict[tuple[FieldName, ...], float], names: list[FieldName]) -> np.ndarray:
    """A symmetric matrix of the sizes, with NaN for closed and absent pairs."""
    positions = {name: i for i, name in enumerate(names)}
    side = max(1, len(names))
    matrix = np.full((side, side), np.nan)
    for (first, second), size in pairs.items():
        row = positions[first]
        column = positions[second]
        matrix[row, column] = matrix[column, row] = size or np.nan
    return matrix


def _split_fields(cell: str) -> tuple[str, ...]:
    """The names in a cell of `interactions.csv`, such as "site x hour"."""
    fields = tuple(_FORMULA_QUOTE.sub("", cell).split(" x "))
    if len(fields) not in (2, 3):
        raise ValueError(f"`fields` must hold tuples of names, or text such as 'site x hour'. Received: {cell!r}")
    return fields


def importances(estimator: BaseEstimator) -> "Figure":
    """Plots a `ClickClassifier`'s `feature_importances_` as bars, for up to 20 columns."""
    if not isinstance(getattr(estimator, "feature_importances_", None), pd.Series):
        raise TypeError(f"`estimator` must be a fitted ClickClassifier. Received: {type(estimator).__name__}")
    figure, panel = _bar_chart(estimator.feature_importances_.nlargest(_MAX_BARS))
    panel.set_xlabel("held-out log loss saved")
    return figure


def explanation(table: pd.DataFrame, row: int = 0) -> "Figure":
    """Plots what each column adds to one row's logit. Beyond the 20 largest, the others are summed.

    Args:
        table: What `ClickClassifier.explain` returned.
        row: The row's position in it.
    """
    if not isinstance(table, pd.DataFrame) or list(table.columns[:1]) != ["(base)"]:
        raise TypeError("`table` must be what `ClickClassifier.explain` returns.")
    values = table.iloc[row]
    shares = values.iloc[1:].sort_values(key=abs, ascending=False)
    if len(shares) > _MAX_BARS:
        others = pd.Series({"(others)": shares.iloc[_MAX_BARS:].sum()})
        shares = pd.concat([shares.iloc[:_MAX_BARS], others])
    figure, panel = _bar_chart(shares)
    panel.set_xlabel("added to the logit")
    panel.set_title(f"From a typical row's {values.iloc[0]:.2f} to {values.sum():.2f}")
    return figure


def _bar_chart(values: pd.Series) -> tuple["Figure", "Axes"]:
    """Draws a horizontal bar for each value, with the first on top."""
    figure, panel = new_panel((6, 1.2 + 0.28 * len(values)))
    panel.barh(range(len(values)), values, color=np.where(values < 0, "C3", "C0"))
    panel.set_yticks(range(len(values)), map(plain_text, values.index))
    panel.axvline(0, color="black", linewidth=0.8)
    panel.invert_yaxis()
    return figure, panel
