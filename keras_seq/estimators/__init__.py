"""scikit-learn estimators that do the tuning, and hand back a Keras model."""

from keras_seq.estimators._base.estimator import load
from keras_seq.estimators.clicks import ClickClassifier
from keras_seq.estimators.sequences import SequenceClassifier, SequenceRegressor
from keras_seq.estimators.signals import SignalClassifier, SignalRegressor

__all__ = ["ClickClassifier", "SequenceClassifier", "SequenceRegressor", "SignalClassifier", "SignalRegressor", "load"]
