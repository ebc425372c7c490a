"""Keras's layers that treat each step alone, made to take `present` like the other stages of a convolution."""

import keras

from keras_seq._core.types import Tensor


class Activation(keras.layers.Activation):
    def call(self, x: Tensor, present: Tensor = None) -> Tensor:
        return super().call(x)


class LayerNormalization(keras.layers.LayerNormalization):
    def call(self, x: Tensor, present: Tensor = None) -> Tensor:
        return super().call(x)
