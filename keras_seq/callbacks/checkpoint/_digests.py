"""Digests of the data that `fit` is given, and of single batches."""

import math

import keras
import numpy as np
from scipy import sparse

from keras_seq._backend import pipelines
from keras_seq._backend.tensorflow import is_backend, tf
from keras_seq._core import digests
from keras_seq._core.arrays import as_array
from keras_seq._core.types import ArrayLike, Data, Nest

# Checkpoints hold digests of samples that were taken with these limits, so they must not change.
_SAMPLE_VALUES = 1 << 24
_SAMPLE_BYTES = 1 << 26


def content_digests(data: Data) -> list[int]:
    """Digests of every value in the arrays and files behind `data`. Empty if it shows itself only batch by batch."""
    if pipelines.is_batched(data):
        of_loaders = [loader.description.digest() for loader in pipelines.loaders_in(data)]
        of_tensors = [_full_digest(tensors) for tensors in pipelines.tensors_in(data)]
        return of_loaders + of_tensors
    torch_dataset = getattr(data, "dataset", None)
    torch_tensors = getattr(torch_dataset, "tensors", None)
    if torch_tensors is not None:  # A `DataLoader` over a `TensorDataset`.
        return [_full_digest(torch_tensors)]
    leaves = [leaf for leaf in keras.tree.flatten(data) if leaf is not None]
    if leaves and all(hasattr(leaf, "shape") for leaf in leaves):
        return [_full_digest(data)]
    return []


def sample_digest(nest: Nest) -> int:
    """A digest that is cheap enough for a training step: of a very large array, it reads evenly spaced rows."""
    digest = 0
    for leaf in _arrays_in(nest):
        array = np.atleast_1d(as_array(_sample_of(leaf)))
        shape_as_bytes = np.frombuffer(str(array.shape).encode(), "uint8")
        stride = 1 + array.nbytes // _SAMPLE_BYTES
        digest = digests.extended(digest, shape_as_bytes)
        digest = digests.extended(digest, array[::stride])
    return digest


def _sample_of(array: ArrayLike) -> ArrayLike:
    """The part of an array that is worth converting to NumPy."""
    if sparse.issparse(array):
        return array.tocoo().data
    size = math.prod(np.shape(array))
    if size < _SAMPLE_VALUES:
        return array
    stride = 1 + size // _SAMPLE_VALUES
    return array[::stride]


def _full_digest(nest: Nest) -> int:
    arrays = []
    for leaf in _arrays_in(nest):
        if sparse.issparse(leaf):
            arrays.extend(sparse.find(leaf))
        else:
            arrays.append(leaf)
    return digests.of_arrays(arrays)


def _arrays_in(nest: Nest) -> list[ArrayLike]:
    """The leaves that have values to read. On TensorFlow, sparse and ragged tensors are taken apart."""
    if isinstance(nest, list):
        nest = list(nest)  # JAX's short executions are a subclass, which would count as a leaf.
    leaves = tf.nest.flatten(nest, expand_composites=True) if is_backend() else keras.tree.flatten(nest)
    return [leaf for leaf in leaves if leaf is not None and not _is_opaque(leaf)]


def _is_opaque(leaf: ArrayLike) -> bool:
    """Whether it is a `tf.variant` tensor, whose content NumPy cannot show."""
    return "variant" in str(getattr(leaf, "dtype", ""))
