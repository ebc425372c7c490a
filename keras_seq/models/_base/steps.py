"""Streaming steps: functions that run a causal network on the next frames of one recording."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
from scipy import special

from keras_seq._backend.weights import read_weights
from keras_seq._core.types import Nest, Tensor

#: From `(time, features)` frames and a flat state to unshifted outputs and the new state. The first state is zeros.
Step = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def numpy_dense(dense: keras.layers.Dense) -> Callable[[np.ndarray], np.ndarray]:
    """The layer as a function of NumPy arrays, on a copy of its weights."""
    if dense.quantization_mode is None:
        kernel, bias = read_weights([dense.kernel, dense.bias])
        return lambda x: x @ kernel + bias
    # A quantised layer rounds its inputs too, in a way that only Keras knows.
    copy = dense.from_config(dense.get_config())
    copy.build_from_config(dense.get_build_config())
    copy.set_weights(dense.get_weights())
    return lambda x: keras.ops.convert_to_numpy(copy(x))


class WithScaling:
    """Wraps a step that works on standardised values, so that it takes and returns raw ones.

    Args:
        step: The step to wrap. A missing input reaches it as 0, which is the mean.
        inputs, targets: The mean and the scale of each.
        softmax: Whether the outputs are turned into probabilities.
    """

    def __init__(self, step: Step, inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray], softmax: bool) -> None:
        self._step = step
        self._input_mean, self._input_scale = np.array(inputs)
        self._target_mean, self._target_scale = np.array(targets)
        self._softmax = softmax

    def __call__(self, frames: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = (frames - self._input_mean) / self._input_scale
        x[np.isnan(x)] = 0
        scores, state = self._step(x, state)
        outputs = scores * self._target_scale + self._target_mean
        if self._softmax:
            outputs = special.softmax(outputs, axis=1)
        return outputs, state


class CompiledStep(keras.Model):
    """Wraps a function of frames and a state in a model, so that Keras compiles it for any backend.

    Args:
        network: Takes `(batch, time, features)` and `(batch, state)` tensors, and returns the same two.
        layers: Those whose weights `network` reads.
    """

    def __init__(self, network: Callable[[Tensor, Tensor], Nest], layers: Sequence[keras.Layer]) -> None:
        super().__init__(autocast=False, name="step")
        self.parts = list(layers)
        self.network = network
        self.built = True

    def call(self, inputs: Nest) -> Nest:
        return self.network(*inputs)

    def step(self, frames: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network as a `Step`, on a batch of one recording."""
        outputs, states = self.predict_on_batch((frames[None], state[None]))
        return outputs[0], states[0]
