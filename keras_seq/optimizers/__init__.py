"""Optimizers for any Keras model."""

from keras_seq.optimizers.grda import GRDA
from keras_seq.optimizers.lazy_adam import LazyAdam

__all__ = ["GRDA", "LazyAdam"]
