"""Plots for notebooks. They need matplotlib: install the `plot` extra."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from keras_seq._core import checks
from keras_seq._core.signals import as_signals, lengths_of
from keras_seq._core.types import ArrayLike, Logs

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["explanation", "forecast", "history", "importances", "interactions", "predictions", "saliency"]

_MAX_PANELS = 12
_MAX_BARS = 20


def _figure(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple["Figure", list["Axes"]]:
    pyplot = checks.extra("matplotlib.pyplot", "plot", "A plot")
    figure, axes = pyplot.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained", **options)
    return figure, list(axes.flat)


def _text(name: object) -> str:
    """Keeps matplotlib from reading a name as mathematics."""
    return str(name).replace("$", r"\$")


def history(history: keras.callbacks.History | Logs | pd.DataFrame, metrics: Sequence[str] | None = None) -> "Figure":
    """Plots each logged value by epoch, with its `val_` twin in the same panel.

    Args:
        history: What `fit` returned, its dict, or a DataFrame such as Checkpoint's `history.csv`.
        metrics: Names to plot. By default all.
    """
    columns = dict(getattr(history, "history", history))
    epochs = np.asarray(columns.pop("epoch", getattr(history, "epoch", [])))
    known = list(dict.fromkeys(name.removeprefix("val_") for name in columns))
    names = known if metrics is None else [name.removeprefix("val_") for name in metrics]
    if not names or not set(names) <= set(known):
        raise ValueError(f"`metrics` must name some of {known}. Received: metrics={metrics}")
    width = min(3, len(names))
    rows = -(-len(names) // width)
    figure, axes = _figure(rows, width, (3.6 * width, 2.7 * rows))
    for name, panel in zip(names, axes, strict=False):
        for key, label, colour in ((name, "training", "C0"), (f"val_{name}", "validation", "C1")):
            if key in columns:
                values = np.asarray(columns[key], float)
                # With `validation_freq`, there are fewer values than epochs, at regular intervals.
                step = max(1, len(epochs) // len(values))
                at = epochs[step - 1 :: step][: len(values)] if len(epochs) >= len(values) else np.arange(len(values))
                known_values = ~np.isnan(values)
                panel.plot(at[known_values] + 1, values[known_values], ".-", color=colour, label=label)
        panel.set(title=_text(name), xlabel="epoch")
        panel.locator_params(axis="x", integer=True)
        if f"val_{name}" in columns:
            panel.legend()
    for panel in axes[len(names) :]:
        panel.set_visible(False)
    return figure


def interactions(model: keras.Model | pd.DataFrame) -> "Figure":
    """Plots the size of each pair's gate, field by field. Closed and absent pairs are blank, and triples are left out.

    Args:
        model: An `AutoFM` or `AutoDeepFM`, or the table from its `interactions()`, also as read from the
            `interactions.csv` of `keras-seq ctr`. Or a `ClickClassifier`'s `interactions_`.
    """
    table = model if isinstance(model, pd.DataFrame) else model.interactions()
    members = [_split_fields(each) if isinstance(each, str) else each for each in table["fields"]]
    pairs = {fields: abs(gate) for fields, gate in zip(members, table["gate"], strict=True) if len(fields) == 2}
    if isinstance(model, pd.DataFrame):
        names = list(dict.fromkeys(name for fields in pairs for name in fields))
    else:
        names = list(model.field_sizes)
    position = {name: i for i, name in enumerate(names)}
    sizes = np.full((max(1, len(names)),) * 2, np.nan)
    for (first, second), size in pairs.items():
        sizes[position[first], position[second]] = sizes[position[second], position[first]] = size or np.nan
    side = min(14, 3 + 0.2 * len(names))
    figure, (panel,) = _figure(1, 1, (side + 1, side))
    image = panel.imshow(sizes, cmap="viridis", vmin=0, vmax=max([*pairs.values(), 1e-6]))
    panel.set_xticks(range(len(names)), map(_text, names), rotation=90)
    panel.set_yticks(range(len(names)), map(_text, names))
    panel.set_title(f"{sum(size > 0 for size in pairs.values())} of {len(pairs)} pairs kept")
    figure.colorbar(image, label="size of gate", shrink=0.8)
    return figure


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
    target = targets[0] if target is None else checks.choice("target", target, targets)
    bands = [name for name in table if re.fullmatch(rf"{re.escape(str(target))}_q[\d.]+", str(name))]
    if isinstance(history, pd.Series):
        history = history.to_frame(target)
    if history is not None and time not in history:
        history = history.reset_index(names=time)
    if history is not None and (history[time].dtype.kind == "M") != (table[time].dtype.kind == "M"):
        raise ValueError(f"The column {time!r} of `history` must hold dates, as from `pd.to_datetime`.")
    all_series = list(itertools.islice(table.groupby(by, sort=False), _MAX_PANELS)) if by else [((), table)]
    figure, panels = _figure(len(all_series), 1, (9, 0.6 + 2.2 * len(all_series)))
    for panel, (key, rows) in zip(panels, all_series, strict=True):
        if history is not None:
            own = history[(history[by] == list(key)).all(axis=1)].sort_values(time).tail(steps or 4 * len(rows))
            panel.plot(own[time], own[target], color="black", linewidth=0.9, label="history")
        _draw_forecasts(panel, rows, time, target, bands)
        panel.set_title(_text(", ".join(map(str, key))), loc="left")
        panel.set_ylabel(_text(target))
    handles, labels = panels[0].get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    panels[0].legend(once.values(), once.keys())
    return figure


def _forecast_columns(table: pd.DataFrame) -> tuple[list[str], str, list[str]]:
    """The names of the series' columns, of the time, and of the targets."""
    roles = getattr(table, "attrs", {}).get("forecast")
    if roles is None:
        raise TypeError("`table` must be what a Forecaster's `predict` or `backtest` returns, or some of its rows.")
    return roles["by"], roles["time"], roles["targets"]


