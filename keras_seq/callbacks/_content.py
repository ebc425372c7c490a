"""Digests of the data that `fit` is given, and of single batches."""

import functools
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


def content_of(data: Data) -> list[int]:
    """Digests of every value in the arrays and files behind `data`. Empty if it shows itself only batch by batch."""
    if pipelines.is_batched(data):
        of_loaders = [description.digest() for description, _ in pipelines.loaders_in(data)]
        return of_loaders + [_digest_of_all(tensors) for tensors in pipelines.tensors_in(data)]
    torch_tensors = getattr(getattr(data, "dataset", None), "tensors", None)
    if torch_tensors is not None:  # A `DataLoader` over a `TensorDataset`.
        return [_digest_of_all(torch_tensors)]
    if is_nest_of_arrays(data):
        return [_digest_of_all(data)]
    return []


def is_nest_of_arrays(data: Data) -> bool:
    leaves = [leaf for leaf in keras.tree.flatten(data) if leaf is not None]
    return bool(leaves) and all(hasattr(leaf, "shape") for leaf in leaves)


def sample_digest(nest: Nest) -> int:
    """A digest that is cheap enough for a training step: of a very large array, it reads evenly spaced rows."""
    digest = 0
    for leaf in _leaves(nest):
        if sparse.issparse(leaf):
            leaf = leaf.tocoo().data
        elif (size := math.prod(np.shape(leaf))) >= _SAMPLE_VALUES:
            leaf = leaf[:: 1 + size // _SAMPLE_VALUES]
        array = np.atleast_1d(as_array(leaf))
        digest = digests.extended(digest, np.frombuffer(str(array.shape).encode(), "uint8"))
        digest = digests.extended(digest, array[:: 1 + array.nbytes // _SAMPLE_BYTES])
    return digest


def _digest_of_all(nest: Nest) -> int:
    arrays = []
    for leaf in _leaves(nest):
        if sparse.issparse(leaf):
            arrays.extend(sparse.find(leaf))
        else:
            arrays.append(leaf)
    return digests.of_arrays(arrays)


def _leaves(nest: Nest) -> list[ArrayLike]:
    if isinstance(nest, list):
        nest = list(nest)  # JAX's short executions are a subclass.
    flatten = keras.tree.flatten
    if is_backend():
        flatten = functools.partial(tf.nest.flatten, expand_composites=True)
    leaves = flatten(nest)
    return [leaf for leaf in leaves if leaf is not None and "variant" not in str(getattr(leaf, "dtype", ""))]
