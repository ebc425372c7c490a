"""The small layers that the forecaster's model has around its members."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Config, Shape, Tensor
from keras_seq.models._histories import constant, histories_of, in_order, without_nan


@keras.saving.register_keras_serializable("keras_seq")
class Band(keras.Layer):
    """Stretches each quantile's distance from the median, and keeps some targets from going below 0.

    Args:
        factors: One for each quantile. They are the same on each side of the median, so that none can cross.
        middle: The median's place among the quantiles.
        never_negative: For each target. It holds only for a window in which the target is not negative either.
    """

    def __init__(self, factors: Sequence[float], middle: int, never_negative: Sequence[bool], **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.factors = tuple(factors)
        self.middle = middle
        self.never_negative = tuple(never_negative)
        self.built = True

    def call(self, forecasts: Tensor, windows: Tensor) -> Tensor:
        median = forecasts[..., self.middle : self.middle + 1]
        forecasts = median + (forecasts - median) * constant(np.array(self.factors))
        targets = windows[:, :, : len(self.never_negative)]
        lowest = ops.min(without_nan(targets), axis=1, keepdims=True)
        has_floor = ops.cast(lowest >= 0, "float32") * constant(np.array(self.never_negative))
        has_floor = ops.expand_dims(has_floor, -1)
        return forecasts - has_floor * ops.minimum(forecasts, 0.0)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "factors": self.factors,
            "middle": self.middle,
            "never_negative": self.never_negative,
        }


@keras.saving.register_keras_serializable("keras_seq")
class ScaledNetwork(keras.Layer):
    """Gives a user's `network` one target's scaled history at a time, and learns a band around its forecasts."""

    def __init__(
        self, network: keras.Model, lookback: int, shape: Sequence[int], quantiles: Sequence[float], **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.network = network
        self.lookback = lookback
        self.horizon, self.targets = shape
        self.quantiles = tuple(quantiles)
        self.band = self.add_weight((self.horizon, len(quantiles)), "zeros", "float32", autocast=False, name="band")
        self.built = True

    def call(self, windows: Tensor, training: bool = False) -> Tensor:
        histories = histories_of(windows, self.lookback, self.targets)
        one_by_one = ops.reshape(histories.values, (-1, self.lookback, 1))
        medians = self.network(one_by_one, training=training)
        medians = ops.reshape(ops.cast(medians, "float32"), (-1, self.targets, self.horizon, 1))
        band = in_order(ops.convert_to_tensor(self.band), self.quantiles)
        return histories.restored(medians + band)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.horizon, self.targets, len(self.quantiles)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "network": keras.saving.serialize_keras_object(self.network),
            "lookback": self.lookback,
            "shape": (self.horizon, self.targets),
            "quantiles": self.quantiles,
        }

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**{**config, "network": keras.saving.deserialize_keras_object(config["network"])})