def _draw_forecasts(panel: "Axes", rows: pd.DataFrame, time: str, target: str, bands: list[str]) -> None:
    is_backtest = f"{target}_actual" in rows
    for window in [each for _, each in rows.groupby("cutoff")] if is_backtest else [rows]:
        if is_backtest:
            panel.plot(window[time], window[f"{target}_actual"], color="black", linewidth=0.9, label="history")
        panel.plot(window[time], window[target], color="C0", label="forecast")
        if bands:
            edges = window[[target, *bands]]
            panel.fill_between(window[time], edges.min(axis=1), edges.max(axis=1), color="C0", alpha=0.25, linewidth=0)


def importances(estimator: BaseEstimator) -> "Figure":
    """Plots a `ClickClassifier`'s `feature_importances_` as bars, for up to 20 columns."""
    if not isinstance(getattr(estimator, "feature_importances_", None), pd.Series):
        raise TypeError(f"`estimator` must be a fitted ClickClassifier. Received: {type(estimator).__name__}")
    figure, panel = _bars(estimator.feature_importances_.nlargest(_MAX_BARS))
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
    figure, panel = _bars(shares)
    panel.set_xlabel("added to the logit")
    panel.set_title(f"From a typical row's {values.iloc[0]:.2f} to {values.sum():.2f}")
    return figure


def _bars(values: pd.Series) -> tuple["Figure", "Axes"]:
    """Horizontal, with the first on top."""
    figure, (panel,) = _figure(1, 1, (6, 1.2 + 0.28 * len(values)))
    panel.barh(range(len(values)), values, color=np.where(values < 0, "C3", "C0"))
    panel.set_yticks(range(len(values)), map(_text, values.index))
    panel.axvline(0, color="black", linewidth=0.8)
    panel.invert_yaxis()
    return figure, panel


