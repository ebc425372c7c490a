"""Per-feature scaling that is stored in the model."""

from collections.abc import Iterable, Sequence

import keras
import numpy as np
from keras import ops

from keras_seq._core.moments import Moments
from keras_seq._core.types import Config, Shape, Tensor


@keras.saving.register_keras_serializable("keras_seq")
class Standardize(keras.Layer):
    """`(x - mean) / scale` on the last axis, with NaN counting as the mean.

    `keras.layers.Normalization` cannot skip NaN, and multiplies a feature that was constant in training by 1e7.
    """

    def __init__(self, features: int, name: str) -> None:
        # Raw values may need all of float32's digits, whatever the policy.
        super().__init__(name=name, dtype=keras.config.floatx())
        self.mean = self.add_weight((features,), "zeros", trainable=False, autocast=False, name="mean")
        self.scale = self.add_weight((features,), "ones", trainable=False, autocast=False, name="scale")
        self._adapted = False
        self.build((None, None, features))

    def adapt(self, name: str, sequences: Iterable[np.ndarray], unscaled: Sequence[int] = ()) -> None:
        """Stores the statistics of arrays whose last axis is the features. `name` is the caller's argument."""
        features = self.mean.shape[0]
        unscaled = list(unscaled)
        if not all(isinstance(i, int | np.integer) and -features <= i < features for i in unscaled):
            raise ValueError(f"`unscaled` must list feature numbers below {features}. Received: unscaled={unscaled}")
        moments = Moments(name, sequences, features)
        constant = ~(moments.maximum > moments.minimum)
        mean = np.nan_to_num(moments.mean)
        scale = np.where(constant, 1, moments.deviation)
        mean[unscaled] = 0
        scale[unscaled] = 1
        self.mean.assign(mean)
        self.scale.assign(scale)
        self._adapted = True

    def is_adapted(self) -> bool:
        """Whether `adapt` was called, or its statistics were loaded."""
        mean, scale = self.get_weights()
        return self._adapted or bool(mean.any() or (scale != 1).any())

    def call(self, x: Tensor) -> Tensor:
        x = ops.cast(x, self.compute_dtype)
        return standardized(x, ops.convert_to_tensor(self.mean), ops.convert_to_tensor(self.scale))

    def invert(self, x: Tensor) -> Tensor:
        """From standardised values back to the data's units."""
        return ops.cast(x, self.compute_dtype) * self.scale + self.mean

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return {"features": self.mean.shape[0], "name": self.name}


def standardized(x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    # NaN goes first, since LiteRT's arithmetic does not keep it.
    return (ops.where(ops.isnan(x), mean, x) - mean) / scale


def real_steps(x: Tensor) -> Tensor:
    """For each `(time, features)` signal of a batch, its length without trailing all-NaN steps, and at least 1."""
    has_value = ops.cast(ops.logical_not(ops.all(ops.isnan(x), axis=-1)), "int32")
    step_numbers = ops.cumsum(ops.ones_like(has_value), axis=1)
    return ops.maximum(ops.max(has_value * step_numbers, axis=1), 1)


def steps_within(x: Tensor, lengths: Tensor) -> Tensor:
    """`(batch, time, 1)` booleans, true for the first `lengths` steps of each signal."""
    step_numbers = ops.cumsum(ops.ones_like(x[..., :1], "int32"), axis=1)
    return step_numbers <= ops.cast(lengths, "int32")[:, None, None]
