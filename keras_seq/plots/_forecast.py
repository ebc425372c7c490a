"""Plots forecasts and backtests."""

import itertools
import re
from typing import TYPE_CHECKING

import pandas as pd

from keras_seq._core import checks
from keras_seq.plots._figures import MAX_PANELS, new_figure, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# By default, a panel shows so many rows of history for each row of forecasts.
_HISTORY_RATIO = 4


def forecast(
    table: pd.DataFrame, history: pd.DataFrame | None = None, *, target: str | None = None, steps: int | None = None
) -> "Figure":
    """Plots forecasts with their widest band, in a panel for each of the first 12 series.

    Args:
        table: What a `Forecaster`'s `predict` or `backtest` returned, or some of its series.
        history: A table with the same columns for the series, the time and the target. Dates must not be text.
        target: The column to draw. By default the first target.
        steps: The latest rows of each history to draw. By default four times as many as there are forecasts.
    """
    by, time, targets = _forecast_columns(table)
    if target is None:
        target = targets[0]
    checks.choice("target", target, targets)
    if history is not None:
        history = _checked_history(history, table, time, target)

    all_series = [((), table)]
    if by:
        all_series = list(itertools.islice(table.groupby(by, sort=False), MAX_PANELS))
    figure, panels = new_figure(len(all_series), 1, (9, 0.6 + 2.2 * len(all_series)))
    for panel, (key, rows) in zip(panels, all_series, strict=True):
        if history is not None:
            is_this_series = (history[by] == list(key)).all(axis=1)
            latest = history[is_this_series].sort_values(time).tail(steps or _HISTORY_RATIO * len(rows))
            _draw_history(panel, latest[time], latest[target])
        _draw_forecasts(panel, rows, time, target)
        panel.set_title(plain_text(", ".join(map(str, key))), loc="left")
        panel.set_ylabel(plain_text(target))
    _add_legend_without_repeats(panels[0])
    return figure


def _forecast_columns(table: pd.DataFrame) -> tuple[list[str], str, list[str]]:
    """The names of the series' columns, of the time, and of the targets."""
    roles = getattr(table, "attrs", {}).get("forecast")
    if roles is None:
        raise TypeError("`table` must be what a Forecaster's `predict` or `backtest` returns, or some of its rows.")
    return roles["by"], roles["time"], roles["targets"]


def _checked_history(history: pd.DataFrame | pd.Series, table: pd.DataFrame, time: str, target: str) -> pd.DataFrame:
    """The history as a DataFrame whose times are a column, of the same kind as in `table`."""
    if isinstance(history, pd.Series):
        history = history.to_frame(target)
    if time not in history:
        history = history.reset_index(names=time)
    history_has_dates = history[time].dtype.kind == "M"
    table_has_dates = table[time].dtype.kind == "M"
    if history_has_dates != table_has_dates:
        raise ValueError(f"The column {time!r} of `history` must hold dates, as from `pd.to_datetime`.")
    return history


def _draw_history(panel: "Axes", times: pd.Series, values: pd.Series) -> None:
    panel.plot(times, values, color="black", linewidth=0.9, label="history")


def _draw_forecasts(panel: "Axes", rows: pd.DataFrame, time: str, target: str) -> None:
    """Draws one series' forecast or, for a backtest, that of each cut-off with what really happened."""
    actual = f"{target}_actual"
    if actual not in rows:
        _draw_forecast(panel, rows, time, target)
        return
    for _, window in rows.groupby("cutoff"):
        _draw_history(panel, window[time], window[actual])
        _draw_forecast(panel, window, time, target)


def _draw_forecast(panel: "Axes", rows: pd.DataFrame, time: str, target: str) -> None:
    panel.plot(rows[time], rows[target], color="C0", label="forecast")
    quantile_name = re.compile(rf"{re.escape(str(target))}_q[\d.]+")
    quantiles = [name for name in rows if quantile_name.fullmatch(str(name))]
    if quantiles:
        edges = rows[[target, *quantiles]]
        panel.fill_between(rows[time], edges.min(axis=1), edges.max(axis=1), color="C0", alpha=0.25, linewidth=0)


def _add_legend_without_repeats(panel: "Axes") -> None:
    handles, labels = panel.get_legend_handles_labels()
    by_label = dict(zip(labels, handles, strict=True))
    panel.legend(by_label.values(), by_label.keys())
