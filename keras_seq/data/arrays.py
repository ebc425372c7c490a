"""Batches from arrays and memory maps."""

from collections.abc import Iterator

import keras
import numpy as np

from keras_seq._core import digests
from keras_seq._core.arrays import as_array
from keras_seq._core.labels import check_class_labels, is_flat
from keras_seq._core.types import ArrayLike, Dataset, Nest, Tensor
from keras_seq.data._loading.dataset import make_dataset
from keras_seq.data._loading.source import Source, index_blocks


def array_dataset(
    x: ArrayLike,
    y: ArrayLike = None,
    sample_weight: ArrayLike = None,
    *,
    batch_size: int = 32,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
    repeat: bool = False,
) -> Dataset:
    """Batches arrays without copying them, in an order that `Checkpoint` can resume.

    Args:
        x: An array, a memory map, or a dict, tuple or list of them, with examples on the first axis. A list of NumPy
            arrays is a list of model inputs, as in `fit`. A list of numbers, or of lists, is one array.
        y: Targets, in the same forms.
        sample_weight: Weights, in the same forms.
        batch_size: Examples in a batch.
        shuffle: Whether each pass has a new order, which depends only on `seed` and the number of the pass.
        seed: If None, one is drawn; `keras.utils.set_random_seed` governs the draw.
        drop_remainder: Whether to leave out a short last batch.
        repeat: Whether to chain passes without end, for use with `steps_per_epoch`.

    Returns:
        A dataset of `x`, `(x, y)` or `(x, y, sample_weight)`, in the dtypes given.

    Example:

    >>> len(array_dataset(np.zeros((10, 3)), np.zeros(10), batch_size=4, shuffle=True, seed=0))
    3
    """
    if y is None and sample_weight is not None:
        raise ValueError("`sample_weight` needs `y`. Received: y=None")
    parts = {"x": x, "y": y, "sample_weight": sample_weight}
    source = _Arrays({name: _as_nest(name, part) for name, part in parts.items() if name == "x" or part is not None})
    return make_dataset(source, batch_size, shuffle, seed, drop_remainder, repeat)


def _as_nest(name: str, value: Nest) -> Nest:
    if isinstance(value, dict):
        return {key: _as_nest(f"{name}[{key!r}]", part) for key, part in value.items()}
    if isinstance(value, tuple | list) and value and (isinstance(value[0], dict) or getattr(value[0], "ndim", 0) > 0):
        return tuple(_as_nest(f"{name}[{i}]", part) for i, part in enumerate(value))
    array = as_array(value)
    if array.ndim == 0:
        raise ValueError(f"`{name}` must be an array with examples on its first axis. Received: {name}={value!r}")
    if array.dtype.kind not in "biufcSU" and not all(isinstance(item, str | bytes) for item in array.flat):
        raise ValueError(f"`{name}` must hold only numbers or only strings. Received: dtype {array.dtype}")
    return array


class _Arrays(Source):
    def __init__(self, parts: dict[str, Nest]) -> None:
        lengths = {name: [len(array) for array in keras.tree.flatten(part)] for name, part in parts.items()}
        if len({length for part in lengths.values() for length in part}) != 1:
            hint = " A list of arrays is several inputs: stack signals into one array, padded with NaN to one length."
            raise ValueError(
                f"All arrays must hold the same number of examples. Received lengths: {str(lengths)[:200]}."
                + (hint if isinstance(parts["x"], tuple) else "")
            )
        self.labels = parts.get("y")
        self.structure = tuple(parts.values()) if len(parts) > 1 else parts["x"]
        self.arrays = keras.tree.flatten(self.structure)
        self.size = len(self.arrays[0])
        self.columns = [
            ("string" if array.dtype.kind in "OSU" else array.dtype.newbyteorder("="), array.shape[1:])
            for array in self.arrays
        ]

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        for rows in index_blocks(self.size, rng, start, step):
            yield [
                array[rows].astype(object if dtype == "string" else dtype, copy=False)
                for array, (dtype, _) in zip(self.arrays, self.columns, strict=True)
            ]

    def decode(self, *columns: Tensor) -> Nest:
        return keras.tree.pack_sequence_as(self.structure, columns)

    def digest(self) -> int:
        return digests.of_arrays(self.arrays)

    def check_labels(self, num_classes: int) -> None:
        if is_flat(self.labels):
            check_class_labels(self.labels, num_classes)
