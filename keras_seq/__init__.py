"""Sequence and click-through models, loaders and callbacks for plain `model.fit`."""

from keras_seq import (
    callbacks,
    data,
    datasets,
    distribute,
    estimators,
    layers,
    losses,
    metrics,
    models,
    optimizers,
    plots,
)
from keras_seq._backend.versions import show_versions

__all__ = [
    "callbacks",
    "data",
    "datasets",
    "distribute",
    "estimators",
    "layers",
    "losses",
    "metrics",
    "models",
    "optimizers",
    "plots",
    "show_versions",
]
