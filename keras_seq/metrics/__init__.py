"""Metrics for any Keras model."""

from keras_seq.metrics.precise_auc import PreciseAUC

__all__ = ["PreciseAUC"]
