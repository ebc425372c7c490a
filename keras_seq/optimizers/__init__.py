"""Optimizers for any Keras model."""

from keras_seq.optimizers.grda import GRDA
from keras_seq.optimizers.lazy_adam import LazyAdam
from keras_seq.optimizers.soap import SOAP

__all__ = ["GRDA", "SOAP", "LazyAdam"]
