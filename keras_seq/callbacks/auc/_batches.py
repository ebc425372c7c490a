"""Reads held-out data of any kind, batch by batch."""

from collections.abc import Iterator

import keras
import numpy as np
from scipy import sparse

from keras_seq._core.types import ArrayLike, Data, Nest

# Sparse inputs go through `predict`, which is slow to start and does the batching itself. So they come in long slices.
_BATCHES_PER_SPARSE_SLICE = 64


def as_numpy(value: ArrayLike) -> np.ndarray:
    """A tensor of the backend, or anything else that is like an array, as a NumPy array."""
    if keras.ops.is_tensor(value):
        return keras.ops.convert_to_numpy(value)
    return np.asarray(value)


def batches_of(data: Data, batch_size: int) -> Iterator[Nest]:
    """Yields `(x, y[, weights])`. `batch_size` is for arrays, since other data comes in batches."""
    if isinstance(data, tuple | list):
        yield from _slices_of(data, batch_size)
    elif isinstance(data, keras.utils.PyDataset):
        for index in range(data.num_batches):
            yield data[index]
    elif hasattr(data, "as_numpy_iterator"):
        yield from data.as_numpy_iterator()
    else:
        for batch in data:
            yield keras.tree.map_structure(_as_sliceable, tuple(batch))


def _slices_of(data: Nest, batch_size: int) -> Iterator[Nest]:
    """Cuts `(x, y[, weights])` into batches."""
    nest = tuple(_as_sliceable_nest(part) for part in data if part is not None)
    arrays = keras.tree.flatten(nest)
    lengths = [array.shape[0] for array in arrays]
    if len(set(lengths)) > 1:
        raise ValueError(f"The arrays in AUC's `data` must be equally long. Received lengths: {lengths}")
    slice_size = batch_size
    if any(sparse.issparse(array) for array in arrays):
        slice_size *= _BATCHES_PER_SPARSE_SLICE
    for start in range(0, lengths[0], slice_size):
        slices = [array[start : start + slice_size] for array in arrays]
        yield keras.tree.pack_sequence_as(nest, slices)


def _as_sliceable_nest(part: Nest) -> Nest:
    """Converts each array of a dict or a list of arrays. A list of numbers becomes one array."""
    if isinstance(part, dict) or _is_list_of_arrays(part):
        return keras.tree.map_structure(_as_sliceable, part)
    return _as_sliceable(part)


def _is_list_of_arrays(value: object) -> bool:
    if not isinstance(value, tuple | list) or not value:
        return False
    first_shape = getattr(value[0], "shape", ())
    return len(first_shape) > 0


def _as_sliceable(value: ArrayLike) -> np.ndarray | sparse.csr_matrix:
    if type(value).__name__ == "SparseTensor":  # By name, so as not to import TensorFlow.
        rows_and_columns = value.indices.numpy().T
        value = sparse.coo_matrix((value.values.numpy(), rows_and_columns), tuple(value.shape))
    if sparse.issparse(value):
        return sparse.csr_matrix(value)
    return as_numpy(value)
