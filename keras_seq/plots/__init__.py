"""Plots for notebooks. They need matplotlib: install the `plot` extra."""

from keras_seq.plots._clicks import explanation, importances, interactions
from keras_seq.plots._forecast import forecast
from keras_seq.plots._history import history
from keras_seq.plots._predictions import predictions
from keras_seq.plots._saliency import saliency

__all__ = ["explanation", "forecast", "history", "importances", "interactions", "predictions", "saliency"]
