"""LazyAdam's handling of TensorFlow's sparse gradients."""

import tensorflow as tf

from keras_seq._core.types import Tensor

# From this many rows on, a gradient is summed by XLA.
_MIN_COMPILED_ROWS = 4096


class DivisibleSlices(tf.IndexedSlices):
    """A sparse gradient that survives the division by `loss_scale_factor`, which Keras writes with `/`."""

    def __truediv__(self, divisor: Tensor) -> tf.IndexedSlices:
        return tf.IndexedSlices(self.values / divisor, self.indices, self.dense_shape)


@tf.function(jit_compile=True, autograph=False)
def _compiled_sums(values: Tensor, positions: Tensor) -> Tensor:
    return tf.math.unsorted_segment_sum(values, positions, values.shape[0])


def sum_repeated_rows(gradient: tf.IndexedSlices) -> DivisibleSlices:
    """The same gradient with each row once."""
    indices, positions = tf.unique(gradient.indices)
    values = gradient.values
    # XLA's sum is several times as fast, but is compiled for each shape. A graph of known shape has just the one.
    has_one_shape = not tf.executing_eagerly() and values.shape.is_fully_defined()
    if has_one_shape and values.shape[0] >= _MIN_COMPILED_ROWS:
        sums = _compiled_sums(values, positions)[: tf.size(indices)]
    else:
        sums = tf.math.unsorted_segment_sum(values, positions, tf.size(indices))
    return DivisibleSlices(sums, indices, gradient.dense_shape)
