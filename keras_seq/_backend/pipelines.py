"""Finds our loaders in a `tf.data` pipeline, along which TensorFlow has no public way to look back."""

import contextlib
from collections.abc import Callable, Iterator

from keras_seq._backend.tensorflow import is_dataset, tf
from keras_seq._core.loader import Loader
from keras_seq._core.types import Data, Dataset, Tensor

_LOADER_ATTRIBUTE = "_keras_seq_loader"
# Element `n` of each of these stages comes from element `n` of its input, taken as repeating. Each function applies
# such a `stage` to other `data`.
_ONE_TO_ONE_STAGES: dict[str, Callable[[Dataset, Dataset], Dataset]] = {
    "MapDataset": lambda data, stage: data.map(stage._map_func._func),
    "ParallelMapDataset": lambda data, stage: data.map(stage._map_func._func, stage._num_parallel_calls),
    "PrefetchDataset": lambda data, stage: data.prefetch(int(stage._buffer_size)),
    "OptionsDataset": lambda data, stage: data.with_options(stage.options()),
    "RepeatDataset": lambda data, stage: data.repeat(stage._count),
}


def attach(loader: Loader, dataset: Dataset) -> None:
    """Marks `dataset` as made by `loader`, so that the functions here can find that again."""
    setattr(dataset, _LOADER_ATTRIBUTE, loader)


def _is_loader(data: Data) -> bool:
    return hasattr(data, _LOADER_ATTRIBUTE)


def is_batched(data: Data) -> bool:
    """Whether `data` is a `tf.data.Dataset`, or the `PyDataset` that a loader of ours is without TensorFlow."""
    return is_dataset(data) or _is_loader(data)


def is_endless(data: Data) -> bool:
    """Whether `data` is known to repeat without end."""
    if is_dataset(data):
        return bool(data.cardinality() == tf.data.INFINITE_CARDINALITY)
    return _is_loader(data) and data.num_batches is None


def stages(data: Data) -> list[Dataset]:
    """A dataset and all that it is made from, back to our loaders, last stage first. Empty for other data."""
    if not is_batched(data):
        return []
    found = [data]
    if not _is_loader(data):
        for source in data._inputs():
            found += stages(source)
    return found


def user_stages(data: Data) -> list[Dataset]:
    """The `stages` that are not our loaders."""
    return [stage for stage in stages(data) if not _is_loader(stage)]


def kinds(data: Data) -> list[str]:
    """The class names of the `user_stages`, such as "MapDataset"."""
    return [type(stage).__name__.lstrip("_") for stage in user_stages(data)]


def has_repeat(data: Data) -> bool:
    """Whether one of the `user_stages` is a `repeat`."""
    return "RepeatDataset" in kinds(data)


def loaders_in(data: Data) -> list[Loader]:
    """Those of our loaders that `data` is, or is made from."""
    return [getattr(stage, _LOADER_ATTRIBUTE) for stage in stages(data) if _is_loader(stage)]


def tensors_in(data: Data) -> list[list[Tensor]]:
    """The tensors of each `from_tensor_slices` and `from_tensors` that `data` is made from."""
    return [stage._tensors for stage in stages(data) if hasattr(stage, "_tensors")]


def loader_of(data: Data) -> Loader | None:
    """The loader whose batches `data` yields one for one, be it through a `map`. None if there is no such loader."""
    loaders = loaders_in(data)
    keeps_batches = all(kind in _ONE_TO_ONE_STAGES for kind in kinds(data))
    if loaders and keeps_batches:
        return loaders[0]
    return None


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
    for stage, kind in zip(reversed(user_stages(data)), reversed(kinds(data)), strict=True):
        apply_again = _ONE_TO_ONE_STAGES[kind]
        dataset = apply_again(dataset, stage)
    return dataset


@contextlib.contextmanager
def looking_ahead(data: Data, frames: int) -> Iterator[None]:
    """A context in which the window loaders in `data` score a frame only if its window holds `frames` later ones."""
    with contextlib.ExitStack() as stack:
        for loader in loaders_in(data):
            stack.enter_context(loader.description.looking_ahead(frames))
        yield


@contextlib.contextmanager
def unmoved(data: Data) -> Iterator[None]:
    """Lets a block read `data`, and puts the loaders in it back where they were."""
    positions = [loader.position for loader in loaders_in(data)]
    starts = [(position.next_pass, position.next_batch) for position in positions]
    try:
        yield
    finally:
        for position, (pass_number, batch) in zip(positions, starts, strict=True):
            position.seek(pass_number, batch)
