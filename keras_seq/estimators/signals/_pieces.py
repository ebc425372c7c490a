"""Lets a user's network for signals of one length take those of any."""

from typing import Any, Self

import keras
from keras import ops

from keras_seq._core.types import Config, Shape, Tensor


@keras.saving.register_keras_serializable("keras_seq")
class OverPieces(keras.Layer):
    """Standardises signals, cuts them into pieces of `length` steps, and averages the network's scores for these.

    Each piece counts by its steps that have values, so padding has no effect.
    """

    def __init__(self, scaling: keras.Layer, network: keras.Model, length: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.scaling = scaling
        self.network = network
        self.length = length

    def build(self, input_shape: Shape) -> None:
        self._outputs = self.network(keras.Input((self.length, input_shape[2]))).shape[-1]

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        batch = ops.shape(x)[0]
        spare = (self.length - ops.shape(x)[1] % self.length) % self.length
        padding = [[0, 0], [0, spare], [0, 0]]
        pieces = ops.reshape(ops.pad(self.scaling(x), padding), (-1, self.length, x.shape[2]))
        scores = ops.cast(self.network(pieces, training=training), self.variable_dtype)
        scores = ops.reshape(scores, (batch, -1, self._outputs))

        is_empty = ops.all(ops.isnan(x), axis=-1, keepdims=True)
        has_values = ops.cast(ops.logical_not(is_empty), self.variable_dtype)
        has_values = ops.reshape(ops.pad(has_values, padding), (batch, -1, self.length, 1))
        counts = ops.sum(has_values, axis=2)
        return ops.sum(scores * counts, axis=1) / ops.maximum(ops.sum(counts, axis=1), 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self._outputs

    def get_config(self) -> Config:
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in ("scaling", "network")}
        return {**super().get_config(), **parts, "length": self.length}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        parts = {name: keras.saving.deserialize_keras_object(config[name]) for name in ("scaling", "network")}
        return cls(**{**config, **parts})
