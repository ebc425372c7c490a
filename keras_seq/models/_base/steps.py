"""Causal networks as functions on the arrays of one recording, with their state in the open."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
from scipy import special

from keras_seq._core.types import Nest, Tensor

#: From `(time, features)` frames and a flat state to unshifted outputs and the new state. The first state is zeros.
Step = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class LSTMStep:
    """A stack of LSTMs and its head, in NumPy. For one frame, a backend's call costs more than the sums."""

    def __init__(self, lstms: Sequence[keras.Layer], head: keras.layers.Dense) -> None:
        self._layers = [[np.array(weight) for weight in lstm.get_weights()] for lstm in lstms]
        self._head = numpy_dense(head)

    def __call__(self, x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        new_states = []
        for kernel, recurrent, bias in self._layers:
            units = len(recurrent)
            h = state[:units]
            c = state[units : 2 * units]
            state = state[2 * units :]
            projected = x @ kernel + bias
            x = np.empty((len(x), units), x.dtype)
            for t, z in enumerate(projected):
                z += h @ recurrent
                gates = 0.5 * np.tanh(0.5 * z) + 0.5
                c = gates[units : 2 * units] * c + gates[:units] * np.tanh(z[2 * units : 3 * units])
                x[t] = h = gates[3 * units :] * np.tanh(c)
            new_states += [h, c]
        return self._head(x), np.concatenate(new_states)


def numpy_dense(dense: keras.layers.Dense) -> Callable[[np.ndarray], np.ndarray]:
    """The layer as it is now. One that is quantised rounds its inputs too, in a way that only Keras knows."""
    if dense.quantization_mode is None:
        kernel, bias = (np.array(keras.ops.convert_to_numpy(weight)) for weight in (dense.kernel, dense.bias))
        return lambda x: x @ kernel + bias
    twin = dense.from_config(dense.get_config())
    twin.build_from_config(dense.get_build_config())
    twin.set_weights(dense.get_weights())
    return lambda x: keras.ops.convert_to_numpy(twin(x))


class WithScaling:
    """A step on standardised values as one on raw values. `inputs` and `targets` are each a mean and a scale."""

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
    """A function of a batch and its state, as a model, so that Keras compiles it for any backend.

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
        outputs, states = self.predict_on_batch((frames[None], state[None]))
        return outputs[0], states[0]
