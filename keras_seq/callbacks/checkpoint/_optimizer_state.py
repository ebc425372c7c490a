"""The optimizers' part of a checkpoint.

Each optimizer is saved under its place, with the class names of the optimizers inside it as `kinds`, and its `values`.
One of Keras's also has `trains`, the positions of its variables among the model's weights, and `roles`.
"""

import sys
from collections.abc import Callable

import keras
import numpy as np

from keras_seq._backend import internals
from keras_seq._core.types import ArrayLike, Config, Nest, PathLike
from keras_seq.callbacks._optimizers import COMPILED_PLACE, Optimizer, held_by
from keras_seq.callbacks._variables import value_of, values_of
from keras_seq.callbacks.checkpoint._model_match import assign_if_shapes_match, refuse_if_different, shape_difference


def capture(model: keras.Model) -> Config:
    """Copies the state of all `optimizers`, and notes which of the compiled one's variables are moving `averages`."""
    weight_positions = _positions_by_id(model.weights)
    optimizers = held_by(model)
    return {
        "optimizers": {place: _capture_one(optimizer, weight_positions) for place, optimizer in optimizers.items()},
        "averages": _average_positions(optimizers.get(COMPILED_PLACE), weight_positions),
    }


def _positions_by_id(variables: list[keras.Variable]) -> dict[int, int]:
    return {id(variable): position for position, variable in enumerate(variables)}


def _capture_one(optimizer: Optimizer, weight_positions: dict[int, int]) -> Config:
    if not isinstance(optimizer, keras.Optimizer):
        return {"kinds": _kinds_of(optimizer), "values": _map_arrays(value_of, optimizer.state_dict())}
    return {
        "kinds": _kinds_of(optimizer),
        "values": values_of(optimizer.variables),
        "trains": [weight_positions.get(id(variable)) for variable in internals.trained_by(optimizer)],
        "roles": _roles_of(optimizer),
    }


def _average_positions(optimizer: keras.Optimizer | None, weight_positions: dict[int, int]) -> list[list[int]]:
    """For each weight with a moving average, its position, and that of the average among the optimizer's variables."""
    if optimizer is None:
        return []
    variable_positions = _positions_by_id(optimizer.variables)
    pairs = []
    for weight, average in internals.averages_of(optimizer):
        if id(weight) in weight_positions and id(average) in variable_positions:
            pairs.append([weight_positions[id(weight)], variable_positions[id(average)]])
    return pairs


def _kinds_of(optimizer: Optimizer) -> list[str]:
    return [type(inner).__name__ for inner in internals.inner_optimizers(optimizer)]


def _roles_of(optimizer: keras.Optimizer) -> list[str]:
    """The last words of its variables' names, such as "momentum". They tell apart variables of the same shapes."""
    unnumbered_names = [variable.name.rstrip("_0123456789") for variable in optimizer.variables]
    return sorted({name.rpartition("_")[2] for name in unnumbered_names})


def _map_arrays(convert: Callable[[ArrayLike], ArrayLike], nest: Nest) -> Nest:
    """Converts the arrays and tensors in a nest, and leaves its other values."""
    return keras.tree.map_structure(lambda leaf: convert(leaf) if hasattr(leaf, "shape") else leaf, nest)


def build_and_check(model: keras.Model, saved: Config, directory: PathLike) -> None:
    """Builds the model's optimizers as the saved ones were built, and raises unless they can take the saved state."""
    optimizers = held_by(model)
    for place, state in saved["optimizers"].items():
        kinds = _kinds_of(optimizers.get(place))
        if kinds != state["kinds"]:
            refuse_if_different(f"its {place} is {state['kinds']}, and this one's is {kinds}", directory)
        optimizer = optimizers[place]
        if isinstance(optimizer, keras.Optimizer):
            _build_as_saved(optimizer, model, state)
            refuse_if_different(_variable_difference(optimizer, state), directory)


def restore(model: keras.Model, saved: Config) -> None:
    """Restores the optimizers that can take their saved state, and leaves the others."""
    for place, optimizer in held_by(model).items():
        state = saved["optimizers"].get(place)
        if state is None or state["kinds"] != _kinds_of(optimizer):
            continue
        if not isinstance(optimizer, keras.Optimizer):
            optimizer.load_state_dict(_map_arrays(_as_torch_tensor, state["values"]))
            continue
        _build_as_saved(optimizer, model, state)
        if not _variable_difference(optimizer, state):
            assign_if_shapes_match(optimizer.variables[: len(state["values"])], state["values"])


def _as_torch_tensor(array: np.ndarray) -> ArrayLike:
    return sys.modules["torch"].from_numpy(np.array(array))


def _was_built(state: Config) -> bool:
    """Whether the saved optimizer was built. Version 1, which has None for `trains`, counts as built."""
    return state["trains"] != []


def _build_as_saved(optimizer: keras.Optimizer, model: keras.Model, state: Config) -> None:
    """Builds an optimizer for the weights that the saved one was built for."""
    if optimizer.built or not _was_built(state):
        return
    positions = state["trains"]
    if positions is None or None in positions:
        optimizer.build(model.trainable_variables)
        return
    weights = model.weights
    optimizer.build([weights[position] for position in positions])


def _variable_difference(optimizer: keras.Optimizer, state: Config) -> str:
    if state["trains"] and state["roles"] != _roles_of(optimizer):
        return f"its optimizer keeps {state['roles']}, and this one's {_roles_of(optimizer)}"
    variables = optimizer.variables
    if not _was_built(state):
        variables = variables[: len(state["values"])]  # It had only its counter and its rate.
    return shape_difference("optimizer variable", variables, state["values"])


def set_averages_to_weights(model: keras.Model) -> None:
    """Builds the compiled optimizer if need be, and makes each moving average equal to its weight."""
    optimizer = model.optimizer
    if optimizer is not None and not optimizer.built:
        optimizer.build(model.trainable_variables)
    for weight, average in internals.averages_of(optimizer):
        average.assign(weight)
