"""Exact AUC on held-out data."""

from keras_seq.callbacks.auc._callback import AUC

__all__ = ["AUC"]
