"""What it takes to bring each kind of data back to where an earlier run stopped."""

import dataclasses
from collections.abc import Iterator

import keras

from keras_seq._backend import pipelines
from keras_seq._backend.pipeline_traits import PipelineTraits, traits_of
from keras_seq._backend.tensorflow import is_backend, is_dataset
from keras_seq._core.types import Data, Dataset


@dataclasses.dataclass(frozen=True)
class DataKind:
    """What the state of some data depends on, and so how much of what `fit` did to it must be done again."""

    #: It can start at any batch, so nothing need be read again.
    can_seek: bool = False
    #: Each new iterator draws an order, so as many must be made again.
    shuffles_per_iterator: bool = False
    #: Its state follows from all the batches that were read.
    needs_all_reads: bool = False
    #: It has a cache, which holds the order of the first pass.
    needs_first_pass: bool = False
    #: It runs Python, which may draw from the global generators.
    runs_python: bool = True
    #: A thread reads it ahead of the training.
    reads_ahead: bool = False
    #: Why two runs over it need not be alike, and the remedy. Empty if they are alike.
    why_unrepeatable: str = ""


def is_arrays(data: Data) -> bool:
    """Whether `data` is an array or a nest of them, which `fit` itself cuts into batches."""
    return all(hasattr(leaf, "shape") for leaf in keras.tree.flatten(data))


def kind_of(data: Data) -> DataKind:
    """Inspects anything that `fit` takes, without reading it."""
    if is_dataset(data):
        return _kind_of_pipeline(data)
    if pipelines.is_endless(data):  # A loader that repeats, without TensorFlow.
        return DataKind(can_seek=True, runs_python=False)
    if is_arrays(data):
        return DataKind(runs_python=False)
    return DataKind(
        needs_all_reads=isinstance(data, Iterator),
        reads_ahead=is_backend(),
        why_unrepeatable=_why_workers_are_unrepeatable(data),
    )


def _why_workers_are_unrepeatable(data: Data) -> str:
    if isinstance(data, keras.utils.PyDataset) and (data.workers > 1 or data.use_multiprocessing):
        return "a PyDataset's workers read ahead in no fixed way. Give it one worker"
    if getattr(data, "persistent_workers", False):
        return "a DataLoader's persistent workers keep random states of their own. Turn them off"
    return ""


def _kind_of_pipeline(data: Dataset) -> DataKind:
    traits = traits_of(data)
    why_unrepeatable = _why_pipeline_is_unrepeatable(traits)
    has_hidden_state = traits.has_stateful_function or traits.reopens_shuffle
    return DataKind(
        can_seek=_can_seek(data, traits),
        shuffles_per_iterator=traits.shuffles,
        needs_all_reads=has_hidden_state and not why_unrepeatable,
        needs_first_pass=traits.caches and traits.shuffles,
        runs_python=traits.runs_python,
        reads_ahead=True,
        why_unrepeatable=why_unrepeatable,
    )


def _can_seek(data: Dataset, traits: PipelineTraits) -> bool:
    """Whether moving one of our loaders is all that it takes to move the pipeline."""
    if pipelines.loader_of(data) is None or traits.has_stateful_function or traits.runs_python:
        return False
    # A pass that starts late would leave a `repeat(2)` the wrong length.
    repeats_a_few_times = pipelines.has_repeat(data) and not pipelines.is_endless(data)
    return not repeats_a_few_times


def _why_pipeline_is_unrepeatable(traits: PipelineTraits) -> str:
    if traits.has_parallel_stateful_function:
        return "a parallel `map` draws random numbers in no fixed order. Use stateless ops, or layers in the model"
    if traits.may_reorder:
        return "the pipeline is not deterministic. Leave out deterministic=False"
    return ""
