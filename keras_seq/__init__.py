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
]
