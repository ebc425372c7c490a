"""Reads the data of a first `fit`, so that a model can adapt to it."""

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

# Of data that may have no end, this many batches stand for all.
_SAMPLE_BATCHES = 100


class Batch(NamedTuple):
    x: np.ndarray
    y: np.ndarray | None
    weights: np.ndarray | None


class TrainingBatches:
    """What `fit` is going to train on, to be read as often as need be. `given` are the arguments of `fit`.

    A generator can be read only once. Its first batches are kept, and `given` gets one that yields them again.
    """

    def __init__(self, given: Config) -> None:
        self._given = given
        self._kept: list[Nest] | None = None
        if isinstance(given["x"], Iterator):
            self._kept = list(itertools.islice(given["x"], _SAMPLE_BATCHES))
            given["x"] = (batch for batch in itertools.chain(self._kept, given["x"]))

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._read():
            parts = keras.utils.unpack_x_y_sample_weight(batch)
            yield Batch._make(_only_array(part) for part in parts)

    def _read(self) -> Iterable[Nest]:
        data = self._given["x"]
        if self._kept is not None:
            return self._kept
        if pipelines.is_batched(data):
            return batches_of(data, self._most_batches(data))
        if isinstance(data, keras.utils.PyDataset):
            return (data[index] for index in range(data.num_batches or _SAMPLE_BATCHES))
        if self._given["y"] is not None:
            return [self._training_rows()]
        if hasattr(data, "batch_sampler"):  # PyTorch's `DataLoader`.
            return itertools.islice(data, self._most_batches(data))
        raise ValueError(
            f"`fit` cannot look into a {type(data).__name__} beforehand. Call `adapt` first, or compile a "
            "click model with an optimizer of your own."
        )

    def _most_batches(self, data: Data) -> int | None:
        """None for all, where the data is known to end or `fit` would read it to its end anyway."""
        steps = self._given["steps_per_epoch"]
        if steps is None or pipelines.loader_of(data):
            return None
        try:
            return len(data)
        except TypeError:
            return max(steps, _SAMPLE_BATCHES)

    def _training_rows(self) -> tuple[np.ndarray, ...]:
        """Without those that `validation_split` holds out."""
        given = self._given
        arrays = [_only_array(given[name]) for name in ("x", "y", "sample_weight")]
        present = [array for array in arrays if array is not None]
        held_out = given["validation_split"] if given["validation_data"] is None else 0
        rows = math.floor(len(present[0]) * (1 - (held_out or 0)))
        return tuple(array[: max(rows, 1)] for array in present)


def _only_array(part: Nest) -> np.ndarray | None:
    """Our models have one input and one output, which Keras also takes in a dict."""
    if isinstance(part, dict):
        (part,) = part.values()
    return None if part is None else as_array(part)


def is_untrained(head: keras.layers.Dense) -> bool:
    """Whether a model's last bias is still all 0. One that was trained on raw values must go on seeing them."""
    return not keras.ops.convert_to_numpy(head.bias).any()