def _split_fields(cell: str) -> tuple[str, ...]:
    fields = tuple(re.sub(r"^'(?=[-=+@])", "", cell).split(" x "))
    if len(fields) not in (2, 3):
        raise ValueError(f"`fields` must hold tuples of names, or text such as 'site x hour'. Received: {cell!r}")
    return fields


def predictions(
    targets: ArrayLike,
    outputs: ArrayLike,
    *,
    features: Sequence[int] | Mapping[int, str] | None = None,
    interval: tuple[ArrayLike, ArrayLike] | None = None,
) -> "Figure":
    """Plots one recording's targets, predictions and errors by frame, with a panel for each feature.

    Labels are drawn as steps, with the frames that are wrong marked below.

    Args:
        targets, outputs: `(time, features)` numbers. Or `(time,)` labels: text, booleans or categories in both, or
            class numbers with `(time, classes)` probabilities as `outputs`.
        features: Numbers of up to 12 features to show, or a dict from them to names. By default the first four.
        interval: `(low, high)`, as `predict_interval` gives them, to draw as a band.
    """
    if features is None and interval is None and (labels := _as_labels(targets, outputs)):
        return _labels(*labels)
    targets = _as_columns(targets)
    outputs = _as_columns(outputs)
    if targets.shape != outputs.shape or targets.ndim != 2:
        raise ValueError(
            f"`targets` and `outputs` must both be (time, features). Received: {targets.shape}, {outputs.shape}"
        )
    bounds = [] if interval is None else [_as_columns(each) for each in interval]
    if interval is not None and [each.shape for each in bounds] != [outputs.shape] * 2:
        raise ValueError(f"`interval` must be (low, high), each in the shape of `outputs`, which is {outputs.shape}.")
    shown = list(range(min(4, targets.shape[1])) if features is None else features)
    if not 0 < len(shown) <= _MAX_PANELS or not all(0 <= i < targets.shape[1] for i in shown):
        raise ValueError(
            f"`features` must be 1 to {_MAX_PANELS} numbers below {targets.shape[1]}. Received: {features}"
        )
    figure, axes = _figure(len(shown), 1, (9, 1 + 1.8 * len(shown)), sharex=True)
    for i, panel in zip(shown, axes, strict=True):
        panel.plot(targets[:, i], color="C0", label="target")
        panel.plot(outputs[:, i], "--", color="C1", label="prediction")
        panel.plot(outputs[:, i] - targets[:, i], color="0.4", linewidth=0.8, label="error")
        if bounds:
            low, high = (each[:, i] for each in bounds)
            panel.fill_between(np.arange(len(low)), low, high, color="C1", alpha=0.2, linewidth=0, label="interval")
        panel.set_ylabel(_text(features[i]) if isinstance(features, Mapping) else f"feature {i}")
    axes[-1].set_xlabel("frame")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _as_columns(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, float)
    return array[:, None] if array.ndim == 1 else array


def _as_labels(targets: ArrayLike, outputs: ArrayLike) -> tuple[np.ndarray, np.ndarray] | None:
    """Both as one label a frame, unless they are quantities. Integers are labels only beside probabilities."""
    truth, guess = np.asarray(targets), np.asarray(outputs)
    truth = truth[:, 0] if truth.shape[1:] == (1,) else truth
    if truth.ndim != 1 or len(truth) != len(guess):
        return None
    if guess.ndim == 2 and guess.shape[1] > 1 and truth.dtype.kind in "biuf":
        is_chances = guess.dtype.kind == "f" and np.allclose(guess.sum(axis=1), 1, atol=1e-3)
        return (np.where(truth < 0, np.nan, truth), guess.argmax(axis=1)) if is_chances else None
    is_categorical = isinstance(getattr(targets, "dtype", None), pd.CategoricalDtype)
    return (
        (truth, guess.ravel()) if (is_categorical or guess.dtype.kind in "bOSU") and guess.size == len(truth) else None
    )


