"""Adam for large embedding tables."""

from typing import Any

import keras
from keras import ops

from keras_seq._backend import sparse
from keras_seq._backend.internals import SparseValueClipping
from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.types import Config, LearningRate, Nest, Tensor


@keras.saving.register_keras_serializable("keras_seq")
class LazyAdam(SparseValueClipping, keras.optimizers.Optimizer):
    """Adam that touches only the rows in a sparse gradient, so a step's cost does not grow with the table.

    It equals Adam on dense gradients, and only TensorFlow has sparse ones. Repeated rows are summed before any
    clipping. `global_clipnorm` and `gradient_accumulation_steps` make gradients dense.

    Args:
        learning_rate: A number or a schedule.
        beta_1, beta_2, epsilon: As in `keras.optimizers.Adam`.
        name: The optimizer's name.
        **kwargs: Keras's usual arguments, such as `clipnorm`.

    Example:

    >>> model = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(1000, 8)])
    >>> model.compile(LazyAdam(), "mse")
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        *,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if not callable(learning_rate):
            learning_rate = checks.number("learning_rate", learning_rate)
        super().__init__(learning_rate=learning_rate, name=name or "lazy_adam", **kwargs)
        self.beta_1 = checks.number("beta_1", beta_1, 0, 1)
        self.beta_2 = checks.number("beta_2", beta_2, 0, 1)
        self.epsilon = checks.number("epsilon", epsilon)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._momentums, self._velocities = self.add_optimizer_variables(variables, ["momentum", "velocity"])

    def apply(self, grads: list[Tensor], trainable_variables: list[keras.Variable] | None = None) -> None:
        if self.global_clipnorm or self.gradient_accumulation_steps:
            grads = [sparse.to_dense(gradient) for gradient in grads]
        elif (self.clipnorm or self.clipvalue or self.loss_scale_factor) and any(map(sparse.is_sparse, grads)):
            from keras_seq.optimizers import _rows_tensorflow as rows

            grads = [rows.summed(gradient) if sparse.is_sparse(gradient) else gradient for gradient in grads]
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        state = self._momentums[index], self._velocities[index], variable
        dtype = state[0].dtype
        t = ops.cast(self.iterations + 1, dtype)
        first, second = (1 - ops.power(ops.cast(beta, dtype), t) for beta in (self.beta_1, self.beta_2))
        rate = ops.cast(learning_rate, dtype) * ops.sqrt(second) / first
        if sparse.is_sparse(gradient):
            from keras_seq.optimizers import _rows_tensorflow as rows

            gradient = rows.summed(gradient)  # Replicas' gradients arrive joined end to end.
            old = (sparse.take_rows(each, gradient.indices) for each in state)
            new = [tf.IndexedSlices(value, gradient.indices) for value in self._moved(gradient.values, rate, *old)]
        else:
            new = self._moved(ops.cast(gradient, dtype), rate, *state)
        # Reading and replacing rows takes half the time of TensorFlow's subtraction from them.
        for each, value in zip(state, new, strict=True):
            self.assign(each, value)

    def _moved(self, gradient: Tensor, rate: Tensor, *state: Nest) -> list[Tensor]:
        """The new momentum, velocity and weights."""
        momentum, velocity, weights = map(ops.convert_to_tensor, state)
        momentum = momentum + (gradient - momentum) * (1 - self.beta_1)
        velocity = velocity + (ops.square(gradient) - velocity) * (1 - self.beta_2)
        return [momentum, velocity, weights - momentum * rate / (ops.sqrt(velocity) + self.epsilon)]

    def get_config(self) -> Config:
        return {**super().get_config(), "beta_1": self.beta_1, "beta_2": self.beta_2, "epsilon": self.epsilon}
