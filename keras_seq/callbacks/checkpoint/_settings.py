"""Describes a model's loss and optimizers as flat texts, so that a later run can tell whether they have changed.

Checkpoints hold these texts, so a change in how they are made would make every finished run look like another task.
"""

import dis
import functools
import types
import zlib
from collections.abc import Mapping

import keras
import numpy as np

from keras_seq._backend import internals
from keras_seq._core.types import Config
from keras_seq.callbacks import _optimizers
from keras_seq.callbacks.checkpoint._digests import sample_digest

#: A text for each path, such as `{"loss": "Huber", "loss.delta": "1.0"}`.
FlatSettings = dict[str, str]

_LIBRARIES = ("keras", "keras_seq")
_PLAIN_TYPES = (bool, int, float, str, np.generic, np.ndarray)
_INCIDENTAL_NAMES = ("name", "dtype", "training")


def loss_settings(model: keras.Model) -> FlatSettings:
    """All that makes up the model's loss: the compiled one, its weights, a `compute_loss`, and the regularizers."""
    settings = _flatten("loss", getattr(model, "loss", None))
    compute_loss = type(model).compute_loss
    if not _is_from_library(compute_loss):
        settings |= _flatten("compute_loss", compute_loss)
    settings |= _flatten("loss_weights", internals.loss_weights_of(model))
    for number, layer in enumerate(internals.all_layers(model)):
        for name, value in vars(layer).items():
            if name.endswith("_regularizer"):
                settings |= _flatten(f"{number}.{name}", value)
    return settings


def optimizer_settings(model: keras.Model) -> FlatSettings:
    """The configs of the model's Keras optimizers. A plain learning rate is left out, because callbacks change it."""
    settings: FlatSettings = {}
    for name, optimizer in _optimizers.all_inner_optimizers(model).items():
        if not isinstance(optimizer, keras.Optimizer):
            continue
        config = _config_of(optimizer)
        if not _optimizers.follows_schedule(optimizer):
            config["learning_rate"] = None
        settings |= _flatten(name, config)
    return settings


def _flatten(path: str, value: object) -> FlatSettings:
    """Describes a loss, a regularizer, a config or any part of one, under `path` and paths that begin with it."""
    if isinstance(value, np.ndarray | np.generic) or keras.ops.is_tensor(value):
        return {path: str(sample_digest(value))}
    if value is None or isinstance(value, _PLAIN_TYPES):
        return {path: str(value)}
    kind, parts = _kind_and_parts(value)
    settings = {path: kind}
    for name, part in parts.items():
        if name not in _INCIDENTAL_NAMES:
            settings |= _flatten(f"{path}.{name}", part)
    return settings


def _kind_and_parts(value: object) -> tuple[str, Config]:
    """What kind of thing a container, function or object is, and its parts by name."""
    if isinstance(value, dict):
        return "dict", dict(value)
    if isinstance(value, list | tuple):
        return f"list of {len(value)}", {str(number): part for number, part in enumerate(value)}
    if isinstance(value, functools.partial):
        return "partial", {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, types.FunctionType):
        return value.__name__, _parts_of_function(value)
    return type(value).__name__, _parts_of_object(value)


def _parts_of_object(value: object) -> Config:
    """Its config. A user's class may leave settings out of that, so its attributes and its `call` count too."""
    parts = _config_of(value)
    if not _is_from_library(value):
        parts |= _public_plain_values(getattr(value, "__dict__", {}))
        parts["call"] = getattr(type(value), "call", None)
    return parts


def _parts_of_function(function: types.FunctionType) -> Config:
    """A user's function may have been edited, or may read a setting from its closure or its module."""
    if _is_from_library(function):
        return {}
    outer_variables = _globals_read_by(function) | _closure_of(function)
    defaults = {str(position): value for position, value in enumerate(function.__defaults__ or ())}
    return {
        **_public_plain_values(outer_variables),
        "code": _digest_of_code(function.__code__),
        "defaults": _public_plain_values(defaults),
    }


def _globals_read_by(function: types.FunctionType) -> dict[str, object]:
    instructions = dis.get_instructions(function.__code__)
    names = [instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL"]
    return {name: function.__globals__.get(name) for name in names}


def _closure_of(function: types.FunctionType) -> dict[str, object]:
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    return dict(zip(function.__code__.co_freevars, values, strict=True))


def _digest_of_code(code: types.CodeType) -> int:
    """Covers the bytecode and the names and numbers in it, and so not the comments or the docstring."""
    numbers = [value for value in code.co_consts if isinstance(value, int | float)]
    return zlib.crc32(code.co_code + repr([code.co_names, numbers]).encode())


def _is_from_library(value: object) -> bool:
    module = str(getattr(value, "__module__", ""))
    package = module.partition(".")[0]
    return package in _LIBRARIES


def _public_plain_values(values: Mapping[str, object]) -> Config:
    plain = {name: value for name, value in values.items() if isinstance(value, _PLAIN_TYPES)}
    return {name: value for name, value in plain.items() if not name.startswith("_")}


def _config_of(value: object) -> Config:
    try:
        return dict(value.get_config())  # type: ignore[attr-defined]
    except (AttributeError, NotImplementedError, TypeError, ValueError):  # A user's class need not be serializable.
        return {}
