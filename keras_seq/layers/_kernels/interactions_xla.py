"""GatedInteractions's path for TensorFlow: compiled with XLA, and with a hand-written gradient.

Only this part of a step is compiled, because XLA would make the embeddings' sparse update slow.
"""

import collections
import functools

import tensorflow as tf

from keras_seq._core.types import Nest, Tensor
from keras_seq.layers._kernels.products import Products

# Up to this many interactions for each field, multiplying just those is faster than the matrix product.
_DIRECT_PER_FIELD = 6


class CompiledInteractions:
    """The compiled functions for one layer."""

    def __init__(self, products: Products, epsilon: float) -> None:
        self._products = products
        self._epsilon = epsilon
        compiled = functools.partial(tf.function, jit_compile=True, autograph=False, reduce_retracing=True)
        self._forward = compiled(self._normalised_sum)
        self._backward = compiled(self._gradients)
        self.weighted_sum = compiled(self._weighted_sum)

    def train(self, x: Tensor, gates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the gated sum of the products, normalised by this batch's statistics, and those statistics."""

        @tf.custom_gradient
        def forward(x: Tensor, gates: Tensor) -> Nest:
            # A gradient tape that saw its tensors enter the compiled functions would keep their intermediate values.
            x = tf.stop_gradient(x)
            gates = tf.stop_gradient(gates)
            total, mean, variance, centred = self._forward(x, gates)

            def backward(d_total: Tensor, d_mean: Tensor, d_variance: Tensor) -> tuple[Tensor, Tensor]:
                return self._backward(x, gates, variance, centred, tf.stop_gradient(d_total))

            return (total, mean, variance), backward

        # Keras's `convert_to_tensor` lets a variable through, and `custom_gradient` would treat that differently.
        return forward(x, tf.convert_to_tensor(gates))

    def _weighted_sum(self, x: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the products, for inference."""
        interactions = self._products.interactions
        if len(interactions) > _DIRECT_PER_FIELD * self._products.num_fields:
            return tf.matmul(self._products.values(x), weights[:, None])
        vectors = tf.unstack(x, axis=1)
        weighted_last_fields = collections.defaultdict(list)
        for (*rest, last), weight in zip(interactions, tf.unstack(weights), strict=True):
            weighted_last_fields[tuple(rest)].append(weight * vectors[last])
        terms = []
        for shared_fields, parts in weighted_last_fields.items():
            term = tf.add_n(parts)
            for field in shared_fields:
                term *= vectors[field]
            terms.append(term)
        return tf.reduce_sum(tf.add_n(terms), axis=1, keepdims=True)

    def _normalised_sum(self, x: Tensor, gates: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        values = self._products.values(x)
        mean = _column_means(values)
        centred = values - mean
        variance = _column_means(centred * centred)
        weights = gates * tf.math.rsqrt(variance + self._epsilon)
        return tf.matmul(centred, weights[:, None]), mean, variance, centred

    def _gradients(
        self, x: Tensor, gates: Tensor, variance: Tensor, centred: Tensor, d_total: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the gradients of `x` and of the gates."""
        factor = tf.math.rsqrt(variance + self._epsilon)
        d_gates = tf.matmul(d_total, centred, transpose_a=True)[0] * factor
        through_variance = d_gates * factor / tf.cast(tf.shape(x)[0], x.dtype)
        d_values = gates * factor * (d_total - tf.reduce_mean(d_total) - centred * through_variance)
        d_values_and_zero = tf.pad(d_values, [[0, 0], [0, 1]])
        by_field_and_rest = tf.gather(d_values_and_zero, self._products.owners, axis=1)
        return tf.matmul(by_field_and_rest, self._products.rest_vectors(x)), d_gates


def _column_means(values: Tensor) -> Tensor:
    # As a matrix product, because XLA's sums down a column are slow on a CPU.
    sums = tf.matmul(tf.ones_like(values[:, :1]), values, transpose_a=True)[0]
    return sums / tf.cast(tf.shape(values)[0], values.dtype)
