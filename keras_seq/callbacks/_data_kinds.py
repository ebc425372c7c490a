"""What a run has to know of its data: how it can be read again, and whether it is the same as last time."""

import dataclasses
import math
from collections.abc import Iterator

import keras
import numpy as np
from scipy import sparse

from keras_seq._backend import pipelines, tracing
from keras_seq._backend.tensorflow import is_backend, is_dataset, tf
from keras_seq._core import digests
from keras_seq._core.types import ArrayLike, Data, Dataset, Nest

_MAX_VALUES = 1 << 24
# Stages that make iterators over their input as they go, each of which draws from the input's shuffle.
_REOPENING = ("RepeatDataset", "ConcatenateDataset", "DirectedInterleaveDataset")
_KEEPING_STATE = {"AssignVariableOp", "RngReadAndSkip"}


@dataclasses.dataclass(frozen=True)
class Reading:
    """How much of what `fit` did to some data must be done again, to bring it to the same state."""

    #: It can start at any batch.
    seeks: bool = False
    #: Each new iterator draws an order, so as many must be made.
    counts_iterators: bool = False
    #: Its state follows from all the batches that were read, or, with a cache, from those of the first pass.
    reads_all: bool = False
    reads_first_pass: bool = False
    #: It runs Python, which may draw from the global generators.
    runs_python: bool = True
    #: A thread reads it ahead of the training.
    reads_ahead: bool = False
    #: Why two runs over it need not be alike, and the remedy.
    doubt: str = ""


def is_arrays(data: Data) -> bool:
    return all(hasattr(leaf, "shape") for leaf in keras.tree.flatten(data))


def reading_of(data: Data) -> Reading:
    if is_dataset(data):
        return _reading_of_pipeline(data)
    if is_arrays(data):
        return Reading(runs_python=False)
    doubt = ""
    if isinstance(data, keras.utils.PyDataset) and (data.workers > 1 or data.use_multiprocessing):
        doubt = "a PyDataset's workers read ahead in no fixed way. Give it one worker"
    elif getattr(data, "persistent_workers", False):
        doubt = "a DataLoader's persistent workers keep random states of their own. Turn them off"
    return Reading(reads_all=isinstance(data, Iterator), reads_ahead=is_backend(), doubt=doubt)


def _reading_of_pipeline(data: Dataset) -> Reading:
    kinds, ops = pipelines.kinds(data), pipelines.op_types(data)
    inner = set().union(*ops)
    shuffles = [i for i, kind in enumerate(kinds) if "Shuffle" in kind or "Random" in kind]
    reopened = any(kind in _REOPENING for kind in kinds[: max(shuffles, default=0)])
    random = [
        kind for kind, own in zip(kinds, ops, strict=True) if tracing.draws_at_random(own) or own & _KEEPING_STATE
    ]
    stateful = bool(random) or any("Shuffle" in op or op == "GeneratorDataset" for op in inner)
    runs_python = any("PyFunc" in op or op == "GeneratorDataset" for op in inner)
    doubt = ""
    if any(kind.startswith("Parallel") for kind in random):
        doubt = "a parallel `map` draws random numbers in no fixed order. Use stateless ops, or layers in the model"
    elif pipelines.may_reorder(data):
        doubt = "the pipeline is not deterministic. Leave out deterministic=False"
    # A pass that starts late would leave a `repeat(2)` the wrong length.
    repeats_a_while = "RepeatDataset" in kinds and data.cardinality() != tf.data.INFINITE_CARDINALITY
    return Reading(
        seeks=pipelines.loader_of(data) is not None and not (stateful or runs_python or repeats_a_while),
        counts_iterators=bool(shuffles),
        reads_all=(stateful or reopened) and not doubt,
        reads_first_pass="CacheDataset" in kinds and bool(shuffles),
        runs_python=runs_python,
        reads_ahead=True,
        doubt=doubt,
    )


def digest_of(nest: Nest) -> int:
    """Of a batch, or of the arrays that were given to `fit`."""
    nest = list(nest) if isinstance(nest, list) else nest  # JAX's short executions are a subclass.
    leaves = tf.nest.flatten(nest, expand_composites=True) if is_backend() else keras.tree.flatten(nest)
    given = [leaf for leaf in leaves if leaf is not None and "variant" not in str(getattr(leaf, "dtype", ""))]
    return digests.of_arrays(map(_sample, given))


def _sample(leaf: ArrayLike) -> np.ndarray:
    if sparse.issparse(leaf):
        return leaf.tocoo().data
    if (step := math.prod(np.shape(leaf)) // _MAX_VALUES) > 0:  # It may be on a disk or a GPU.
        leaf = leaf[:: step + 1]
    return np.asarray(keras.ops.convert_to_numpy(leaf) if keras.ops.is_tensor(leaf) else leaf)


def content_of(data: Data) -> list[int]:
    """Digests of arrays, and of the examples in our loaders. Other data shows itself only batch by batch."""
    if data is not None and all(leaf is None or hasattr(leaf, "shape") for leaf in keras.tree.flatten(data)):
        return [digest_of(data)]
    return [description.digest() for description, _ in pipelines.loaders_in(data)]
