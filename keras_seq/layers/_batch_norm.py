"""Batch normalisation over the real steps of all replicas."""

import keras
from keras import ops

from keras_seq._backend.cluster import sum_over_replicas
from keras_seq._core.types import Shape, Tensor


class BatchNorm(keras.Layer):
    """Normalises the last axis.

    Keras's layer can mask or synchronise, but not both. Its moving statistics also start from 0 and 1, which misleads
    it for hundreds of steps on a small data set; these start as the plain mean of the batches so far.
    """

    def __init__(self, name: str, affine: bool = True, momentum: float = 0.9, epsilon: float = 1e-3) -> None:
        super().__init__(name=name, dtype=keras.config.floatx())
        self.affine, self.momentum, self.epsilon = affine, momentum, epsilon

    def build(self, input_shape: Shape) -> None:
        shape = (input_shape[-1],)
        if self.affine:
            self.gamma = self.add_weight(shape=shape, initializer="ones", name="gamma")
            self.beta = self.add_weight(shape=shape, initializer="zeros", name="beta")
        state = {"trainable": False, "autocast": False, "aggregation": "only_first_replica"}
        self.moving_mean = self.add_weight(shape=shape, initializer="zeros", name="moving_mean", **state)
        self.moving_variance = self.add_weight(shape=shape, initializer="ones", name="moving_variance", **state)
        self.updates = self.add_weight(shape=(), initializer="zeros", name="updates", **state)

    def call(self, x: Tensor, present: Tensor = None, training: bool = False) -> Tensor:
        factor, shift = self.affine_map(x, present, training)
        return x * factor + shift

    def affine_map(self, x: Tensor, present: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """What multiplies each feature, and what is then added."""
        mean, variance = self.statistics(x, present, training)
        factor = ops.rsqrt(variance + self.epsilon)
        if self.affine:
            factor = factor * self.gamma
        return factor, (self.beta if self.affine else 0) - mean * factor

    def statistics(self, x: Tensor, present: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """The mean and variance to normalise by. `present` is None, or 0 and 1 with a last axis of size 1."""
        if not (training and self.trainable):
            return ops.convert_to_tensor(self.moving_mean), ops.convert_to_tensor(self.moving_variance)
        x = ops.reshape(x, (-1, x.shape[-1]))
        # Sums down a column are faster as matrix products, and so are their gradients.
        present = ops.reshape(ops.ones_like(x[:, :1]) if present is None else ops.cast(present, x.dtype), (1, -1))
        count = ops.maximum(sum_over_replicas(ops.sum(present)), 1)
        mean = sum_over_replicas(ops.matmul(present, x)[0]) / count
        # The variance's derivative with respect to the mean is zero.
        variance = sum_over_replicas(ops.matmul(present, ops.square(x - ops.stop_gradient(mean)))[0]) / count
        self.remember(mean, variance)
        return mean, variance

    def remember(self, mean: Tensor, variance: Tensor) -> None:
        """Moves the statistics that inference uses toward a batch's."""
        rate = ops.maximum(1 / (self.updates + 1), 1 - self.momentum)
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving + rate * (ops.stop_gradient(value) - moving))
        self.updates.assign(self.updates + 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
