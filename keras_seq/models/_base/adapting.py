"""Reads the training data before the first `fit` starts, so that a model can adapt to it."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import keras
import numpy as np

from keras_seq._backend import pipelines
from keras_seq._core.arrays import as_array
from keras_seq._core.types import Config, Data, Nest
from keras_seq.models._base.inputs import batches_of

#: The number of batches to read from data that may be endless.
SAMPLE_BATCHES = 100


class Batch(NamedTuple):
    """Inputs, targets and sample weights, as NumPy arrays."""

    x: np.ndarray
    y: np.ndarray | None
    weights: np.ndarray | None


class TrainingBatches:
    """The batches that `fit` is going to train on. They can be iterated over more than once.

    Args:
        given: The arguments of `fit`, by name. A generator can be read only once, so its first batches are kept, and
            `given["x"]` is replaced by a generator that yields them again.
    """

    def __init__(self, given: Config) -> None:
        self._fit_arguments = given
        self._generator_sample: list[Nest] | None = None
        if isinstance(given["x"], Iterator):
            generator = given["x"]
            self._generator_sample = list(itertools.islice(generator, SAMPLE_BATCHES))
            # Keras takes a generator, but not a `chain`.
            given["x"] = (batch for batch in itertools.chain(self._generator_sample, generator))

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._raw_batches():
            parts = keras.utils.unpack_x_y_sample_weight(batch)
            yield Batch._make(_as_single_array(part) for part in parts)

    def _raw_batches(self) -> Iterable[Nest]:
        """The batches as the data yields them. Plain arrays are one batch."""
        if self._generator_sample is not None:
            return self._generator_sample

        data = self._fit_arguments["x"]
        if pipelines.is_batched(data):
            return batches_of(data, self._batch_limit(data))
        if isinstance(data, keras.utils.PyDataset):
            num_batches = data.num_batches or SAMPLE_BATCHES
            return (data[index] for index in range(num_batches))
        if self._fit_arguments["y"] is not None:
            return [self._training_arrays()]
        is_torch_loader = hasattr(data, "batch_sampler")
        if is_torch_loader:
            return itertools.islice(data, self._batch_limit(data))
        raise ValueError(
            f"`fit` cannot look into a {type(data).__name__} beforehand. Call `adapt` first, or compile a "
            "click model with an optimizer of your own."
        )

    def _batch_limit(self, data: Data) -> int | None:
        """How many batches to read. None means all, for our loaders and for data that `fit` reads to its end."""
        steps_per_epoch = self._fit_arguments["steps_per_epoch"]
        if steps_per_epoch is None or pipelines.loader_of(data):
            return None
        try:
            return len(data)
        except TypeError:
            return max(steps_per_epoch, SAMPLE_BATCHES)

    def _training_arrays(self) -> tuple[np.ndarray, ...]:
        """`x`, `y` and any sample weights, without the rows that `validation_split` holds out."""
        arguments = self._fit_arguments
        parts = [_as_single_array(arguments[name]) for name in ("x", "y", "sample_weight")]
        arrays = [part for part in parts if part is not None]
        num_rows = num_training_rows(arguments, len(arrays[0]))
        return tuple(array[: max(num_rows, 1)] for array in arrays)


def uses_validation_split(fit_arguments: Config) -> bool:
    """Whether Keras is going to hold out rows. It ignores `validation_split` if there is `validation_data`."""
    return bool(fit_arguments["validation_split"]) and fit_arguments["validation_data"] is None


def num_training_rows(fit_arguments: Config, num_rows: int) -> int:
    """How many of `num_rows` are left to train on after `validation_split`, rounded as Keras does."""
    if not uses_validation_split(fit_arguments):
        return num_rows
    return math.floor(num_rows * (1 - fit_arguments["validation_split"]))


def is_untrained(head: keras.layers.Dense) -> bool:
    """Whether the bias of a model's last layer is still all 0.

    Only such a model may adapt, because one that was trained on raw values must go on seeing them.
    """
    return not keras.ops.convert_to_numpy(head.bias).any()


def _as_single_array(part: Nest) -> np.ndarray | None:
    """Converts inputs, targets or weights to an array. Keras also takes a model's only input or output in a dict."""
    if isinstance(part, dict):
        (part,) = part.values()
    if part is None:
        return None
    return as_array(part)
