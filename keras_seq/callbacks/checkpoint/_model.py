"""A model's part of a checkpoint. Here, `saved` is what `capture` returned."""

import keras
import numpy as np

from keras_seq._backend import internals, layer_state
from keras_seq._core.types import Config
from keras_seq.callbacks._optimizers import COMPILED_PLACE
from keras_seq.callbacks._variables import seed_variables, value_of, values_of
from keras_seq.callbacks.checkpoint import _optimizer_state as optimizer_state
from keras_seq.callbacks.checkpoint._model_match import assign_if_shapes_match

# The `dtype.kind` of objects, bytes and strings.
_NON_NUMERIC_KINDS = "OSU"


def capture(model: keras.Model) -> Config:
    """Copies the state of the model, its optimizers and its metrics."""
    global_generator = internals.global_seed_generator()
    return {
        "weights": values_of(model.weights),
        **optimizer_state.capture(model),
        "metrics": values_of(model.metrics_variables),
        "seeds": values_of(seed_variables(model)),
        "global_seed": [value_of(global_generator.state)] if global_generator else [],
        **layer_state.capture(model),
    }


def is_finite(arrays: list[np.ndarray]) -> bool:
    """Whether none of the arrays holds a NaN or an infinity."""
    numeric = [array for array in arrays if array.dtype.kind not in _NON_NUMERIC_KINDS]
    return all(np.isfinite(array).all() for array in numeric)


def restore_weights(model: keras.Model, saved: Config, averaged: bool = False) -> None:
    """Restores all that predictions depend on.

    With `averaged`, the optimizer's moving averages take the place of the weights, as they do when `fit` ends.
    """
    weights = list(saved["weights"])
    if averaged:
        for weight_position, average_position in saved["averages"]:
            weights[weight_position] = saved["optimizers"][COMPILED_PLACE]["values"][average_position]
    assign_if_shapes_match(model.weights, weights)
    assign_if_shapes_match(seed_variables(model), saved["seeds"])
    have_constants_changed = layer_state.restore(model, saved)
    if have_constants_changed:
        internals.forget_compiled_functions(model)


def restore_training(model: keras.Model, saved: Config) -> bool:
    """Restores the optimizers and the running metrics, as far as they match. Returns whether the metrics did."""
    optimizer_state.restore(model, saved)
    return assign_if_shapes_match(model.metrics_variables, saved["metrics"])


def restore_global_seed(saved: Config) -> None:
    """Restores the generator that `keras.random` uses when it is given no seed, if the saved run had one."""
    if saved["global_seed"]:
        (state,) = saved["global_seed"]
        internals.ensure_global_seed_generator().state.assign(state)
