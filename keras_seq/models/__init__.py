"""Models that are built on construction and have a default recipe."""

from keras_seq.models.auto_deep_fm import AutoDeepFM
from keras_seq.models.auto_fm import AutoFM
from keras_seq.models.conv1d_lstm import Conv1DLSTM
from keras_seq.models.delayed_lstm import DelayedLSTM
from keras_seq.models.layer_list import sequential
from keras_seq.models.state_space import StateSpace
from keras_seq.models.window_forecaster import WindowForecaster

__all__ = ["AutoDeepFM", "AutoFM", "Conv1DLSTM", "DelayedLSTM", "StateSpace", "WindowForecaster", "sequential"]
