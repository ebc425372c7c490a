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
    parts = {"x": _as_nest("x", x)}
    if y is not None:
        parts["y"] = _as_nest("y", y)
    if sample_weight is not None:
        parts["sample_weight"] = _as_nest("sample_weight", sample_weight)
    _check_same_length(parts)
    return make_dataset(_ArraySource(parts), batch_size, shuffle, seed, drop_remainder, repeat)


def _as_nest(name: str, value: Nest) -> Nest:
    """Checks an argument, and returns it as NumPy arrays in dicts and tuples."""
    if isinstance(value, dict):
        return {key: _as_nest(f"{name}[{key!r}]", part) for key, part in value.items()}
    if _is_list_of_inputs(value):
        return tuple(_as_nest(f"{name}[{i}]", part) for i, part in enumerate(value))
    array = as_array(value)
    if array.ndim == 0:
        raise ValueError(f"`{name}` must be an array with examples on its first axis. Received: {name}={value!r}")
    has_plain_dtype = array.dtype.kind in "biufcSU"
    if not has_plain_dtype and not all(isinstance(item, str | bytes) for item in array.flat):
        raise ValueError(f"`{name}` must hold only numbers or only strings. Received: dtype {array.dtype}")
    return array


def _is_list_of_inputs(value: Nest) -> bool:
    """Whether a value lists several arrays or dicts, as opposed to the rows of one array."""
    if not isinstance(value, tuple | list) or not value:
        return False
    return isinstance(value[0], dict) or getattr(value[0], "ndim", 0) > 0


def _check_same_length(parts: dict[str, Nest]) -> None:
    lengths = {name: [len(array) for array in keras.tree.flatten(part)] for name, part in parts.items()}
    distinct = {length for part in lengths.values() for length in part}
    if len(distinct) == 1:
        return
    message = f"All arrays must hold the same number of examples. Received lengths: {str(lengths)[:200]}."
    if isinstance(parts["x"], tuple):
        message += " A list of arrays is several inputs: stack signals into one array, padded with NaN to one length."
    raise ValueError(message)


class _ArraySource(Source):
    """Reads rows of the nests `x`, `y` and `sample_weight`, of which only the first is required."""

    def __init__(self, parts: dict[str, Nest]) -> None:
        self._labels = parts.get("y")
        self._structure = parts["x"]
        if len(parts) > 1:
            self._structure = tuple(parts.values())
        self._arrays = keras.tree.flatten(self._structure)
        self.size = len(self._arrays[0])
        self.columns = []
        self._numpy_dtypes = []
        for array in self._arrays:
            if array.dtype.kind in "OSU":
                self.columns.append(("string", array.shape[1:]))
                self._numpy_dtypes.append(np.dtype(object))
            else:
                native = array.dtype.newbyteorder("=")
                self.columns.append((native, array.shape[1:]))
                self._numpy_dtypes.append(native)

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        for rows in index_blocks(self.size, rng, start, step):
            yield [
                array[rows].astype(dtype, copy=False)
                for array, dtype in zip(self._arrays, self._numpy_dtypes, strict=True)
            ]

    def decode(self, *columns: Tensor) -> Nest:
        return keras.tree.pack_sequence_as(self._structure, columns)

    def digest(self) -> int:
        return digests.of_arrays(self._arrays)

    def check_labels(self, num_classes: int) -> None:
        if is_flat(self._labels):
            check_class_labels(self._labels, num_classes)
