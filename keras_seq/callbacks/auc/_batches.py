"""Reads held-out data of any kind, batch by batch."""

from collections.abc import Iterator

import keras
import numpy as np
from scipy import sparse

from keras_seq._core.types import ArrayLike, Data, Nest


def as_numpy(value: ArrayLike) -> np.ndarray:
    return keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else np.asarray(value)


def batches_of(data: Data, batch_size: int) -> Iterator[Nest]:
    if isinstance(data, tuple | list):
        yield from _sliced(data, batch_size)
    elif isinstance(data, keras.utils.PyDataset):
        yield from (data[i] for i in range(data.num_batches))
    elif hasattr(data, "as_numpy_iterator"):
        yield from data.as_numpy_iterator()
    else:
        yield from (keras.tree.map_structure(_plain, tuple(batch)) for batch in data)


def _sliced(data: Nest, batch_size: int) -> Iterator[Nest]:
    parts = [
        part if isinstance(part, dict) or _holds_arrays(part) else _plain(part) for part in data if part is not None
    ]
    arrays = keras.tree.map_structure(_plain, tuple(parts))
    leaves = keras.tree.flatten(arrays)
    lengths = [leaf.shape[0] for leaf in leaves]
    if len(set(lengths)) > 1:
        raise ValueError(f"The arrays in AUC's `data` must be equally long. Received lengths: {lengths}")
    # Sparse inputs go through `predict`, which is slow to start and does the batching itself.
    step = 64 * batch_size if any(map(sparse.issparse, leaves)) else batch_size
    for start in range(0, lengths[0], step):
        yield keras.tree.pack_sequence_as(arrays, [leaf[start : start + step] for leaf in leaves])


def _plain(value: ArrayLike) -> ArrayLike:
    if type(value).__name__ == "SparseTensor":
        value = sparse.coo_matrix((value.values.numpy(), value.indices.numpy().T), tuple(value.shape))
    return sparse.csr_matrix(value) if sparse.issparse(value) else as_numpy(value)


def _holds_arrays(value: object) -> bool:
    return isinstance(value, tuple | list) and bool(value) and len(getattr(value[0], "shape", ())) > 0
