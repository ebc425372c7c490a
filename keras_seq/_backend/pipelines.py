"""Finds our loaders in a `tf.data` pipeline, along which TensorFlow has no public way to look back."""

import contextlib
from collections.abc import Callable, Iterator

from keras_seq._backend import tracing
from keras_seq._backend.tensorflow import is_dataset
from keras_seq._core.loader import Loader
from keras_seq._core.types import Data, Dataset, Tensor

_ATTRIBUTE = "_keras_seq_loader"
# Element `n` of each comes from element `n` of its input, taken as repeating. With each, how to apply it again.
_ONE_TO_ONE: dict[str, Callable[[Dataset, Dataset], Dataset]] = {
    "MapDataset": lambda data, stage: data.map(stage._map_func._func),
    "ParallelMapDataset": lambda data, stage: data.map(stage._map_func._func, stage._num_parallel_calls),
    "PrefetchDataset": lambda data, stage: data.prefetch(stage._buffer_size),
    "OptionsDataset": lambda data, stage: data.with_options(stage.options()),
    "RepeatDataset": lambda data, stage: data.repeat(stage._count),
}


def attach(loader: Loader, dataset: Dataset) -> None:
    setattr(dataset, _ATTRIBUTE, loader)


def is_batched(data: Data) -> bool:
    """Whether `data` is a `tf.data.Dataset`, or the `PyDataset` that a loader of ours is without TensorFlow."""
    return is_dataset(data) or hasattr(data, _ATTRIBUTE)


def is_endless(data: Data) -> bool:
    """Whether `data` is known to repeat without end."""
    if is_dataset(data):
        return bool(data.cardinality() == -1)
    return is_batched(data) and data.num_batches is None


def stages(data: Data) -> list[Dataset]:
    """A dataset and all that it is made from, back to our loaders, last stage first. Empty for other data."""
    if not is_batched(data):
        return []
    sources = [] if hasattr(data, _ATTRIBUTE) else data._inputs()
    return [data, *(stage for source in sources for stage in stages(source))]


def kinds(data: Data) -> list[str]:
    """The class names of the stages that come after our loaders."""
    return [type(stage).__name__.lstrip("_") for stage in stages(data) if not hasattr(stage, _ATTRIBUTE)]


def op_types(data: Data) -> list[set[str]]:
    """For each stage that `kinds` names, the ops in its functions."""
    later = [stage for stage in stages(data) if not hasattr(stage, _ATTRIBUTE)]
    return [set().union(*(tracing.op_types(each.function.graph) for each in stage._functions())) for stage in later]


def may_reorder(data: Data) -> bool:
    """Whether a stage has been allowed to yield its elements in the order in which they happen to be ready."""
    unordered = any(getattr(stage, "_deterministic", None) == "false" for stage in stages(data))
    return unordered or (is_dataset(data) and data.options().deterministic is False)


def loaders_in(data: Data) -> list[Loader]:
    """Those of our loaders that `data` is, or is made from."""
    return [getattr(stage, _ATTRIBUTE) for stage in stages(data) if hasattr(stage, _ATTRIBUTE)]


def tensors_in(data: Data) -> list[list[Tensor]]:
    """The tensors of each `from_tensor_slices` and `from_tensors` that `data` is made from."""
    return [stage._tensors for stage in stages(data) if hasattr(stage, "_tensors")]


def loader_of(data: Data) -> Loader | None:
    """The loader whose batches `data` yields one for one, be it through a `map`."""
    found = loaders_in(data)
    return found[0] if found and all(kind in _ONE_TO_ONE for kind in kinds(data)) else None


def with_variant(data: Data, shuffle: bool, lookahead: int) -> Data:
    """The same stages on top of a variant of their `loader_of`, which is shuffled if either it or `shuffle` says so.

    Data that has no `loader_of` is returned as it is.
    """
    loader = loader_of(data)
    if loader is None:
        return data
    dataset = loader.description.variant(shuffle or loader.description.shuffle, lookahead)
    if dataset is None:
        return data
    later = stages(data)[:-1]
    for stage, kind in zip(reversed(later), reversed(kinds(data)), strict=True):
        dataset = _ONE_TO_ONE[kind](dataset, stage)
    return dataset


@contextlib.contextmanager
def looking_ahead(data: Data, frames: int) -> Iterator[None]:
    """A context in which the window loaders in `data` score a frame only if its window holds `frames` later ones."""
    with contextlib.ExitStack() as stack:
        for description, _ in loaders_in(data):
            stack.enter_context(description.looking_ahead(frames))
        yield


@contextlib.contextmanager
def unmoved(data: Data) -> Iterator[None]:
    """Lets a block read `data`, and puts the loaders in it back where they were."""
    starts = [(position, position.next_pass, position.next_batch) for _, position in loaders_in(data)]
    try:
        yield
    finally:
        for position, pass_number, batch in starts:
            position.seek(pass_number, batch)
