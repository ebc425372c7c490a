"""Generalised regularised dual averaging."""

from typing import Any

import keras
from keras import ops

from keras_seq._backend import sparse
from keras_seq._core import checks, compensated
from keras_seq._core.types import Config, LearningRate, Tensor


@keras.saving.register_keras_serializable("keras_seq")
class GRDA(keras.optimizers.Optimizer):
    """SGD that sets unimportant weights to exactly zero.

    The accumulator `a` starts as the weights at their first update. At step `t` = 1, 2, ..., with the rate `lr`:

        a -= lr * gradient
        threshold += c * lr**(0.5 + mu) * (t**mu - (t - 1)**mu)
        w = sign(a) * max(|a| - threshold, 0)

    The threshold grows with the number of steps, so the right `c` depends on the length of the run.
    `callbacks.Sparsity(target=...)` saves searching for it. Since the weights follow from `a`, assigning to them has
    no lasting effect once the threshold is above 0.

    Args:
        learning_rate: A number or a schedule.
        c: Strength of the pruning. 0 gives SGD.
        mu: How fast the threshold grows, usually between 0.5 and 1.
        name: The optimizer's name.
        **kwargs: Keras's usual arguments, such as `clipnorm`, except `weight_decay`.

    Example:

    >>> weights = keras.Variable([1.0, 0.05])
    >>> GRDA(1.0, c=0.25).apply([ops.zeros(2)], [weights])
    >>> weights.numpy().tolist()
    [0.75, 0.0]

    Reference:
        Chao, Wang, Xing and Cheng, "Directional Pruning of Deep Neural Networks", NeurIPS 2020.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.005,
        c: float = 0.005,
        mu: float = 0.7,
        *,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("weight_decay"):
            raise ValueError(
                "GRDA computes weights from its accumulator, which would undo `weight_decay`. Use a regularizer. "
                f"Received: weight_decay={kwargs['weight_decay']}"
            )
        if not callable(learning_rate):
            learning_rate = checks.number("learning_rate", learning_rate)
        super().__init__(learning_rate=learning_rate, name=name or "grda", **kwargs)
        self.c = checks.number("c", c)
        self.mu = checks.number("mu", mu, ends="()")

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._accumulators = [self.add_variable_from_reference(variable, "accumulator") for variable in variables]
        self._thresholds = [self._add_threshold(variable, index) for index, variable in enumerate(variables)]

    def _add_threshold(self, variable: keras.Variable, index: int) -> keras.Variable:
        """A threshold, and what rounding has lost of it: late increments are below float32's resolution."""
        dtype = "float64" if variable.dtype == "float64" else "float32"
        return self.add_variable((2,), dtype=dtype, name=f"threshold_{index}")

    def apply(self, grads: list[Tensor], trainable_variables: list[keras.Variable] | None = None) -> None:
        # The threshold moves every weight, so there is nothing to gain from a sparse gradient.
        super().apply([sparse.to_dense(gradient) for gradient in grads], trainable_variables)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        accumulator = self._accumulators[index]
        threshold_state = self._thresholds[index]
        rate = ops.cast(learning_rate, threshold_state.dtype)

        increment = self._threshold_increment(rate, threshold_state.dtype)
        threshold, lost = compensated.add(threshold_state[0], threshold_state[1], increment)
        step = ops.cast(rate, accumulator.dtype) * ops.cast(gradient, accumulator.dtype)
        accumulated = self._accumulated(variable, index) - step

        self.assign(threshold_state, ops.stack([threshold, lost]))
        self.assign(accumulator, accumulated)
        self.assign(variable, _soft_threshold(accumulated, threshold))

    def _threshold_increment(self, rate: Tensor, dtype: str) -> Tensor:
        t = ops.cast(self.iterations + 1, dtype)
        # t**mu - (t - 1)**mu, in a form that does not cancel.
        growth = -ops.power(t, self.mu) * ops.expm1(self.mu * ops.log1p(-1 / t))
        return self.c * ops.power(rate, 0.5 + self.mu) * growth

    def _accumulated(self, variable: keras.Variable, index: int) -> Tensor:
        """The value of the accumulator `a`.

        While the threshold is 0, `a` equals the weights. That starts it at a variable's first update, however late.
        """
        has_no_threshold = ops.equal(self._thresholds[index][0], 0)
        weights = ops.convert_to_tensor(variable)
        accumulator = ops.convert_to_tensor(self._accumulators[index])
        return ops.where(has_no_threshold, weights, accumulator)

    def accumulators(self, variables: list[keras.Variable]) -> list[tuple[keras.Variable, Tensor]]:
        """Those of `variables` that this optimizer trains, each with the value of its accumulator `a`."""
        if not self.built:
            return []
        pairs = []
        for variable in variables:
            try:
                index = self._get_variable_index(variable)
            except KeyError:  # This optimizer does not train it.
                continue
            pairs.append((variable, self._accumulated(variable, index)))
        return pairs

    def set_threshold(self, threshold: float, variables: list[keras.Variable]) -> None:
        """Moves the threshold of those of `variables` that this optimizer trains, and their weights with it."""
        for variable, accumulated in self.accumulators(variables):
            index = self._get_variable_index(variable)
            self._accumulators[index].assign(accumulated)
            self._thresholds[index].assign([threshold, 0.0])
            variable.assign(_soft_threshold(accumulated, threshold))

    def get_config(self) -> Config:
        return {**super().get_config(), "c": self.c, "mu": self.mu}


def _soft_threshold(values: Tensor, threshold: Tensor) -> Tensor:
    """Moves each value toward 0 by `threshold`, and no further than 0."""
    return ops.sign(values) * ops.relu(ops.abs(values) - ops.cast(threshold, values.dtype))
