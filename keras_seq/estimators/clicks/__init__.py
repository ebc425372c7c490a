"""The estimator for tables of raw columns."""

from keras_seq.estimators.clicks._estimator import ClickClassifier

__all__ = ["ClickClassifier"]
