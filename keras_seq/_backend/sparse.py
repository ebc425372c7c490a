"""Gradients that cover only some rows of a variable. Only TensorFlow has them."""

import keras

from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core.types import Tensor


def take_rows(variable: Tensor, ids: Tensor) -> Tensor:
    """`variable[ids]`. On TensorFlow this neither copies the variable nor gives it a dense gradient."""
    if not is_backend():
        return keras.ops.take(variable, ids, axis=0)
    return tf.gather(variable.value if isinstance(variable, keras.Variable) else variable, ids)


def is_sparse(gradient: Tensor) -> bool:
    return is_backend() and isinstance(gradient, tf.IndexedSlices)


def to_dense(gradient: Tensor) -> Tensor:
    """The gradient with all its rows, repeated ones summed."""
    if not is_sparse(gradient):
        return gradient
    return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, gradient.dense_shape[0])
