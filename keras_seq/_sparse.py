"""Gradients that cover only some rows of a variable. Only TensorFlow has them."""

from typing import Any

import keras


def take_rows(variable: Any, ids: Any) -> Any:
    """`variable[ids]`. On TensorFlow this neither copies the variable nor gives it a dense gradient."""
    if keras.backend.backend() != "tensorflow":
        return keras.ops.take(variable, ids, axis=0)
    import tensorflow as tf

    return tf.gather(variable.value if isinstance(variable, keras.Variable) else variable, ids)


def is_sparse(gradient: Any) -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return isinstance(gradient, tf.IndexedSlices)


def to_dense(gradient: Any) -> Any:
    """The gradient with all its rows, repeated ones summed."""
    if not is_sparse(gradient):
        return gradient
    import tensorflow as tf

    return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, gradient.dense_shape[0])
