"""Adam in the eigenbasis of the gradient's covariances."""

import math
from typing import Any

import keras
from keras import ops

from keras_seq._backend import sparse
from keras_seq._core import checks
from keras_seq._core.types import Config, LearningRate, Tensor

# Gradients are clipped to this, so that sums of their squares stay finite in float32.
_MAX_GRADIENT = 1e15
# A covariance below this counts as zero. It is a little above float32's smallest normal number.
_MIN_COVARIANCE = 1e-36
# A bound on a rotation's error in float32, as a share of the largest entry.
_ROUNDING = 1e-6


@keras.saving.register_keras_serializable("keras_seq")
class SOAP(keras.optimizers.Optimizer):
    """Adam in the eigenbasis of each weight matrix's gradient covariances.

    It takes small networks to a much lower error than Adam where the targets have little noise. For a gradient `G`:

        L, R = moving averages of G G' and G' G
        U, V = their eigenvectors, at the first step and then every `precondition_frequency` steps
        M, S = moving averages of G and of (U' G V)**2
        W -= learning_rate * U (U' M V / (sqrt(S) + epsilon)) V'

    `M` and `S` get Adam's corrections for bias. When `U` and `V` change, the variances `S` are carried over to the new
    axes. A kernel of three axes or more is a matrix with its last axis as the columns. Vectors and scalars get Adam.

    The update mixes a matrix's rows and columns. So an entry with no gradient can move, and a sparse gradient is
    made dense.

    Args:
        learning_rate: A number or a schedule.
        beta_1: Decay of the momentum `M`.
        beta_2: Decay of `L`, `R` and `S`.
        epsilon: Keeps the division finite.
        precondition_frequency: Steps from one eigendecomposition to the next.
        max_precondition_dim: A side of a matrix that is longer than this is not rotated. Beyond Adam's state, a matrix
            therefore needs at most `4 * max_precondition_dim**2` numbers.
        name: The optimizer's name.
        **kwargs: Keras's usual arguments, such as `weight_decay` and `global_clipnorm`.

    Example:

    >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    >>> model.compile(SOAP(0.01), "mse")
    >>> losses = model.fit(ops.eye(3), ops.ones((3, 2)), epochs=5, verbose=0).history["loss"]
    >>> losses[-1] < losses[0]
    True

    Reference:
        Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", 2024.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.003,
        beta_1: float = 0.95,
        beta_2: float = 0.99,
        epsilon: float = 1e-8,
        precondition_frequency: int = 10,
        max_precondition_dim: int = 512,
        *,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if not callable(learning_rate):
            learning_rate = checks.number("learning_rate", learning_rate)
        super().__init__(learning_rate=learning_rate, name=name or "soap", **kwargs)
        self.beta_1 = checks.number("beta_1", beta_1, 0, 1)
        self.beta_2 = checks.number("beta_2", beta_2, 0, 1)
        self.epsilon = checks.number("epsilon", epsilon, ends="()")
        self.precondition_frequency = checks.integer("precondition_frequency", precondition_frequency)
        self.max_precondition_dim = checks.integer("max_precondition_dim", max_precondition_dim, 0)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._momentums = []
        self._variances = []
        # For each variable, one entry for each axis that is rotated.
        self._covariances = []
        self._bases = []
        for i, variable in enumerate(variables):
            dtype = "float64" if variable.dtype == "float64" else "float32"
            shape = _matrix_shape(variable)
            self._momentums.append(self.add_variable(shape, dtype=dtype, name=f"momentum_{i}"))
            self._variances.append(self.add_variable(shape, dtype=dtype, name=f"variance_{i}"))
            covariances = []
            bases = []
            for axis in self._rotated_axes(variable):
                square = (shape[axis], shape[axis])
                covariances.append(self.add_variable(square, dtype=dtype, name=f"covariance_{i}_{axis}"))
                bases.append(self.add_variable(square, "identity", dtype=dtype, name=f"basis_{i}_{axis}"))
            self._covariances.append(covariances)
            self._bases.append(bases)

    def _rotated_axes(self, variable: keras.Variable) -> list[int]:
        if len(variable.shape) < 2:
            return []
        return [axis for axis, size in enumerate(_matrix_shape(variable)) if 1 < size <= self.max_precondition_dim]

    def apply(self, grads: list[Tensor], trainable_variables: list[keras.Variable] | None = None) -> None:
        # Before Keras clips them, so that the clipping sees the sum of a row that is repeated.
        super().apply([sparse.to_dense(gradient) for gradient in grads], trainable_variables)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        axes = self._rotated_axes(variable)
        dtype = self._momentums[index].dtype
        gradient = ops.reshape(ops.cast(gradient, dtype), _matrix_shape(variable))
        gradient = ops.clip(gradient, -_MAX_GRADIENT, _MAX_GRADIENT)
        bases, variance = self._update_bases(index, gradient, axes)

        rotated_gradient = _transform(gradient, bases, axes)
        variance = _moving_average(variance, ops.square(rotated_gradient), self.beta_2)
        momentum = _moving_average(self._momentums[index], gradient, self.beta_1)
        self.assign(self._variances[index], variance)
        self.assign(self._momentums[index], momentum)

        step = ops.cast(self.iterations + 1, dtype)
        mean = _transform(momentum, bases, axes) / (1 - ops.power(self.beta_1, step))
        deviation = ops.sqrt(variance / (1 - ops.power(self.beta_2, step)))
        if axes:
            # A rotation leaves rounding errors in directions with no gradient, which `epsilon` alone could blow up.
            deviation = deviation + _ROUNDING * ops.max(deviation, axis=tuple(axes), keepdims=True)
        inverses = [ops.transpose(basis) for basis in bases]
        direction = _transform(mean / (deviation + self.epsilon), inverses, axes)
        change = ops.reshape(ops.cast(learning_rate, dtype) * direction, variable.shape)
        self.assign_sub(variable, ops.cast(change, variable.dtype))

    def _update_bases(self, index: int, gradient: Tensor, axes: list[int]) -> tuple[list[Tensor], Tensor]:
        """Adds the gradient to the covariances. Returns this step's bases, and the stored variances along them."""
        old_variance = ops.convert_to_tensor(self._variances[index])
        if not axes:
            return [], old_variance
        old_bases = [ops.convert_to_tensor(basis) for basis in self._bases[index]]
        covariances = []
        for axis, stored in zip(axes, self._covariances[index], strict=True):
            covariance = _moving_average(stored, _covariance(gradient, axis), self.beta_2)
            self.assign(stored, covariance)
            covariances.append(covariance)

        def refreshed() -> list[Tensor]:
            new_bases = [_eigenvectors(covariance) for covariance in covariances]
            # Eigenvectors change places. Left where it was, a variance of 0 could meet a large momentum.
            overlaps = [ops.matmul(ops.transpose(old), new) for old, new in zip(old_bases, new_bases, strict=True)]
            shares = [ops.square(overlap) for overlap in overlaps]
            return [*new_bases, _transform(old_variance, shares, axes)]

        is_due = ops.equal(self.iterations % self.precondition_frequency, 0)
        *bases, variance = ops.cond(is_due, refreshed, lambda: [*old_bases, old_variance])
        for stored, basis in zip(self._bases[index], bases, strict=True):
            self.assign(stored, basis)
        return bases, variance

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "beta_1": self.beta_1,
            "beta_2": self.beta_2,
            "epsilon": self.epsilon,
            "precondition_frequency": self.precondition_frequency,
            "max_precondition_dim": self.max_precondition_dim,
        }


