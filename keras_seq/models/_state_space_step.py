"""`StateSpace`'s network in NumPy, for streams."""

from collections.abc import Sequence

import keras
import numpy as np

from keras_seq.layers import LinearRecurrence
from keras_seq.models._base.steps import numpy_dense

#: A linear filter, followed by the hidden layer and the output layer of a small network.
Stage = tuple[LinearRecurrence, keras.layers.Dense, keras.layers.Dense]


class RecurrenceStep:
    """A `LinearRecurrence`, frame by frame in double precision. Its state has the layout of the layer's."""

    def __init__(self, layer: LinearRecurrence) -> None:
        tensors = [*layer.coefficients(), layer.skip_kernel]
        arrays = [np.array(keras.ops.convert_to_numpy(tensor), "float64") for tensor in tensors]
        decay, angle, input_kernel, self._output_kernel, self._skip_kernel = arrays
        self._poles = np.exp(-decay + 1j * angle)
        self._input_kernel = _as_complex(input_kernel)

    def __call__(self, x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The state is float32, and keeps its precision as two halves: a rounded value, and what rounding has lost.
        h = _as_complex(state.reshape(2, -1).sum(axis=0, dtype="float64"))
        states = x @ self._input_kernel
        for frame_state in states:
            frame_state += self._poles * h  # In place, so that `states` ends up with the state after each frame.
            h = frame_state
        outputs = _as_real(states) @ self._output_kernel + x @ self._skip_kernel

        last_state = _as_real(h)
        rounded = last_state.astype("float32")
        new_state = np.concatenate([rounded, last_state - rounded], dtype="float32")
        return outputs.astype(x.dtype), new_state


class StateSpaceStep:
    """Runs all stages and then the head, on a copy of their weights."""

    def __init__(self, stages: Sequence[Stage], head: keras.layers.Dense) -> None:
        self._stages = [
            (RecurrenceStep(recurrence), numpy_dense(hidden), numpy_dense(mixing))
            for recurrence, hidden, mixing in stages
        ]
        self._head = numpy_dense(head)

    def __call__(self, x: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states = state.reshape(len(self._stages), -1)
        new_states = []
        for (recurrence, hidden, mixing), old_state in zip(self._stages, states, strict=True):
            x, new_state = recurrence(x, old_state)
            x = x + mixing(np.tanh(hidden(x)))
            new_states.append(new_state)
        return self._head(x), np.concatenate(new_states)


def _as_complex(parts: np.ndarray) -> np.ndarray:
    """Joins the real parts, which are the first half of the last axis, with the imaginary ones in the second."""
    half = parts.shape[-1] // 2
    return parts[..., :half] + 1j * parts[..., half:]


def _as_real(values: np.ndarray) -> np.ndarray:
    """The inverse of `_as_complex`."""
    return np.concatenate([values.real, values.imag], axis=-1)
