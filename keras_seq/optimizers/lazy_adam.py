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

#: What an update reads and writes, for all rows of a variable or for some. It has "weights", "momentum" and "velocity".
#: With `average` it also has "lag", and for a table whose rows are tracked it has "touched".
_RowState = dict[str, Tensor]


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
        #: The moving average is kept as its lag behind the weights, which starts at 0.
        self._averages = self.add_optimizer_variables(variables, "average") if self.average else []
        self._takes_network_l2 = [_takes_network_l2(variable) for variable in variables]
        #: By a table's position among the variables, the step at which each of its rows was last touched.
        self._touched = {
            str(index): self._add_touched(variable, index)
            for index, variable in enumerate(variables)
            if self._tracks_rows_of(variable)
        }

    def _tracks_rows_of(self, variable: keras.Variable) -> bool:
        """Whether it is a table whose rows have to make up for the steps that they missed."""
        is_table = variable.name == "embeddings" and len(variable.shape) == 2
        return is_table and bool(self.table_l2 or self.average)

    def _add_touched(self, table: keras.Variable, index: int) -> keras.Variable:
        # "int" is int64 on TensorFlow, which would keep an int32 variable on the host, out of a GPU's reach.
        return self.add_variable((table.shape[0], 1), dtype="int", name=f"touched_{index}", aggregation="none")

    def apply(self, grads: list[Tensor], trainable_variables: list[keras.Variable] | None = None) -> None:
        needs_dense_gradients = self.global_clipnorm or self.gradient_accumulation_steps
        changes_gradients = self.clipnorm or self.clipvalue or self.loss_scale_factor
        if needs_dense_gradients:
            grads = [sparse.to_dense(gradient) for gradient in grads]
        elif changes_gradients:
            grads = [_sum_repeated_rows(gradient) for gradient in grads]
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        state = self._state_variables(variable)
        rate = self._bias_corrected(learning_rate, state["momentum"].dtype)
        row_gradient = sparse.rows_of(gradient, variable)
        if row_gradient:  # Our own sparse gradient, on JAX or PyTorch.
            sparse.update_rows(state, row_gradient, lambda values, old: self._next_state(values, rate, old))
        elif sparse.is_sparse(gradient):
            self._update_slices(state, gradient, rate)
        else:
            self._update_all_rows(state, gradient, rate)

    def _state_variables(self, variable: keras.Variable) -> dict[str, keras.Variable]:
        """The variables that hold the `_RowState` of `variable`."""
        index = self._get_variable_index(variable)
        state = {"momentum": self._momentums[index], "velocity": self._velocities[index], "weights": variable}
        if self.average:
            state["lag"] = self._averages[index]
        if str(index) in self._touched:
            state["touched"] = self._touched[str(index)]
        return state

    def _bias_corrected(self, learning_rate: Tensor, dtype: str) -> Tensor:
        """The learning rate, with Adam's correction for moments that started at 0."""
        t = ops.cast(self.iterations + 1, dtype)
        momentum_correction = 1 - ops.power(ops.cast(self.beta_1, dtype), t)
        velocity_correction = 1 - ops.power(ops.cast(self.beta_2, dtype), t)
        return ops.cast(learning_rate, dtype) * ops.sqrt(velocity_correction) / momentum_correction

    def _update_slices(self, state: dict[str, keras.Variable], gradient: Tensor, rate: Tensor) -> None:
        """Updates the rows in a sparse gradient of TensorFlow."""
        gradient = _sum_repeated_rows(gradient)  # Replicas' gradients arrive joined end to end.
        old = {name: sparse.take_rows(variable, gradient.indices) for name, variable in state.items()}
        new = self._next_state(gradient.values, rate, old)
        # Reading and replacing rows takes half the time of TensorFlow's subtraction from them.
        for name, rows in new.items():
            self.assign(state[name], tf.IndexedSlices(rows, gradient.indices))

    def _update_all_rows(self, state: dict[str, keras.Variable], gradient: Tensor, rate: Tensor) -> None:
        old = {name: ops.convert_to_tensor(variable) for name, variable in state.items()}
        gradient = ops.cast(gradient, state["momentum"].dtype)
        index = self._get_variable_index(state["weights"])
        if self.network_l2 and self._takes_network_l2[index]:
            gradient = gradient + self.network_l2 * old["weights"]
        for name, value in self._next_state(gradient, rate, old).items():
            self.assign(state[name], value)

    def _next_state(self, gradient: Tensor, rate: Tensor, old: _RowState) -> _RowState:
        """The state of some rows after one step."""
        momentum = old["momentum"] + (gradient - old["momentum"]) * (1 - self.beta_1)
        velocity = old["velocity"] + (ops.square(gradient) - old["velocity"]) * (1 - self.beta_2)
        scale = ops.sqrt(velocity) + self.epsilon
        weights = old["weights"] - momentum * rate / scale

        tracks_rows = "touched" in old
        step = ops.cast(self.iterations + 1, "int")
        if tracks_rows and self.table_l2:
            # An implicit step of the penalty, which never overshoots 0, however many steps were missed.
            steps_since_touched = ops.cast(step - old["touched"], gradient.dtype)
            weights = weights / (1 + rate * self.table_l2 * steps_since_touched / scale)
        new = {"momentum": momentum, "velocity": velocity, "weights": weights}

        if self.average:
            lag = old["lag"]
            if tracks_rows:
                lag = lag * self._lag_decay(step - 1, old["touched"], gradient.dtype)
            new["lag"] = self.average * (lag + old["weights"] - weights)
        if not tracks_rows:
            return new

        # A row whose gradient is all 0 stays as it was, so that dense and sparse gradients give the same numbers.
        new["touched"] = step
        is_touched = ops.any(ops.not_equal(gradient, 0), axis=1, keepdims=True)
        return {name: ops.where(is_touched, value, old[name]) for name, value in new.items()}

    def _lag_decay(self, step: Tensor, touched: Tensor, dtype: str) -> Tensor:
        """The share of a row's lag that is left at `step`, if it has stood still since the step `touched`."""
        return ops.exp(math.log(self.average) * ops.cast(step - touched, dtype))

    def finalize_variable_values(self, var_list: list[keras.Variable]) -> None:
        """Replaces the weights by their average, if there is one."""
        super().finalize_variable_values(var_list)
        if not self.average or not self.built:
            return
        for variable in var_list:
            state = self._state_variables(variable)
            lag = ops.convert_to_tensor(state["lag"])
            if "touched" in state:
                step = ops.cast(self.iterations, "int")
                lag = lag * self._lag_decay(step, state["touched"], lag.dtype)
            variable.assign(variable + lag)
            state["lag"].assign(ops.zeros_like(lag))

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "beta_1": self.beta_1,
            "beta_2": self.beta_2,
            "epsilon": self.epsilon,
            "table_l2": self.table_l2,
            "network_l2": self.network_l2,
            "average": self.average,
        }


def _takes_network_l2(variable: keras.Variable) -> bool:
    """Whether it is a matrix other than an embedding table, or the scale of a normalisation."""
    is_kernel = len(variable.shape) >= 2 and variable.name != "embeddings"
    return is_kernel or variable.name == "gamma"


def _sum_repeated_rows(gradient: Tensor) -> Tensor:
    """A sparse gradient of TensorFlow with each row once. Any other gradient is returned as it is."""
    if not sparse.is_sparse(gradient):
        return gradient
    from keras_seq.optimizers import _rows_tensorflow  # Only here, since it imports TensorFlow.

    return _rows_tensorflow.sum_repeated_rows(gradient)
