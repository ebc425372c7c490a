"""A linear model on the running sums of the inputs, for a system that integrates them."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_seq._core.types import Config, Tensor
from keras_seq.models._base.steps import Step


@keras.saving.register_keras_serializable("keras_seq")
class RunningSums(keras.Layer):
    """Projects each frame, and adds up the projections since the start. The state is the latest sums."""

    def __init__(self, features: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": keras.config.floatx()})
        self.features = features
        self.outputs = outputs
        self.kernel = self.add_weight((features, outputs), "zeros", name="kernel")
        self.bias = self.add_weight((outputs,), "zeros", name="bias")
        self.built = True

    def advance(self, x: Tensor, state: Tensor | None, training: bool = False) -> tuple[Tensor, Tensor]:
        totals = ops.cumsum(ops.matmul(x, self.kernel) + self.bias, axis=1)
        if state is not None:
            totals = totals + state[:, None]
        return totals, totals[:, -1]

    def state_size(self) -> int:
        return self.outputs

    def numpy_step(self) -> Step:
        kernel, bias = (np.array(weight) for weight in self.get_weights())

        def step(x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            totals = state + np.cumsum(x @ kernel + bias, axis=0, dtype="float64")
            return totals, totals[-1]

        return step

    def get_config(self) -> Config:
        return {**super().get_config(), "features": self.features, "outputs": self.outputs}

    def set_slopes(self, slopes: np.ndarray) -> None:
        """Sets the weights from a regression, whose `slopes` have a row for each column of `sums`."""
        self.set_weights([slopes[:-1], slopes[-1]])


def sums(recordings: list[np.ndarray]) -> np.ndarray:
    """Returns `(frames, features + 1)`: the sums since each recording's start, and the number of frames in them."""
    with_ones = [np.column_stack([each, np.ones(len(each))]) for each in recordings]
    return np.concatenate([each.cumsum(axis=0) for each in with_ones])
