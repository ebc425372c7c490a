"""Sequence and click-through models, loaders and callbacks for plain `model.fit`."""

from keras_seq import data

__all__ = ["data"]
