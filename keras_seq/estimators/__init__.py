"""scikit-learn estimators that do the tuning, and hand back a Keras model."""

from keras_seq.estimators.clicks import ClickClassifier
from keras_seq.estimators.forecasts import Forecaster
from keras_seq.estimators.member import Member
from keras_seq.estimators.saving import load
from keras_seq.estimators.schema import Schema
from keras_seq.estimators.sequences import SequenceClassifier, SequenceRegressor
from keras_seq.estimators.signals import SignalClassifier, SignalRegressor

__all__ = [
    "ClickClassifier",
    "Forecaster",
    "Member",
    "Schema",
    "SequenceClassifier",
    "SequenceRegressor",
    "SignalClassifier",
    "SignalRegressor",
    "load",
]
