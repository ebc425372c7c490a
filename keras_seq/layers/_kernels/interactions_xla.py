"""GatedInteractions's path for TensorFlow: compiled with XLA, and with a hand-written gradient.

Only this part of a step is compiled, because XLA would make the embeddings' sparse update slow.
"""

import collections

import tensorflow as tf

from keras_seq._core.types import Tensor
from keras_seq.layers._kernels.products import Products

# Up to this many interactions for each field, multiplying just those is faster than the matrix product.
_DIRECT_PER_FIELD = 6


class Kernels:
    """The compiled functions for one layer."""

    def __init__(self, products: Products, epsilon: float) -> None:
        self._products, self._epsilon = products, epsilon
        self._forward, self._backward, self.weighted_sum = (
            tf.function(function, jit_compile=True, autograph=False, reduce_retracing=True)
            for function in (self._normalised, self._gradients, self._weighted_sum)
        )

    def _weighted_sum(self, x: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum of the products, for inference."""
        interactions = self._products.interactions
        if len(interactions) > _DIRECT_PER_FIELD * self._products.num_fields:
            return tf.matmul(self._products.values(x), weights[:, None])
        vectors, factors = tf.unstack(x, axis=1), tf.unstack(weights)
        by_rest = collections.defaultdict(list)
        for fields, factor in zip(interactions, factors, strict=True):
            by_rest[fields[:-1]].append(factor * vectors[fields[-1]])
        terms = []
        for rest, parts in by_rest.items():
            terms.append(tf.add_n(parts))
            for field in rest:
                terms[-1] *= vectors[field]
        return tf.reduce_sum(tf.add_n(terms), axis=1, keepdims=True)

    def _normalised(self, x: Tensor, gates: Tensor) -> Tensor:
        values = self._products.values(x)
        mean = _column_means(values)
        centred = values - mean
        variance = _column_means(centred * centred)
        return tf.matmul(centred, (gates * tf.math.rsqrt(variance + self._epsilon))[:, None]), mean, variance, centred

    def _gradients(self, x: Tensor, gates: Tensor, variance: Tensor, centred: Tensor, upstream: Tensor) -> Tensor:
        factor = tf.math.rsqrt(variance + self._epsilon)
        d_gates = tf.matmul(upstream, centred, transpose_a=True)[0] * factor
        share = d_gates * factor / tf.cast(tf.shape(x)[0], x.dtype)
        d_values = gates * factor * (upstream - tf.reduce_mean(upstream) - centred * share)
        spread = tf.gather(tf.pad(d_values, [[0, 0], [0, 1]]), self._products.owners, axis=1)
        return tf.matmul(spread, self._products.rest_vectors(x)), d_gates

    def train(self, x: Tensor, gates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The gated sum of the products, normalised by this batch's statistics, and those statistics."""

        @tf.custom_gradient
        def run(*inputs: Tensor) -> Tensor:
            x, gates = map(tf.stop_gradient, inputs)
            score, mean, variance, centred = self._forward(x, gates)
            return (score, mean, variance), lambda d, *_: self._backward(
                x, gates, variance, centred, tf.stop_gradient(d)
            )

        return run(x, tf.convert_to_tensor(gates))


def _column_means(values: Tensor) -> Tensor:
    # As a matrix product, because XLA's sums down a column are slow on a CPU.
    return tf.matmul(tf.ones_like(values[:, :1]), values, transpose_a=True)[0] / tf.cast(
        tf.shape(values)[0], values.dtype
    )
