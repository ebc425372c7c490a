"""Checks that a model is like the one that was saved. A "difference" is a phrase, or empty if there is none."""

from collections.abc import Iterator

import keras
import numpy as np

from keras_seq._core.types import Config, PathLike

# Settings that differ between two builds of one model, or that do not change what it computes.
_INCIDENTAL_SETTINGS = {"name", "seed", "use_cudnn", "trainable", "vocabulary_size"}


def describe_layers(model: keras.Model) -> list[Config]:
    """The class and plain settings of the model and each layer. They tell apart models whose weights look alike."""
    return [{"class": type(layer).__name__, **_settings_of(layer)} for layer in _layers_of(model)]


def _layers_of(layer: keras.Layer) -> Iterator[keras.Layer]:
    """Yields a layer and, if it is a model, its layers at any depth. Inputs are left out."""
    if not isinstance(layer, keras.layers.InputLayer):
        yield layer
    if isinstance(layer, keras.Model):
        for inner in layer.layers:
            yield from _layers_of(inner)


def _settings_of(layer: keras.Layer) -> Config:
    # The layers of the first two are described one by one, and the config of the third holds its weights.
    if isinstance(layer, keras.Sequential | keras.Function | keras.layers.TorchModuleWrapper):
        return {}
    try:
        config = layer.get_config()
    except (NotImplementedError, AttributeError, TypeError, ValueError):
        return {}
    plain = {key: value for key, value in config.items() if isinstance(value, int | float | str | None)}
    return {key: value for key, value in plain.items() if key not in _INCIDENTAL_SETTINGS}


def lacks_weights(model: keras.Model, saved: Config) -> bool:
    """Whether the model has yet to be built before it can take the saved weights."""
    return not model.built and len(model.weights) != len(saved["weights"])


def check_layers(model: keras.Model, saved: Config, directory: PathLike) -> None:
    """Raises unless the model has the saved layers, with the saved settings."""
    layers = describe_layers(model)
    saved_layers = saved["layers"]
    if len(layers) != len(saved_layers):
        # The first entry describes the model itself.
        refuse_if_different(f"it has {len(saved_layers) - 1} layers, and this one has {len(layers) - 1}", directory)
    for layer, saved_layer in zip(layers, saved_layers, strict=True):
        refuse_if_different(_layer_difference(_as_unfused(layer), _as_unfused(saved_layer)), directory)


def check_weights(model: keras.Model, saved: Config, directory: PathLike) -> None:
    """Raises unless the model's weights have the saved shapes."""
    refuse_if_different(shape_difference("weight", model.weights, saved["weights"]), directory)


def _as_unfused(layer: Config) -> Config:
    """A fused layer computes what the stock layer does, so it counts as that."""
    return {**layer, "class": layer["class"].removeprefix("Fused")}


def _layer_difference(layer: Config, saved_layer: Config) -> str:
    for key, saved_value in saved_layer.items():
        # Settings that only one side has come from another release of Keras or of this package.
        if key not in layer:
            continue
        is_nan = saved_value != saved_value
        if layer[key] != saved_value and not is_nan:
            return f"its {saved_layer['class']} has {key}={saved_value!r}, and this one's has {key}={layer[key]!r}"
    return ""


def shape_difference(noun: str, variables: list[keras.Variable], values: list[np.ndarray]) -> str:
    """How the saved `values` differ from the variables in number or shape. `noun` is what to call a variable."""
    if len(variables) != len(values):
        return f"it has {len(values)} {noun}s, and this one has {len(variables)}"
    for variable, value in zip(variables, values, strict=True):
        if tuple(variable.shape) != value.shape:
            return f"its {noun} {variable.path} has the shape {value.shape}, and this one's {tuple(variable.shape)}"
    return ""


def refuse_if_different(difference: str, directory: PathLike) -> None:
    """Raises the error for a checkpoint of another model, if there is a `difference`."""
    if difference:
        raise ValueError(
            f"The checkpoint in {directory} is of a different model: {difference}. Choose another directory, or pass "
            "resume=False to move that run aside."
        )


def assign_if_shapes_match(variables: list[keras.Variable], values: list[np.ndarray]) -> bool:
    """Assigns all values and returns True, or assigns none of them if any shape differs."""
    if shape_difference("variable", variables, values):
        return False
    for variable, value in zip(variables, values, strict=True):
        variable.assign(np.array(value))
    return True
