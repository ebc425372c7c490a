"""The task of a `fit`: its data, its loss and its optimizers' settings. A later run compares its own with that."""

from typing import NamedTuple

import keras

from keras_seq._backend.fit_loop import FitLoop
from keras_seq._backend.pipelines import loaders_in
from keras_seq._core.types import Config
from keras_seq.callbacks.auc import AUC
from keras_seq.callbacks.checkpoint._data_kinds import is_arrays
from keras_seq.callbacks.checkpoint._digests import content_digests, sample_digest
from keras_seq.callbacks.checkpoint._settings import loss_settings, optimizer_settings
from keras_seq.callbacks.validate import Validate

_KERAS_DEFAULT_BATCH_SIZE = 32


class TaskChange(NamedTuple):
    """A difference between two runs' tasks."""

    text: str
    #: Whether the training batches are others, so that the saved position in the data means nothing.
    alters_batches: bool = False
    #: Whether the scores of earlier epochs cannot be compared with those to come.
    alters_scores: bool = False


OTHER_VALIDATION = TaskChange("the validation data has changed", alters_scores=True)
_OTHER_VALUES = TaskChange("the data's values have changed", alters_batches=True, alters_scores=True)
_OTHER_BATCHING = TaskChange("the data's size, batch size or shuffling has changed", alters_batches=True)
#: What it means if two tasks differ under a key.
_CHANGE_BY_KEY = {
    "content": _OTHER_VALUES,
    "sample": _OTHER_VALUES,
    "steps": _OTHER_BATCHING,
    "loaders": _OTHER_BATCHING,
    "arrays": _OTHER_BATCHING,
    "seeds": TaskChange("the data's `seed` has changed", alters_batches=True),
    "class_weight": TaskChange("`class_weight` has changed", alters_batches=True, alters_scores=True),
    "validation": OTHER_VALIDATION,
    "scored": TaskChange("the data that a callback scores has changed", alters_scores=True),
    "loss": TaskChange("the loss has changed", alters_scores=True),
    "optimizers": TaskChange("the optimizer's settings have changed"),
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
    """The record of a task that `changes` compares. A checkpoint holds it as `given`."""
    loaders = [loader.description for loader in loaders_in(loop.data)]
    class_weight = loop.class_weight or {}
    scorers = [callback for callback in callbacks if isinstance(callback, AUC | Validate)]
    task: Config = {
        "steps": steps,
        "loaders": [[loader.size, loader.batch_size, loader.batches, loader.shuffle] for loader in loaders],
        "arrays": None,
        "seeds": [loader.seed for loader in loaders],
        "class_weight": sorted((str(label), float(weight)) for label, weight in class_weight.items()),
        "validation": content_digests(loop.validation_data),
        "scored": {f"{type(scorer).__name__} {scorer.prefix}": content_digests(scorer.data) for scorer in scorers},
        "loss": loss_settings(loop.model),
        "optimizers": optimizer_settings(loop.model),
    }
    if is_arrays(loop.data):
        arrays = (loop.data, loop.y, loop.sample_weight)
        task["arrays"] = [loop.batch_size or _KERAS_DEFAULT_BATCH_SIZE, str(loop.shuffle)]
        task["content"] = content_digests(arrays)
        task["sample"] = sample_digest(arrays)  # All that a checkpoint of version 2 can be compared by.
    else:
        task["content"] = content_digests(loop.data)
    return task


def changes(saved: Config, current: Config) -> list[TaskChange]:
    """How two tasks differ. What only one of them records comes from another release, and is passed over."""
    found = []
    for key, change in _CHANGE_BY_KEY.items():
        is_in_both = key in saved and key in current
        if is_in_both and _differ(saved[key], current[key]) and change not in found:
            found.append(change)
    return found


def _differ(saved: object, current: object) -> bool:
    if isinstance(saved, dict) and isinstance(current, dict):
        return any(saved[key] != current[key] for key in saved.keys() & current.keys())
    return saved != current
