"""Reads weights into NumPy, for predictions that make no call of the backend."""

from collections.abc import Iterable

import keras
import numpy as np

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Tensor


def read_weights(weights: Iterable[Tensor]) -> list[np.ndarray]:
    """Returns a copy of each. A weight is a variable, or a tensor such as the kernel of a layer with LoRA."""
    return [_read(weight) for weight in weights]


def _read(weight: Tensor) -> np.ndarray:
    value = weight.value if isinstance(weight, keras.Variable) else weight
    if not _is_plain_tensorflow_variable(value):
        return np.array(keras.ops.convert_to_numpy(value))
    # The op alone takes under half the time of the variable's `numpy()`, which is much of a small prediction.
    return tf.raw_ops.ReadVariableOp(resource=value.handle, dtype=value.dtype).numpy()


def _is_plain_tensorflow_variable(value: Tensor) -> bool:
    return is_backend() and isinstance(value, tf.Variable) and not isinstance(value, tf.distribute.DistributedValues)
