"""Adam for large embedding tables."""

import math
from typing import Any

import keras
from keras import ops

from keras_seq._backend import sparse
from keras_seq._backend.internals import SparseValueClipping
from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.types import Config, LearningRate, Tensor


@keras.saving.register_keras_serializable("keras_seq")
class LazyAdam(SparseValueClipping, keras.optimizers.Optimizer):
    """Adam that touches only the rows in a sparse gradient, so a step's cost does not grow with the table.

    It equals Adam on dense gradients. Sparse ones come from any embedding on TensorFlow, and from our click models on
    every backend. Repeated rows are summed before any clipping. `global_clipnorm` and `gradient_accumulation_steps`
    make gradients dense, and on JAX and PyTorch so do all clipping and loss scaling. With `table_l2` or `average`, a
    table's row whose gradient is all 0 counts as untouched, so that dense and sparse gradients give the same numbers.

    Args:
        learning_rate: A number or a schedule.
        beta_1, beta_2, epsilon: As in `keras.optimizers.Adam`.
        table_l2: Minimises the loss plus `table_l2 / 2 * sum(w**2)` over every row of the weights that are named
            `embeddings`, so that rare ids stay near 0. A row makes up for the steps that it missed when it is next
            touched. As Keras's loss is a mean, pass a strength such as 20, divided by the number of examples.
        network_l2: The same penalty on the other matrices, such as dense kernels, and on the scales of normalisation.
            A network that normalises its inputs undoes a penalty on the tables alone.
        average: If not 0, the momentum of a moving average of the weights, which replaces them at the end of `fit`, and
            in our click models at the end of each epoch. Unlike `use_ema`, it only visits the rows in the gradient.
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
        table_l2: float = 0.0,
        network_l2: float = 0.0,
        average: float = 0.0,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if not callable(learning_rate):
            learning_rate = checks.number("learning_rate", learning_rate)
        super().__init__(learning_rate=learning_rate, name=name or "lazy_adam", **kwargs)
        self.beta_1 = checks.number("beta_1", beta_1, 0, 1)
        self.beta_2 = checks.number("beta_2", beta_2, 0, 1)
        self.epsilon = checks.number("epsilon", epsilon)
        self.table_l2 = checks.number("table_l2", table_l2)
        self.network_l2 = checks.number("network_l2", network_l2)
        self.average = checks.number("average", average, 0, 1)
        if self.average and self.use_ema:
            raise ValueError("Pass either `average` or `use_ema`, since each keeps a moving average of the weights.")

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._momentums, self._velocities = self.add_optimizer_variables(variables, ["momentum", "velocity"])
        self._averages = self.add_optimizer_variables(variables, "average") if self.average else []
        self._is_of_network = [_is_of_network(variable) for variable in variables]
        #: By a table's position, the step at which each of its rows was last touched.
        #: "int" is int64 on TensorFlow, which would keep an int32 variable on the host, out of a GPU's reach.
        self._touched = {
            str(i): self.add_variable((variable.shape[0], 1), dtype="int", name=f"touched_{i}", aggregation="none")
            for i, variable in enumerate(variables)
            if (self.table_l2 or self.average) and variable.name == "embeddings" and len(variable.shape) == 2
        }

    def apply(self, grads: list[Tensor], trainable_variables: list[keras.Variable] | None = None) -> None:
        if self.global_clipnorm or self.gradient_accumulation_steps:
            grads = [sparse.to_dense(gradient) for gradient in grads]
        elif (self.clipnorm or self.clipvalue or self.loss_scale_factor) and any(map(sparse.is_sparse, grads)):
            from keras_seq.optimizers import _rows_tensorflow as rows

            grads = [rows.summed(gradient) if sparse.is_sparse(gradient) else gradient for gradient in grads]
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        state = {"momentum": self._momentums[index], "velocity": self._velocities[index], "weights": variable}
        if self.average:
            state["lag"] = self._averages[index]
        if str(index) in self._touched:
            state["touched"] = self._touched[str(index)]
        dtype = state["momentum"].dtype
        t = ops.cast(self.iterations + 1, dtype)
        first, second = (1 - ops.power(ops.cast(beta, dtype), t) for beta in (self.beta_1, self.beta_2))
        rate = ops.cast(learning_rate, dtype) * ops.sqrt(second) / first
        if found := sparse.rows_of(gradient, variable):
            sparse.update_rows(state, found, lambda values, old: self._moved(values, rate, old))
            return
        if sparse.is_sparse(gradient):
            from keras_seq.optimizers import _rows_tensorflow as rows

            gradient = rows.summed(gradient)  # Replicas' gradients arrive joined end to end.
            old = {name: sparse.take_rows(each, gradient.indices) for name, each in state.items()}
            moved = self._moved(gradient.values, rate, old)
            new = {name: tf.IndexedSlices(value, gradient.indices) for name, value in moved.items()}
        else:
            old = {name: ops.convert_to_tensor(each) for name, each in state.items()}
            gradient = ops.cast(gradient, dtype)
            if self.network_l2 and self._is_of_network[index]:
                gradient = gradient + self.network_l2 * old["weights"]
            new = self._moved(gradient, rate, old)
        # Reading and replacing rows takes half the time of TensorFlow's subtraction from them.
        for name, value in new.items():
            self.assign(state[name], value)

    def _moved(self, gradient: Tensor, rate: Tensor, old: dict[str, Tensor]) -> dict[str, Tensor]:
        """The new state of some rows. The average is kept as its `lag` behind the weights, which starts at 0."""
        momentum = old["momentum"] + (gradient - old["momentum"]) * (1 - self.beta_1)
        velocity = old["velocity"] + (ops.square(gradient) - old["velocity"]) * (1 - self.beta_2)
        scale = ops.sqrt(velocity) + self.epsilon
        new = {"momentum": momentum, "velocity": velocity, "weights": old["weights"] - momentum * rate / scale}
        now = ops.cast(self.iterations + 1, "int")
        if "touched" in old and self.table_l2:
            # The implicit step never overshoots 0, however many steps were missed.
            missed = ops.cast(now - old["touched"], gradient.dtype)
            new["weights"] = new["weights"] / (1 + rate * self.table_l2 * missed / scale)
        if self.average:
            lag = old["lag"] * self._faded(now - 1, old["touched"], gradient.dtype) if "touched" in old else old["lag"]
            new["lag"] = self.average * (lag + old["weights"] - new["weights"])
        if "touched" not in old:
            return new
        is_touched = ops.any(ops.not_equal(gradient, 0), axis=1, keepdims=True)
        return {name: ops.where(is_touched, value, old[name]) for name, value in {**new, "touched": now}.items()}

    def _faded(self, now: Tensor, touched: Tensor, dtype: str) -> Tensor:
        """The share of a row's lag that is left after the steps in which it stood still."""
        return ops.exp(math.log(self.average) * ops.cast(now - touched, dtype))

    def finalize_variable_values(self, var_list: list[keras.Variable]) -> None:
        """Replaces the weights by their average, if there is one."""
        super().finalize_variable_values(var_list)
        for variable in var_list if self.average and self.built else ():
            index = self._get_variable_index(variable)
            lag = ops.convert_to_tensor(self._averages[index])
            if str(index) in self._touched:
                lag = lag * self._faded(ops.cast(self.iterations, "int"), self._touched[str(index)], lag.dtype)
            variable.assign(variable + lag)
            self._averages[index].assign(ops.zeros_like(lag))

    def get_config(self) -> Config:
        names = ("beta_1", "beta_2", "epsilon", "table_l2", "network_l2", "average")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _is_of_network(variable: keras.Variable) -> bool:
    is_matrix = len(variable.shape) >= 2 and variable.name != "embeddings"
    return is_matrix or variable.name == "gamma"
