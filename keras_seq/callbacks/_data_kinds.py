"""How each kind of data can be read again, up to where an earlier run stopped."""

import dataclasses
from collections.abc import Iterator

import keras

from keras_seq._backend import pipelines, tracing
from keras_seq._backend.tensorflow import is_backend, is_dataset, tf
from keras_seq._core.types import Data, Dataset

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
    if pipelines.is_endless(data):  # A loader that repeats, without TensorFlow.
        return Reading(seeks=True, runs_python=False)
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
