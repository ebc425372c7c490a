"""A bank's outputs as a ridge head sees them: in NumPy for fitting, and as a layer for the model."""

import math
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Shape, Tensor
from keras_seq.estimators._base import training

_BATCH_STEPS = 1 << 14


@keras.saving.register_keras_serializable("keras_seq", name="_Squash")
class Squash(keras.Layer):
    """`tanh((x - mean) / scale)`, so that one odd feature cannot decide alone.

    An ONNX export would turn the statistics of `keras.layers.Normalization` into inputs of the model.
    """

    def build(self, input_shape: Shape) -> None:
        self.mean = self.add_weight(shape=input_shape[1:], initializer="zeros", trainable=False, name="mean")
        self.scale = self.add_weight(shape=input_shape[1:], initializer="ones", trainable=False, name="scale")

    def call(self, x: Tensor) -> Tensor:
        return ops.tanh((x - self.mean) / self.scale)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


class Features:
    """Runs `bank`, and squashes at `softness` deviations. The first signals that it is given set mean and scale."""

    def __init__(self, bank: keras.Model, softness: float) -> None:
        self._bank, self._softness, self._batch_size = bank, softness, 0
        self.mean = self.scale = np.empty(0)

    def __call__(self, x: np.ndarray, report: Callable[[float], None] = lambda share: None) -> np.ndarray:
        done = 0

        def compute(batch: np.ndarray) -> np.ndarray:
            nonlocal done
            report((done := done + len(batch)) / len(x))
            return self._bank.predict_on_batch(batch)

        self._batch_size = self._batch_size or math.ceil(len(x) / math.ceil(x[..., 0].size / _BATCH_STEPS))
        rows = training.predict(compute, x, self._batch_size, self._batch_size)
        if not len(self.mean):
            self.mean, deviation = rows.mean(axis=0), rows.std(axis=0)
            # The floor keeps a feature that varies only by rounding from being blown up.
            self.scale = self._softness * (deviation + 1e-3 * deviation.mean() + 1e-5)
        rows -= self.mean
        rows /= self.scale
        return np.tanh(rows, out=rows)
