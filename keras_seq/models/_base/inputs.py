"""Looks at the data that a model is given, without using it up."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_seq._backend import pipelines
from keras_seq._backend.tensorflow import is_dataset
from keras_seq._core.labels import check_class_labels, is_flat
from keras_seq._core.types import ArrayLike, Data, Dataset, Nest, Shape

# What `tf.data.Dataset.take` understands as no limit.
_TAKE_ALL = -1


def batches_of(dataset: Dataset, most: int | None = None) -> Iterator[Nest]:
    """Yields one pass of a dataset, or at `most` so many batches, as NumPy arrays.

    Our loaders yield their first pass, and are afterwards back where they were.
    """
    loader = pipelines.loader_of(dataset)
    if loader:
        most = most or loader.description.batches
    elif pipelines.is_endless(dataset) and not most:
        raise ValueError("Cannot adapt to a dataset that repeats without end. Pass `dataset.take(n)`.")
    with pipelines.unmoved(dataset):
        for _, position in pipelines.loaders_in(dataset):
            position.seek(0)
        if is_dataset(dataset):
            yield from dataset.take(most or _TAKE_ALL).as_numpy_iterator()
        else:
            yield from itertools.islice(dataset, most)


def labelled_shape(x: Data, y: ArrayLike) -> Shape | None:
    """The shape of the inputs, or None if their last axis is not known. Raises if there are no targets.

    The shape is taken here because inside the step, a wrong size shows as None once another has been traced.
    """
    element_spec = x.element_spec if is_dataset(x) else None
    is_dataset_of_inputs = hasattr(element_spec, "shape")
    is_array_of_inputs = isinstance(x, np.ndarray) and y is None
    if is_dataset_of_inputs or is_array_of_inputs:
        raise ValueError("The data has inputs but no targets. Pass both, to this call or to the loader.")

    inputs = element_spec[0] if isinstance(element_spec, tuple) else x
    shape = getattr(inputs, "shape", None)
    if not shape or shape[-1] is None:
        return None
    return tuple(shape)


def check_labels(y: np.ndarray | Dataset, num_classes: int, name: str, advice: str = "") -> None:
    """Raises unless an array, or one of our loaders, has a class number for each example."""
    if is_flat(y):
        check_class_labels(y, num_classes, name)
        return
    if not pipelines.is_batched(y):
        raise ValueError(f"{name} must hold one class number for each example. Received: shape {y.shape}.{advice}")

    loader = pipelines.loader_of(y)
    if not loader:
        return
    try:
        loader.description.check_labels(num_classes)
    except ValueError:
        has_later_stages = bool(pipelines.kinds(y))
        if not has_later_stages:
            raise
        # A `map` may be there to mend the loader's labels, so those that come out at the end decide.
        check_labels(_all_labels(y), num_classes, "the dataset", advice)


def check_rates(y: np.ndarray | Dataset, name: str) -> None:
    """Raises unless an array, or one of our loaders, has a label from 0 to 1 for each example."""
    try:
        check_labels(y, 2, name, " That is one label, 0 or 1.")
    except ValueError as error:
        labels = _all_labels(y) if pipelines.is_batched(y) else y
        may_be_rates = is_flat(labels) and labels.dtype.kind == "f"
        if not may_be_rates:
            raise
        rates = labels.ravel()
        is_valid = (rates >= 0) & (rates <= 1)
        if not is_valid.all():
            first = int(is_valid.argmin())
            example = f"Example {first} of {name} has the label {rates[first]:g}."
            raise ValueError(f"Labels must be 0 or 1, or rates between them. {example}") from error


def refuse_sequence_list(x: Data, advice: str) -> None:
    """Raises if `x` is a list of `(time, features)` arrays, which Keras would take for as many inputs."""
    if not isinstance(x, list | tuple) or not x:
        return
    holds_single_sequences = hasattr(x[0], "ndim") and x[0].ndim < 3
    if holds_single_sequences:
        raise ValueError(f"`x` is a list of {len(x)} sequences, which this call does not take. {advice}")


def _all_labels(dataset: Dataset) -> np.ndarray:
    return np.concatenate([batch[1] for batch in batches_of(dataset)])
