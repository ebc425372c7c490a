"""`DelayedLSTM`'s network on arrays. For a few frames, a call of the backend would cost more than the sums."""

from collections.abc import Sequence

import keras
import numpy as np
from scipy import special

from keras_seq._backend.weights import read_weights
from keras_seq._native import library
from keras_seq._native.recurrence import Recurrence
from keras_seq.models._base.steps import numpy_dense

_LSTM = Recurrence(is_gru=False, reverse=False, return_sequences=True, threads=1)
_NO_MASK = np.zeros((1, 0), "float32")
# Calling the kernel and packing its weights takes about as long as this many frames take in NumPy.
_MIN_FRAMES_FOR_KERNEL = 6


class LSTMStep:
    """A stack of LSTMs and its head, on a copy of their weights. The state is every layer's `h` and `c`."""

    def __init__(self, lstms: Sequence[keras.Layer], head: keras.layers.Dense) -> None:
        self._layers = [read_weights([lstm.cell.kernel, lstm.cell.recurrent_kernel, lstm.cell.bias]) for lstm in lstms]
        self._head = numpy_dense(head)

    def __call__(self, x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        new_states = []
        for kernel, recurrent, bias in self._layers:
            units = len(recurrent)
            h = state[:units]
            c = state[units : 2 * units]
            state = state[2 * units :]
            is_float32 = x.dtype == state.dtype == kernel.dtype == np.float32
            suits_kernel = len(x) >= _MIN_FRAMES_FOR_KERNEL and is_float32 and library.is_on()
            run = _in_kernel if suits_kernel else _in_numpy
            x, h, c = run(x, h, c, kernel, recurrent, bias)
            new_states += [h, c]
        return self._head(x), np.concatenate(new_states)


def _in_kernel(x: np.ndarray, h: np.ndarray, c: np.ndarray, *weights: np.ndarray) -> list[np.ndarray]:
    results = _LSTM.forward(x[None], _NO_MASK, h[None], c[None], *weights)
    return [batch[0] for batch in results]


def _in_numpy(x: np.ndarray, h: np.ndarray, c: np.ndarray, *weights: np.ndarray) -> list[np.ndarray]:
    kernel, recurrent, bias = weights
    outputs = np.empty((len(x), len(h)), x.dtype)
    for t, from_x in enumerate(x @ kernel + bias):
        input_gate, forget_gate, candidate, output_gate = (from_x + h @ recurrent).reshape(4, -1)
        c = special.expit(forget_gate) * c + special.expit(input_gate) * np.tanh(candidate)
        h = special.expit(output_gate) * np.tanh(c)
        outputs[t] = h
    return [outputs, h, c]
