"""Reads weights into NumPy, for predictions that make no call of the backend."""

from collections.abc import Iterable

import keras
import numpy as np

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Tensor


def read_weights(weights: Iterable[Tensor]) -> list[np.ndarray]:
    """Returns a copy of each. A weight is a variable, or a tensor such as the kernel of a layer with LoRA."""
    return [np.array(_read(weight)) for weight in weights]


def _read(weight: Tensor) -> np.ndarray:
    is_local_variable = is_backend() and isinstance(weight, keras.Variable) and not _is_distributed(weight.value)
    if not is_local_variable:
        return keras.ops.convert_to_numpy(weight)
    # The op alone takes under half the time of `numpy()`, which is much of a small prediction.
    return tf.raw_ops.ReadVariableOp(resource=weight.value.handle, dtype=weight.value.dtype).numpy()


def _is_distributed(value: Tensor) -> bool:
    """Whether it is anything but a plain `tf.Variable`."""
    return not isinstance(value, tf.Variable) or isinstance(value, tf.distribute.DistributedValues)
