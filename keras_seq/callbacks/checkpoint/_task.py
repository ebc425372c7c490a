"""What a `fit` was asked to do: its data, its loss and its optimizer's settings. A later run compares its own."""

import dis
import functools
import types
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np

from keras_seq._backend import internals
from keras_seq._backend.fit_loop import FitLoop
from keras_seq._backend.pipelines import loaders_in
from keras_seq._core.types import Config
from keras_seq.callbacks import _optimizers
from keras_seq.callbacks._content import content_of, sample_digest
from keras_seq.callbacks._data_kinds import is_arrays
from keras_seq.callbacks.auc import AUC
from keras_seq.callbacks.validate import Validate

_KERAS_BATCH_SIZE = 32
_LIBRARIES = ("keras", "keras_seq")
_PLAIN = (bool, int, float, str, np.generic, np.ndarray)
_INCIDENTAL = ("name", "dtype", "training")


class Change(NamedTuple):
    """A difference between two runs' tasks."""

    text: str
    #: Whether the training batches are others, so that the saved position in the data means nothing.
    alters_batches: bool
    #: Whether the scores of earlier epochs cannot be compared with those to come.
    alters_scores: bool


OTHER_BATCHES = (
    "the batches are not those of the saved run: either the data has changed, or it was not made anew after "
    "keras.utils.set_random_seed"
)
OTHER_VALIDATION = Change("the validation data has changed", alters_batches=False, alters_scores=True)
_OTHER_VALUES = Change("the data's values have changed", alters_batches=True, alters_scores=True)
_OTHER_BATCHING = Change(
    "the data's size, batch size or shuffling has changed", alters_batches=True, alters_scores=False
)
_CHANGES = {
    "content": _OTHER_VALUES,
    "sample": _OTHER_VALUES,
    "steps": _OTHER_BATCHING,
    "loaders": _OTHER_BATCHING,
    "arrays": _OTHER_BATCHING,
    "seeds": Change("the data's `seed` has changed", alters_batches=True, alters_scores=False),
    "class_weight": Change("`class_weight` has changed", alters_batches=True, alters_scores=True),
    "validation": OTHER_VALIDATION,
    "scored": Change("the data that a callback scores has changed", alters_batches=False, alters_scores=True),
    "loss": Change("the loss has changed", alters_batches=False, alters_scores=True),
    "optimizers": Change("the optimizer's settings have changed", alters_batches=False, alters_scores=False),
}