def _labels(truth: np.ndarray, guess: np.ndarray) -> "Figure":
    codes, names = pd.factorize(np.concatenate([guess.astype(object), truth.astype(object)]), sort=True)
    guessed, true = np.split(np.where(codes < 0, np.nan, codes), 2)
    figure, (panel,) = _figure(1, 1, (9, min(12, 2.2 + 0.22 * len(names))))
    panel.plot(true, color="C0", drawstyle="steps-mid", linewidth=3, label="target")
    panel.plot(guessed, color="C1", drawstyle="steps-mid", linewidth=1, label="prediction")
    wrong = np.flatnonzero(~np.isnan(true) & (true != guessed))
    panel.plot(wrong, np.full(len(wrong), -0.6), "|", color="0.4", label="wrong")
    panel.set_yticks(range(len(names)), map(_text, names))
    panel.set_xlabel("frame")
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def saliency(
    classifier: BaseEstimator | keras.Model, signal: ArrayLike, *, label: object = None, width: int | None = None
) -> "Figure":
    """Plots one signal, shaded by how much each stretch of it speaks for a class (red) or against it (blue).

    Each stretch in turn is replaced by a straight line, and the shade is how far that lowers the class's log odds. A
    class that shows all along the signal, such as a pitch, gives no one stretch much weight.

    Args:
        classifier: A fitted `SignalClassifier`, or a Keras model from signals to probabilities.
        signal: One example, as the classifier takes them.
        label: The class, or a Keras model's class number. By default the predicted one.
        width: Steps in a stretch. By default a tenth of the signal.
    """
    channels_first = getattr(classifier, "data_format", None) == "channels_first"
    x = as_signals("signal", [signal], channels_first)
    length = max(1, int(lengths_of(x)[0]))
    width = max(1, length // 10) if width is None else min(length, checks.integer("width", width))
    starts = np.unique(np.linspace(0, length - width, min(200, 4 * length // width)).round().astype(int))
    x = np.repeat(x, 1 + len(starts), axis=0)
    for copy, start in zip(x[1:], starts, strict=True):
        ends = copy[max(0, start - 1)], copy[min(length - 1, start + width)]
        copy[start : start + width] = np.linspace(*ends, width + 2)[1:-1]
    given = x.swapaxes(1, 2) if channels_first else x.reshape(len(x), *np.shape(signal))
    is_keras = isinstance(classifier, keras.Model)
    chances = np.asarray(classifier.predict(given, verbose=0) if is_keras else classifier.predict_proba(given), float)
    chances = np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances
    if (chances < 0).any() or not np.allclose(chances.sum(axis=1), 1, atol=1e-2):
        raise ValueError("`classifier` must give probabilities. End a Keras model with a softmax or a sigmoid.")
    classes = np.asarray(getattr(classifier, "classes_", range(chances.shape[1]))).tolist()
    column = chances[0].argmax() if label is None else classes.index(checks.choice("label", label, classes))
    # The other classes' sum keeps its digits where this one's probability rounds to 1.
    odds = np.log(chances[:, column] + 1e-30) - np.log(np.delete(chances, column, axis=1).sum(axis=1) + 1e-30)
    covers = (np.arange(length) >= starts[:, None]) & (np.arange(length) < starts[:, None] + width)
    weights = (odds[0] - odds[1:]) @ covers / np.maximum(covers.sum(axis=0), 1)

    figure, (panel,) = _figure(1, 1, (9, 3))
    panel.plot(x[0, :length, :_MAX_PANELS], color="0.15", linewidth=1)
    limit, extent = max(np.abs(weights).max(), 1e-6), (-0.5, length - 0.5, *panel.get_ylim())
    image = panel.imshow(weights[None], "RdBu_r", aspect="auto", alpha=0.6, vmin=-limit, vmax=limit, extent=extent)
    panel.set(xlabel="step", title=f"class {_text(classes[column])}, with probability {chances[0, column]:.2f}")
    figure.colorbar(image, label="log odds lost without it")
    return figure
