"""Sends a model's training data through our loaders, and keeps `fit` from moving them before it starts."""

import math

import keras

from keras_seq._backend import pipelines
from keras_seq._core.arrays import as_array
from keras_seq._core.types import Config, Data, Dataset, Logs
from keras_seq.data import array_dataset

_PARTS = ("x", "y", "sample_weight")


def through_loader(given: Config) -> Config:
    """`fit`'s arguments, with a loader in place of arrays that it was to shuffle.

    On TensorFlow, Keras 3.16 shuffles arrays once, and gives every epoch that order. What is not plainly arrays of
    numbers is left to Keras.
    """
    parts = [given[name] for name in _PARTS if given[name] is not None]
    if given["shuffle"] in (False, "batch") or given["y"] is None or not all(hasattr(p, "__array__") for p in parts):
        return given
    arrays = [as_array(part) for part in parts]
    if any(array.dtype.kind not in "biuf" or array.shape[:1] != arrays[0].shape[:1] for array in arrays):
        return given
    rows, changes = len(arrays[0]), dict[str, object].fromkeys([*_PARTS, "batch_size"])
    if given["validation_split"] and given["validation_data"] is None:
        rows = math.floor(rows * (1 - given["validation_split"]))
        if not 0 < rows < len(arrays[0]):
            return given
        changes.update(validation_split=0.0, validation_data=tuple(array[rows:] for array in arrays))
    steps = given["steps_per_epoch"]
    batch_size = given["batch_size"] or (math.ceil(rows / steps) if steps else 32)
    changes["x"] = array_dataset(*(array[:rows] for array in arrays), batch_size=batch_size, shuffle=True)
    validation = changes.get("validation_data", given["validation_data"])
    if isinstance(validation, tuple | list):
        changes["validation_batch_size"] = given["validation_batch_size"] or given["batch_size"]
    return given | changes


def check_can_shuffle(dataset: Dataset) -> None:
    """Raises if `dataset` reads a loader of ours in order, behind stages that `fit` cannot apply to a shuffled one."""
    loaders = pipelines.loaders_in(dataset)
    kinds = pipelines.kinds(dataset)
    is_shuffled = any("Shuffle" in kind for kind in kinds) or any(each.description.shuffle for each in loaders)
    if loaders and not is_shuffled and not pipelines.loader_of(dataset):
        raise ValueError(
            f"`fit` cannot shuffle a loader behind the stages {kinds}. Build the loader with shuffle=True, or pass "
            "shuffle=False here."
        )


class Rewind(keras.callbacks.Callback):
    """On JAX, on PyTorch and under a strategy, `fit` first reads a batch to build the model, which uses up a pass."""

    def __init__(self, data: Data) -> None:
        super().__init__()
        self._starts = [(position, position.next_pass) for _, position in pipelines.loaders_in(data)]

    def on_train_begin(self, logs: Logs | None = None) -> None:
        for position, start in self._starts:
            position.seek(start)