class FinishedRunError(ValueError):
    """A run has nothing left to train, and was trained for another task than this `fit` has."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"{reason} Raise `epochs` to train on from its weights, or pass resume=False to move it aside and start "
            "afresh. To load it as it is, call the Checkpoint's `restore`."
        )
        self.reason = reason


def describe(loop: FitLoop, steps: int | None, callbacks: list[keras.callbacks.Callback]) -> Config:
    """The record that `changes` compares."""
    loaders = [description for description, _ in loaders_in(loop.data)]
    class_weight = loop.settings["class_weight"] or {}
    scorers = [callback for callback in callbacks if isinstance(callback, AUC | Validate)]
    task = {
        "steps": steps,
        "loaders": [[each.size, each.batch_size, each.batches, each.shuffle] for each in loaders],
        "arrays": None,
        "seeds": [each.seed for each in loaders],
        "class_weight": sorted((str(label), float(weight)) for label, weight in class_weight.items()),
        "validation": content_of(loop.validation_data),
        "scored": {f"{type(each).__name__} {each.prefix}": content_of(each.data) for each in scorers},
        "loss": dict(_loss_settings(loop.model)),
        "optimizers": dict(_optimizer_settings(loop.model)),
    }
    if not is_arrays(loop.data):
        return {**task, "content": content_of(loop.data)}
    arrays = (loop.data, *loop.targets)
    batching = [loop.settings["batch_size"] or _KERAS_BATCH_SIZE, str(loop.settings["shuffle"])]
    return {**task, "arrays": batching, "content": content_of(arrays), "sample": sample_digest(arrays)}


def changes(then: Config, now: Config) -> list[Change]:
    """How `now` differs from `then`. What only one side records comes from another release, and is passed over."""
    found = [change for key, change in _CHANGES.items() if key in then and key in now and _differ(then[key], now[key])]
    return list(dict.fromkeys(found))


def _differ(then: object, now: object) -> bool:
    if isinstance(then, dict) and isinstance(now, dict):
        return any(then[key] != now[key] for key in then.keys() & now.keys())
    return then != now


def _loss_settings(model: keras.Model) -> Iterator[tuple[str, str]]:
    yield from _settings("loss", getattr(model, "loss", None))
    if not _is_from_library(type(model).compute_loss):
        yield from _settings("compute_loss", type(model).compute_loss)
    yield from _settings("loss_weights", internals.loss_weights_of(model))
    for number, layer in enumerate(internals.all_layers(model)):
        for name, value in vars(layer).items():
            if name.endswith("_regularizer"):
                yield from _settings(f"{number}.{name}", value)


def _optimizer_settings(model: keras.Model) -> Iterator[tuple[str, str]]:
    """A plain learning rate is left out, because callbacks change it."""
    for place, outer in _optimizers.held_by(model).items():
        for number, optimizer in enumerate(_optimizers.inner_optimizers(outer)):
            if not isinstance(optimizer, keras.Optimizer):
                continue
            config = _config_of(optimizer)
            if not _optimizers.follows_schedule(optimizer):
                config["learning_rate"] = None
            yield from _settings(f"{place} {number}", config)


def _settings(path: str, value: object) -> Iterator[tuple[str, str]]:
    """Flattens a loss, a regularizer or a config into pairs of a path and a text."""
    if isinstance(value, np.ndarray | np.generic) or keras.ops.is_tensor(value):
        yield path, str(sample_digest(value))
        return
    if value is None or isinstance(value, _PLAIN):
        yield path, str(value)
        return
    kind, parts = _taken_apart(value)
    yield path, kind
    for name, part in parts.items():
        if name not in _INCIDENTAL:
            yield from _settings(f"{path}.{name}", part)


def _taken_apart(value: object) -> tuple[str, Config]:
    """What kind of thing it is, and its parts by name."""
    if isinstance(value, dict):
        return "dict", dict(value)
    if isinstance(value, list | tuple):
        return f"list of {len(value)}", {str(number): part for number, part in enumerate(value)}
    if isinstance(value, functools.partial):
        return "partial", {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, types.FunctionType):
        return value.__name__, _parts_of_function(value)
    parts = _config_of(value)
    if not _is_from_library(value):
        parts |= _plain(getattr(value, "__dict__", {}))
        parts["call"] = getattr(type(value), "call", None)
    return type(value).__name__, parts


def _parts_of_function(function: types.FunctionType) -> Config:
    """A user's function may have been edited, or may read a setting from its closure or its module."""
    if _is_from_library(function):
        return {}
    code = function.__code__
    enclosed = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
    read = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    of_module = {name: function.__globals__.get(name) for name in read}
    constants = [value for value in code.co_consts if isinstance(value, int | float)]
    return {
        **_plain(of_module | enclosed),
        "code": zlib.crc32(code.co_code + repr([code.co_names, constants]).encode()),
        "defaults": _plain(dict(enumerate(function.__defaults__ or ()))),
    }


def _is_from_library(value: object) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] in _LIBRARIES


def _plain(values: dict[str, object] | dict[int, object]) -> Config:
    return {str(name): value for name, value in values.items() if isinstance(value, _PLAIN) and str(name)[0] != "_"}


def _config_of(value: object) -> Config:
    try:
        return dict(value.get_config())  # type: ignore[attr-defined]
    except (AttributeError, NotImplementedError, TypeError, ValueError):  # A user's class need not be serializable.
        return {}
