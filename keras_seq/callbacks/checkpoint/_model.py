"""A model's part of a checkpoint."""

import sys
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_seq._backend import internals
from keras_seq._core.types import Config, Nest, PathLike
from keras_seq.callbacks import _layer_state, _optimizers
from keras_seq.callbacks._evaluation import seed_variables, values_of

# Settings that differ between two builds of one model, or that do not change what it computes.
_INCIDENTAL = {"name", "seed", "use_cudnn", "trainable", "vocabulary_size"}


def describe(model: keras.Model) -> list[Config]:
    """Each layer's class and plain settings, which tell models apart whose weights have the same shapes."""
    return [{"class": type(layer).__name__, **_settings(layer)} for layer in _layers(model)]


def _layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    if not isinstance(layer, keras.layers.InputLayer):
        yield layer
    for inner in layer.layers if isinstance(layer, keras.Model) else ():
        yield from _layers(inner)


def _settings(layer: keras.Layer) -> Config:
    # The layers of the first two are described one by one, and the config of the third holds its weights.
    if isinstance(layer, keras.Sequential | keras.Function | keras.layers.TorchModuleWrapper):
        return {}
    try:
        config = layer.get_config()
    except (NotImplementedError, AttributeError, TypeError, ValueError):
        return {}
    plain = {key: value for key, value in config.items() if isinstance(value, int | float | str | None)}
    return {key: value for key, value in plain.items() if key not in _INCIDENTAL}


def capture(model: keras.Model) -> Config:
    places = {id(weight): i for i, weight in enumerate(model.weights)}
    held = _optimizers.held_by(model)
    compiled = model.optimizer.variables if "optimizer" in held else []
    slots = {id(variable): i for i, variable in enumerate(compiled)}
    averages = [
        pair for each in _optimizers.inner_optimizers(held.get("optimizer")) for pair in internals.averages_of(each)
    ]
    drawn_from = internals.global_seed_generator()
    return {
        "weights": values_of(model.weights),
        "optimizers": {place: _capture_optimizer(each, places) for place, each in held.items()},
        "averages": [[places[id(v)], slots[id(mean)]] for v, mean in averages if id(v) in places and id(mean) in slots],
        "metrics": values_of(model.metrics_variables),
        "seeds": values_of(seed_variables(model)),
        "global_seed": values_of([drawn_from.state] if drawn_from else []),
        **_layer_state.capture(model),
    }


def _kinds(optimizer: _optimizers.Optimizer) -> list[str]:
    return [type(each).__name__ for each in _optimizers.inner_optimizers(optimizer)]


def _capture_optimizer(optimizer: _optimizers.Optimizer, places: dict[int, int]) -> Config:
    if not isinstance(optimizer, keras.Optimizer):
        return {"kinds": _kinds(optimizer), "values": _converted(optimizer.state_dict(), lambda x: values_of([x])[0])}
    trains = [places.get(id(variable)) for variable in internals.trained_by(optimizer)]
    return {
        "kinds": _kinds(optimizer),
        "values": values_of(optimizer.variables),
        "trains": trains,
        "roles": _roles(optimizer),
    }


def _roles(optimizer: keras.Optimizer) -> list[str]:
    """Such as "momentum" and "average", which tell variables of the same shapes apart."""
    return sorted({variable.name.rstrip("_0123456789").rpartition("_")[2] for variable in optimizer.variables})


def _converted(nest: Nest, convert: Callable[[Nest], Nest]) -> Nest:
    return keras.tree.map_structure(lambda leaf: convert(leaf) if hasattr(leaf, "shape") else leaf, nest)


