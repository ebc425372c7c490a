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
        self.affine = affine
        self.momentum = momentum
        self.epsilon = epsilon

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
        """`present` says which steps count. It is None for all, or has a last axis of size 1."""
        if training and self.trainable:
            mean, variance = self.batch_statistics(x, present)
            self.remember(mean, variance)
        else:
            mean, variance = self.moving_statistics()
        factor, shift = self.affine_map(mean, variance)
        return x * factor + shift

    def affine_map(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Returns what multiplies each feature, and what is then added, for these statistics."""
        factor = ops.rsqrt(variance + self.epsilon)
        if not self.affine:
            return factor, -mean * factor
        factor = factor * self.gamma
        return factor, self.beta - mean * factor

    def moving_statistics(self) -> tuple[Tensor, Tensor]:
        """Returns the mean and the variance that inference uses."""
        return ops.convert_to_tensor(self.moving_mean), ops.convert_to_tensor(self.moving_variance)

    def batch_statistics(self, x: Tensor, present: Tensor = None) -> tuple[Tensor, Tensor]:
        """Returns each feature's mean and variance, over the present steps of all replicas."""
        x = ops.reshape(x, (-1, x.shape[-1]))
        if present is None:
            present = ops.ones_like(x[:, :1])
        # Sums down a column are faster as matrix products, and so are their gradients.
        weights = ops.reshape(ops.cast(present, x.dtype), (1, -1))
        count = ops.maximum(sum_over_replicas(ops.sum(weights)), 1)
        mean = sum_over_replicas(ops.matmul(weights, x)[0]) / count
        # The variance's derivative with respect to the mean is zero.
        squares = ops.square(x - ops.stop_gradient(mean))
        variance = sum_over_replicas(ops.matmul(weights, squares)[0]) / count
        return mean, variance

    def remember(self, mean: Tensor, variance: Tensor) -> None:
        """Moves the statistics that inference uses toward a batch's."""
        rate = ops.maximum(1 / (self.updates + 1), 1 - self.momentum)
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving + rate * (ops.stop_gradient(value) - moving))
        self.updates.assign(self.updates + 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
