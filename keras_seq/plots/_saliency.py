"""Plots which parts of a signal a classifier goes by, found by blanking one part at a time."""

from typing import TYPE_CHECKING

import keras
import numpy as np
from sklearn.base import BaseEstimator

from keras_seq._core import checks
from keras_seq._core.signals import as_signals, lengths_of
from keras_seq._core.types import ArrayLike
from keras_seq.plots._figures import new_panel, plain_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_STRETCHES_PER_SIGNAL = 10
# Each step lies in about so many stretches. Each stretch costs a prediction, so their number is limited.
_OVERLAP = 4
_MAX_STRETCHES = 200
_MAX_CHANNELS = 12
# Keeps the logarithm of a probability finite.
_EPSILON = 1e-30
# Keeps the colour scale from being empty when no stretch matters.
_LEAST_COLOR_LIMIT = 1e-6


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
    if width is None:
        width = max(1, length // _DEFAULT_STRETCHES_PER_SIGNAL)
    width = min(length, checks.integer("width", width))
    starts = _stretch_starts(length, width)

    variants = _with_stretches_blanked(x[0], length, starts, width)
    inputs = _in_form_of(signal, variants, channels_first)
    probabilities = _predict_probabilities(classifier, inputs)

    classes = np.asarray(getattr(classifier, "classes_", range(probabilities.shape[1]))).tolist()
    column = int(probabilities[0].argmax())
    if label is not None:
        column = classes.index(checks.choice("label", label, classes))
    log_odds = _log_odds(probabilities, column)
    losses = log_odds[0] - log_odds[1:]

    title = f"class {plain_text(classes[column])}, with probability {probabilities[0, column]:.2f}"
    return _plot_shaded(x[0, :length], _mean_by_step(losses, starts, width, length), title)


def _stretch_starts(length: int, width: int) -> np.ndarray:
    count = min(_MAX_STRETCHES, _OVERLAP * length // width)
    return np.unique(np.linspace(0, length - width, count).round().astype(int))


def _with_stretches_blanked(signal: np.ndarray, length: int, starts: np.ndarray, width: int) -> np.ndarray:
    """The signal itself, and then a copy for each stretch, in which a straight line replaces that stretch."""
    variants = np.repeat(signal[None], 1 + len(starts), axis=0)
    for variant, start in zip(variants[1:], starts, strict=True):
        before = signal[max(0, start - 1)]
        after = signal[min(length - 1, start + width)]
        variant[start : start + width] = np.linspace(before, after, width + 2)[1:-1]
    return variants


def _in_form_of(signal: ArrayLike, variants: np.ndarray, channels_first: bool) -> np.ndarray:
    """The variants with the axes that `signal` came with, which the classifier expects."""
    if channels_first:
        return variants.swapaxes(1, 2)
    return variants.reshape(len(variants), *np.shape(signal))


def _predict_probabilities(classifier: BaseEstimator | keras.Model, inputs: np.ndarray) -> np.ndarray:
    """`(examples, classes)`, also for a model with one sigmoid output."""
    if isinstance(classifier, keras.Model):
        predicted = classifier.predict(inputs, verbose=0)
    else:
        predicted = classifier.predict_proba(inputs)
    probabilities = np.asarray(predicted, float)
    if probabilities.shape[1] == 1:
        probabilities = np.hstack([1 - probabilities, probabilities])
    if (probabilities < 0).any() or not np.allclose(probabilities.sum(axis=1), 1, atol=1e-2):
        raise ValueError("`classifier` must give probabilities. End a Keras model with a softmax or a sigmoid.")
    return probabilities


def _log_odds(probabilities: np.ndarray, column: int) -> np.ndarray:
    # The other classes' sum keeps its digits where this one's probability rounds to 1.
    others = np.delete(probabilities, column, axis=1).sum(axis=1)
    return np.log(probabilities[:, column] + _EPSILON) - np.log(others + _EPSILON)


def _mean_by_step(values: np.ndarray, starts: np.ndarray, width: int, length: int) -> np.ndarray:
    """For each step, the mean of the values of the stretches that cover it."""
    steps = np.arange(length)
    covers = (steps >= starts[:, None]) & (steps < starts[:, None] + width)
    return values @ covers / np.maximum(covers.sum(axis=0), 1)


def _plot_shaded(signal: np.ndarray, shades: np.ndarray, title: str) -> "Figure":
    figure, panel = new_panel((9, 3))
    panel.plot(signal[:, :_MAX_CHANNELS], color="0.15", linewidth=1)
    limit = max(np.abs(shades).max(), _LEAST_COLOR_LIMIT)
    extent = (-0.5, len(signal) - 0.5, *panel.get_ylim())
    image = panel.imshow(shades[None], "RdBu_r", aspect="auto", alpha=0.6, vmin=-limit, vmax=limit, extent=extent)
    panel.set(xlabel="step", title=title)
    figure.colorbar(image, label="log odds lost without it")
    return figure
