"""Lists and copies a model's variables."""

import keras
import numpy as np

from keras_seq._core.types import Tensor


def seed_variables(model: keras.Model) -> list[keras.Variable]:
    """The states of the model's seed generators, which are those of its variables that are not weights."""
    weight_ids = {id(weight) for weight in model.weights}
    return [variable for variable in model.variables if id(variable) not in weight_ids]


def value_of(variable: Tensor) -> np.ndarray:
    """A copy of a variable's value. On PyTorch, the converted array alone would share the variable's memory."""
    return np.array(keras.ops.convert_to_numpy(variable))


def values_of(variables: list[Tensor]) -> list[np.ndarray]:
    """A copy of each variable's value."""
    return [value_of(variable) for variable in variables]
