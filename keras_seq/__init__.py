"""Sequence and click-through models, loaders and callbacks for plain `model.fit`."""

from keras_seq.cli._program import is_the_command as _is_the_command

__version__ = "0.3.0"

# The command reads its flags first, so that a mistake in them does not wait for Keras. It then imports what it needs.
if not _is_the_command():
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
