"""A linear model on moving averages of the inputs.

With few frames and noisy targets it is hard to beat.
"""

from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import signal

from keras_seq._core.types import Config, Tensor
from keras_seq.models._base.steps import Step

#: The share of each average that is left after a frame.
DECAYS = np.array([0.0, 0.6, 0.9])

# After 2**8 frames, 2e-12 of the slowest average is left.
_DOUBLINGS = 8


@keras.saving.register_keras_serializable("keras_seq")
class MovingAverages(keras.Layer):
    """Projects each frame once for each of `DECAYS`, and adds up the exponential moving averages of those.

    The state is the latest averages.
    """

    def __init__(self, features: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": keras.config.floatx()})
        self.features = features
        self.outputs = outputs
        self.kernel = self.add_weight((features, len(DECAYS) * outputs), "zeros", name="kernel")
        self.bias = self.add_weight((outputs,), "zeros", name="bias")
        self.built = True

    def advance(self, x: Tensor, state: Tensor | None, training: bool = False) -> tuple[Tensor, Tensor]:
        decays = np.repeat(DECAYS, self.outputs).astype("float32")
        sums = ops.multiply(ops.matmul(x, self.kernel), 1 - decays)
        if state is not None:
            sums = ops.concatenate([state[:, None], sums], axis=1)
        # Each round doubles the frames that a sum reaches back over, with no loop over time.
        for doubling in range(_DOUBLINGS):
            lag = 2**doubling
            earlier = ops.pad(sums, [[0, 0], [lag, 0], [0, 0]])[:, :-lag]
            sums = sums + ops.multiply(earlier, decays**lag)
        if state is not None:
            sums = sums[:, 1:]
        by_decay = [sums[..., i * self.outputs : (i + 1) * self.outputs] for i in range(len(DECAYS))]
        return sum(by_decay) + self.bias, sums[:, -1]

    def state_size(self) -> int:
        return len(DECAYS) * self.outputs

    def numpy_step(self) -> Step:
        kernel, bias = (np.array(weight) for weight in self.get_weights())

        def step(x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            projections = np.split(x @ kernel, len(DECAYS), axis=1)
            latest = state.reshape(len(DECAYS), 1, -1)
            averages = [
                signal.lfilter([1 - decay], [1, -decay], values, axis=0, zi=decay * before)[0]
                for decay, values, before in zip(DECAYS, projections, latest, strict=True)
            ]
            return sum(averages) + bias, np.concatenate([each[-1] for each in averages])

        return step

    def get_config(self) -> Config:
        return {**super().get_config(), "features": self.features, "outputs": self.outputs}

    def set_slopes(self, slopes: np.ndarray, intercept: np.ndarray) -> None:
        """Sets the weights from a regression, whose `slopes` have a row for each column of `averages`."""
        kernel = np.concatenate(np.split(slopes, len(DECAYS)), axis=1)
        self.set_weights([kernel, intercept])


def averages(recordings: list[np.ndarray]) -> np.ndarray:
    """Returns the `(frames, decays * features)` moving averages. Each recording starts from zeros."""
    by_decay = []
    for decay in DECAYS:
        filtered = [signal.lfilter([1 - decay], [1, -decay], recording, axis=0) for recording in recordings]
        by_decay.append(np.concatenate(filtered))
    return np.concatenate(by_decay, axis=1)