def _matrix_shape(variable: keras.Variable) -> tuple[int, int]:
    """The last axis gives the columns, and all others the rows."""
    shape = tuple(variable.shape)
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def _moving_average(average: Tensor, value: Tensor, decay: float) -> Tensor:
    return decay * ops.convert_to_tensor(average) + (1 - decay) * value


def _covariance(gradient: Tensor, axis: int) -> Tensor:
    """Of the rows for axis 0, and of the columns for axis 1."""
    if axis == 1:
        gradient = ops.transpose(gradient)
    return ops.matmul(gradient, ops.transpose(gradient) / gradient.shape[1])


def _eigenvectors(covariance: Tensor) -> Tensor:
    # The solvers raise at NaN. With this, a run that diverges gets NaN weights instead, as it does with Adam.
    covariance = ops.where(ops.isnan(covariance), ops.zeros_like(covariance), covariance)
    largest = ops.maximum(ops.max(covariance), _MIN_COVARIANCE)
    _, vectors = ops.eigh(covariance / largest)
    return vectors


def _transform(matrix: Tensor, factors: list[Tensor], axes: list[int]) -> Tensor:
    """`U' matrix V`, where `U` is the factor for axis 0 and `V` that for axis 1. Either may be absent."""
    for factor, axis in zip(factors, axes, strict=True):
        if axis == 0:
            matrix = ops.matmul(ops.transpose(factor), matrix)
        if axis == 1:
            matrix = ops.matmul(matrix, factor)
    return matrix
