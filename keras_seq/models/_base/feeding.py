"""Sends a model's training data through our loaders, and keeps `fit` from moving them before it starts."""

import math

import keras
import numpy as np

from keras_seq._backend import pipelines
from keras_seq._core.arrays import as_array
from keras_seq._core.types import Config, Data, Dataset, Logs
from keras_seq.data import array_dataset
from keras_seq.models._base.adapting import num_training_rows, uses_validation_split

#: What `fit` uses if it is given no `batch_size`.
KERAS_BATCH_SIZE = 32


def through_loader(given: Config) -> Config:
    """The arguments of `fit`, with a shuffling loader in place of arrays that are to be shuffled.

    On TensorFlow, Keras 3.16 shuffles arrays once, and gives every epoch that order. Data other than plain arrays of
    numbers is left to Keras.
    """
    arrays = _arrays_to_shuffle(given)
    if arrays is None:
        return given

    arguments = given | {"y": None, "sample_weight": None, "batch_size": None}
    num_rows = num_training_rows(given, len(arrays[0]))
    if uses_validation_split(given):
        if not 0 < num_rows < len(arrays[0]):
            return given  # Keras refuses such a split in its own words.
        arguments["validation_split"] = 0.0
        arguments["validation_data"] = tuple(array[num_rows:] for array in arrays)

    training_arrays = [array[:num_rows] for array in arrays]
    arguments["x"] = array_dataset(*training_arrays, batch_size=_batch_size(given, num_rows), shuffle=True)
    if isinstance(arguments["validation_data"], tuple | list):
        # Keras would fall back on `batch_size`, which has moved into the loader.
        arguments["validation_batch_size"] = given["validation_batch_size"] or given["batch_size"]
    return arguments


def _arrays_to_shuffle(fit_arguments: Config) -> list[np.ndarray] | None:
    """`x`, `y` and any sample weights, if they are numeric arrays of one length whose rows `fit` is to shuffle."""
    shuffles_rows = fit_arguments["shuffle"] not in (False, "batch")
    if not shuffles_rows or fit_arguments["y"] is None:
        return None
    parts = [fit_arguments[name] for name in ("x", "y", "sample_weight") if fit_arguments[name] is not None]
    if not all(hasattr(part, "__array__") for part in parts):
        return None

    arrays = [as_array(part) for part in parts]
    are_numeric = all(array.dtype.kind in "biuf" for array in arrays)
    have_one_length = all(array.shape[:1] == arrays[0].shape[:1] for array in arrays)
    if are_numeric and have_one_length:
        return arrays
    return None


def _batch_size(fit_arguments: Config, num_rows: int) -> int:
    """The batch size that Keras would use for arrays."""
    if fit_arguments["batch_size"]:
        return fit_arguments["batch_size"]
    if fit_arguments["steps_per_epoch"]:
        return math.ceil(num_rows / fit_arguments["steps_per_epoch"])
    return KERAS_BATCH_SIZE


def check_can_shuffle(dataset: Dataset) -> None:
    """Raises if `dataset` reads a loader of ours in order, behind stages that `fit` cannot apply to a shuffled one."""
    loaders = pipelines.loaders_in(dataset)
    stages = pipelines.kinds(dataset)
    has_shuffle_stage = any("Shuffle" in stage for stage in stages)
    has_shuffled_loader = any(loader.description.shuffle for loader in loaders)
    if not loaders or has_shuffle_stage or has_shuffled_loader:
        return
    if not pipelines.loader_of(dataset):
        raise ValueError(
            f"`fit` cannot shuffle a loader behind the stages {stages}. Build the loader with shuffle=True, or pass "
            "shuffle=False here."
        )


class Rewind(keras.callbacks.Callback):
    """When training begins, puts the loaders in `data` back to where they were before `fit` was called.

    On JAX, on PyTorch and under a strategy, `fit` first reads a batch to build the model, which uses up a pass.
    """

    def __init__(self, data: Data) -> None:
        super().__init__()
        self._starts = [(position, position.next_pass) for _, position in pipelines.loaders_in(data)]

    def on_train_begin(self, logs: Logs | None = None) -> None:
        for position, first_pass in self._starts:
            position.seek(first_pass)