def is_finite(arrays: list[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind not in "OSU")


def layer_difference(model: keras.Model, saved: Config) -> str:
    here, layers = describe(model), saved["layers"]
    if len(here) != len(layers):
        return f"it has {len(layers) - 1} layers, and this one has {len(here) - 1}"
    for now, then in zip(here, layers, strict=True):
        # A fused layer computes what the stock layer does.
        now, then = ({**each, "class": each["class"].removeprefix("Fused")} for each in (now, then))
        for key in then:
            # Settings that only one side has come from another release of Keras or of this package.
            if key in now and now[key] != then[key] and then[key] == then[key]:
                return f"its {then['class']} has {key}={then[key]!r}, and this one's has {key}={now[key]!r}"
    return ""


def shape_difference(kind: str, variables: list[keras.Variable], values: list[np.ndarray]) -> str:
    if len(variables) != len(values):
        return f"it has {len(values)} {kind}s, and this one has {len(variables)}"
    for variable, value in zip(variables, values, strict=True):
        if tuple(variable.shape) != value.shape:
            return f"its {kind} {variable.path} has the shape {value.shape}, and this one's {tuple(variable.shape)}"
    return ""


def optimizer_difference(model: keras.Model, saved: Config) -> str:
    """Builds the model's optimizers, for the weights that the saved ones were built for."""
    held = _optimizers.held_by(model)
    for place, then in saved["optimizers"].items():
        if (kinds := _kinds(held.get(place))) != then["kinds"]:
            return f"its {place} is {then['kinds']}, and this one's is {kinds}"
        if difference := _fit_optimizer(model, held[place], then):
            return difference
    return ""


def _fit_optimizer(model: keras.Model, optimizer: _optimizers.Optimizer, saved: Config) -> str:
    if not isinstance(optimizer, keras.Optimizer):
        return ""
    trains, weights = saved["trains"], model.weights
    if not optimizer.built and trains != []:
        known = trains is not None and None not in trains
        optimizer.build([weights[i] for i in trains] if known else model.trainable_variables)
    if trains and saved["roles"] != _roles(optimizer):
        return f"its optimizer keeps {saved['roles']}, and this one's {_roles(optimizer)}"
    # One that had not made a step yet has only its counter and its rate.
    variables = optimizer.variables[: len(saved["values"])] if trains == [] else optimizer.variables
    return shape_difference("optimizer variable", variables, saved["values"])


def refuse(difference: str, directory: PathLike) -> None:
    if difference:
        raise ValueError(
            f"The checkpoint in {directory} is of a different model: {difference}. Choose another directory, or pass "
            "resume=False to move that run aside."
        )


def _assign(variables: list[keras.Variable], values: list[np.ndarray]) -> bool:
    """Assigns all values and returns True, or none of them if the shapes differ."""
    if shape_difference("", variables, values):
        return False
    for variable, value in zip(variables, values, strict=True):
        variable.assign(np.array(value))
    return True


def restore_weights(model: keras.Model, saved: Config, averaged: bool = False) -> None:
    """All that predictions depend on. With `averaged`, moving averages replace the weights, as when `fit` ends."""
    weights = list(saved["weights"])
    for weight, slot in saved["averages"] if averaged else ():
        weights[weight] = saved["optimizers"]["optimizer"]["values"][slot]
    _assign(model.weights, weights)
    _assign(seed_variables(model), saved["seeds"])
    if _layer_state.restore(model, saved):
        forget_compiled(model)


def forget_compiled(model: keras.Model) -> None:
    """Has Keras compile again, since its functions hold what layers derived from their weights as constants."""
    model.train_function = model.test_function = model.predict_function = None


def restore_training(model: keras.Model, saved: Config) -> bool:
    """Restores the optimizers that fit, and returns whether the running metrics could be restored too."""
    for place, optimizer in _optimizers.held_by(model).items():
        then = saved["optimizers"].get(place)
        if then is None or then["kinds"] != _kinds(optimizer) or _fit_optimizer(model, optimizer, then):
            continue
        if isinstance(optimizer, keras.Optimizer):
            _assign(optimizer.variables[: len(then["values"])], then["values"])
        else:
            optimizer.load_state_dict(
                _converted(then["values"], lambda x: sys.modules["torch"].from_numpy(np.array(x)))
            )
    return _assign(model.metrics_variables, saved["metrics"])


def restore_global_seed(saved: Config) -> None:
    for state in saved["global_seed"]:
        internals.global_seed_generator(make=True).state.assign(state)
