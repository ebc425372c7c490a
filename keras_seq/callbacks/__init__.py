"""Callbacks for any Keras model."""

from keras_seq.callbacks.auc import AUC
from keras_seq.callbacks.checkpoint import Checkpoint
from keras_seq.callbacks.eta import ETA
from keras_seq.callbacks.learning_rate_decay import LearningRateDecay
from keras_seq.callbacks.sparsity import Sparsity
from keras_seq.callbacks.time_limit import TimeLimit
from keras_seq.callbacks.validate import Validate

__all__ = ["AUC", "ETA", "Checkpoint", "LearningRateDecay", "Sparsity", "TimeLimit", "Validate"]
