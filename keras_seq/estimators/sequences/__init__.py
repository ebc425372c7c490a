"""A target or a label for each frame of a recording."""

from keras_seq.estimators.sequences._estimators import SequenceClassifier, SequenceRegressor

__all__ = ["SequenceClassifier", "SequenceRegressor"]
