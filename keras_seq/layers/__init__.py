"""Layers for any Keras model."""

from keras_seq.layers._fuse import fuse
from keras_seq.layers.field_embedding import FieldEmbedding
from keras_seq.layers.field_features import FieldFeatures
from keras_seq.layers.fused_gru import FusedGRU
from keras_seq.layers.fused_lstm import FusedLSTM
from keras_seq.layers.gated_interactions import GatedInteractions
from keras_seq.layers.interval_quantiles import IntervalQuantiles
from keras_seq.layers.kernel_bank import KernelBank
from keras_seq.layers.label_statistics import LabelStatistics
from keras_seq.layers.linear_recurrence import LinearRecurrence

__all__ = [
    "FieldEmbedding",
    "FieldFeatures",
    "FusedGRU",
    "FusedLSTM",
    "GatedInteractions",
    "IntervalQuantiles",
    "KernelBank",
    "LabelStatistics",
    "LinearRecurrence",
    "fuse",
]
