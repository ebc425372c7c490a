"""Models that are built on construction and have a default recipe."""

from keras_seq.models.conv1d_lstm import Conv1DLSTM

__all__ = ["Conv1DLSTM"]
