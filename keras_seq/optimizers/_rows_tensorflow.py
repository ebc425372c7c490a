"""LazyAdam's handling of TensorFlow's sparse gradients."""

from typing import Any

import tensorflow as tf


class Rows(tf.IndexedSlices):
    """A sparse gradient that survives the division by `loss_scale_factor`, which Keras writes with `/`."""

    def __truediv__(self, divisor: Any) -> tf.IndexedSlices:
        return tf.IndexedSlices(self.values / divisor, self.indices, self.dense_shape)


def summed(gradient: tf.IndexedSlices) -> Rows:
    """The same gradient with each row once."""
    indices, positions = tf.unique(gradient.indices)
    return Rows(
        tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(indices)), indices, gradient.dense_shape
    )


def only(values: Any, indices: Any) -> tf.IndexedSlices:
    return tf.IndexedSlices(values, indices)
