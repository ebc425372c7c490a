"""Layers for any Keras model."""

from keras_seq.layers.fused_lstm import FusedLSTM

__all__ = ["FusedLSTM"]
