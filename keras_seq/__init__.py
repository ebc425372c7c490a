"""Sequence and click-through models, loaders and callbacks for plain `model.fit`."""

from keras_seq import callbacks, data, datasets, layers, models, optimizers

__all__ = ["callbacks", "data", "datasets", "layers", "models", "optimizers"]
