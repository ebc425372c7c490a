"""Estimators that give one label, or some numbers, for each signal."""

from keras_seq.estimators.signals._estimators import SignalClassifier, SignalRegressor

__all__ = ["SignalClassifier", "SignalRegressor"]
