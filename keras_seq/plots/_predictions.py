"""Plots a frame-by-frame model's predictions against their targets."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from keras_seq._core.arrays import with_feature_axis
from keras_seq._core.types import ArrayLike
from keras_seq.plots._figures import MAX_PANELS, new_figure, new_panel, plain_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_FEATURES = 4
# Where wrong frames are marked, below the class at 0.
_WRONG_MARK_HEIGHT = -0.6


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
    if features is None and interval is None:
        labels = _as_labels(targets, outputs)
        if labels is not None:
            return _plot_labels(*labels)

    targets = _as_columns(targets)
    outputs = _as_columns(outputs)
    if targets.shape != outputs.shape or targets.ndim != 2:
        raise ValueError(
            f"`targets` and `outputs` must both be (time, features). Received: {targets.shape}, {outputs.shape}"
        )
    bounds = _checked_bounds(interval, outputs.shape)
    shown = _features_to_show(features, targets.shape[1])

    figure, panels = new_figure(len(shown), 1, (9, 1 + 1.8 * len(shown)), sharex=True)
    for i, panel in zip(shown, panels, strict=True):
        panel.plot(targets[:, i], color="C0", label="target")
        panel.plot(outputs[:, i], "--", color="C1", label="prediction")
        panel.plot(outputs[:, i] - targets[:, i], color="0.4", linewidth=0.8, label="error")
        if bounds:
            low, high = bounds
            frames = np.arange(len(low))
            panel.fill_between(frames, low[:, i], high[:, i], color="C1", alpha=0.2, linewidth=0, label="interval")
        name = features[i] if isinstance(features, Mapping) else f"feature {i}"
        panel.set_ylabel(plain_text(name))
    panels[-1].set_xlabel("frame")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def _as_columns(values: ArrayLike) -> np.ndarray:
    return with_feature_axis(np.asarray(values, float))


def _checked_bounds(interval: tuple[ArrayLike, ArrayLike] | None, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The low and the high bound as arrays, or an empty list if there is no interval."""
    if interval is None:
        return []
    bounds = [_as_columns(bound) for bound in interval]
    if [bound.shape for bound in bounds] != [shape, shape]:
        raise ValueError(f"`interval` must be (low, high), each in the shape of `outputs`, which is {shape}.")
    return bounds


def _features_to_show(features: Sequence[int] | Mapping[int, str] | None, num_features: int) -> list[int]:
    shown = list(range(min(_DEFAULT_FEATURES, num_features)))
    if features is not None:
        shown = list(features)
    if not 0 < len(shown) <= MAX_PANELS or not all(0 <= i < num_features for i in shown):
        raise ValueError(f"`features` must be 1 to {MAX_PANELS} numbers below {num_features}. Received: {features}")
    return shown


def _as_labels(targets: ArrayLike, outputs: ArrayLike) -> tuple[np.ndarray, np.ndarray] | None:
    """The true and the predicted label of each frame, or None if the values are quantities.

    Numbers count as labels only if they are categories, or if the outputs are probabilities.
    """
    true = np.asarray(targets)
    predicted = np.asarray(outputs)
    if true.shape[1:] == (1,):
        true = true[:, 0]
    if true.ndim != 1 or len(true) != len(predicted):
        return None

    has_several_outputs = predicted.ndim == 2 and predicted.shape[1] > 1
    if has_several_outputs and true.dtype.kind in "biuf":
        are_probabilities = predicted.dtype.kind == "f" and np.allclose(predicted.sum(axis=1), 1, atol=1e-3)
        if not are_probabilities:
            return None
        is_unlabelled = true < 0
        return np.where(is_unlabelled, np.nan, true), predicted.argmax(axis=1)

    is_categorical = isinstance(getattr(targets, "dtype", None), pd.CategoricalDtype)
    are_labels = is_categorical or predicted.dtype.kind in "bOSU"
    if are_labels and predicted.size == len(true):
        return true, predicted.ravel()
    return None


def _plot_labels(true: np.ndarray, predicted: np.ndarray) -> "Figure":
    both = np.concatenate([predicted.astype(object), true.astype(object)])
    codes, names = pd.factorize(both, sort=True)
    heights = np.where(codes < 0, np.nan, codes)
    predicted_heights, true_heights = np.split(heights, 2)
    wrong = np.flatnonzero(~np.isnan(true_heights) & (true_heights != predicted_heights))

    figure, panel = new_panel((9, min(12, 2.2 + 0.22 * len(names))))
    panel.plot(true_heights, color="C0", drawstyle="steps-mid", linewidth=3, label="target")
    panel.plot(predicted_heights, color="C1", drawstyle="steps-mid", linewidth=1, label="prediction")
    panel.plot(wrong, np.full(len(wrong), _WRONG_MARK_HEIGHT), "|", color="0.4", label="wrong")
    panel.set_yticks(range(len(names)), map(plain_text, names))
    panel.set_xlabel("frame")
    figure.legend(loc="outside upper center", ncols=3)
    return figure
