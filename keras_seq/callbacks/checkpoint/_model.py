"""A model's part of a checkpoint."""

from collections.abc import Iterator

import keras
import numpy as np

from keras_seq._core.types import Config, Nest, PathLike
from keras_seq.callbacks._evaluation import values_of, volatile_variables
from keras_seq.callbacks._learning_rates import inner_optimizers

# Settings that differ between two builds of one model, or that do not change what it computes.
_INCIDENTAL = {"name", "seed", "use_cudnn", "trainable"}


def describe(model: keras.Model) -> list[Config]:
    """Each layer's class and plain settings, which tell models apart whose weights have the same shapes."""
    return [{"class": type(layer).__name__, **_settings(layer)} for layer in _layers(model)]


def _layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    if not isinstance(layer, keras.layers.InputLayer):
        yield layer
    for inner in layer.layers if isinstance(layer, keras.Model) else ():
        yield from _layers(inner)


def _settings(layer: keras.Layer) -> Config:
    if isinstance(layer, keras.Sequential | keras.Function):
        return {}  # Their layers are described one by one.
    try:
        config = layer.get_config()
    except NotImplementedError:
        return {}
    return {
        key: value
        for key, value in config.items()
        if isinstance(value, int | float | str | None) and key not in _INCIDENTAL
    }


def optimizer_kinds(model: keras.Model) -> list[str]:
    return [type(optimizer).__name__ for optimizer in inner_optimizers(model.optimizer)]


def capture(model: keras.Model) -> Config:
    """All but what `capture_volatile` holds."""
    return {
        "layers": describe(model),
        "optimizers": optimizer_kinds(model),
        "weights": values_of(model.weights),
        "optimizer": values_of(model.optimizer.variables),
    }


def capture_volatile(model: keras.Model) -> Config:
    """What validation overwrites."""
    values = values_of(volatile_variables(model))
    metrics = len(model.metrics_variables)
    return {"metrics": values[:metrics], "seeds": values[metrics:]}


def is_finite(arrays: list[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind not in "OSU")


def check_same(model: keras.Model, saved: Config, directory: PathLike, training: bool) -> None:
    """Raises unless `saved` came from a model like this one and, if `training`, an optimizer like its own."""
    difference = _layer_difference(describe(model), saved["layers"]) or _shape_difference(
        "weight", model.weights, saved["weights"]
    )
    if not difference and training:
        if optimizer_kinds(model) != saved["optimizers"]:
            difference = f"its optimizer is {saved['optimizers']}, and this one's is {optimizer_kinds(model)}"
        else:
            difference = _shape_difference("optimizer variable", model.optimizer.variables, saved["optimizer"])
    if difference:
        raise ValueError(
            f"The checkpoint in {directory} is of a different model: {difference}. Choose another directory, or pass "
            "resume=False to move that run aside."
        )


def _layer_difference(here: list[Config], saved: list[Config]) -> str:
    if len(here) != len(saved):
        return f"it has {len(saved) - 1} layers, and this one has {len(here) - 1}"
    for now, then in zip(here, saved, strict=True):
        for key in then:
            # Settings that only one side has come from another release of Keras or of this package.
            if key in now and now[key] != then[key] and then[key] == then[key]:
                return f"its {then['class']} has {key}={then[key]!r}, and this one's has {key}={now[key]!r}"
    return ""


def _shape_difference(kind: str, variables: list[keras.Variable], values: list[np.ndarray]) -> str:
    if len(variables) != len(values):
        return f"it has {len(values)} {kind}s, and this one has {len(variables)}"
    for variable, value in zip(variables, values, strict=True):
        if tuple(variable.shape) != value.shape:
            return f"its {kind} {variable.path} has the shape {value.shape}, and this one's {tuple(variable.shape)}"
    return ""


def assign(variables: list[keras.Variable], values: list[np.ndarray]) -> bool:
    """Assigns all values and returns True, or none of them if the shapes differ."""
    if _shape_difference("", variables, values):
        return False
    for variable, value in zip(variables, values, strict=True):
        variable.assign(np.array(value))
    return True


def restore(model: keras.Model, saved: Config) -> bool:
    """Returns whether the running metrics could be restored too. The optimizer is restored if it fits."""
    assign(model.weights, saved["weights"])
    assign(volatile_variables(model)[len(model.metrics_variables) :], saved["seeds"])
    if model.compiled and model.optimizer is not None and optimizer_kinds(model) == saved["optimizers"]:
        assign(model.optimizer.variables, saved["optimizer"])
    return assign(model.metrics_variables, saved["metrics"])


def global_random_state() -> Nest:
    """PyTorch's unseeded dropout draws from its global generators. The other backends have none in a step."""
    if keras.backend.backend() != "torch":
        return None
    import torch

    return [
        state.numpy()
        for state in (torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ()))
    ]


def set_global_random_state(state: Nest) -> None:
    if state is not None and keras.backend.backend() == "torch":
        import torch

        cpu, *devices = (torch.from_numpy(np.array(each)) for each in state)
        torch.set_rng_state(cpu)
        torch.cuda.set_rng_state_all(devices[: torch.cuda.device_count()])
