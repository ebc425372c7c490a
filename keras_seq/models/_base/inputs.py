"""Looks at the data that a model is given, without using it up."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_seq._backend import pipelines
from keras_seq._backend.tensorflow import is_dataset
from keras_seq._core.labels import check_class_labels, is_flat
from keras_seq._core.types import ArrayLike, Data, Dataset, Nest, Shape


def batches_of(dataset: Dataset, most: int | None = None) -> Iterator[Nest]:
    """One pass of a dataset, or `most` batches, in NumPy. Our loaders yield their first, and do not move."""
    if loader := pipelines.loader_of(dataset):
        most = most or loader.description.batches
    elif pipelines.is_endless(dataset) and not most:
        raise ValueError("Cannot adapt to a dataset that repeats without end. Pass `dataset.take(n)`.")
    with pipelines.unmoved(dataset):
        for _, position in pipelines.loaders_in(dataset):
            position.seek(0)
        if is_dataset(dataset):
            yield from dataset.take(most or -1).as_numpy_iterator()
        else:
            yield from itertools.islice(dataset, most)


def labelled_shape(x: Data, y: ArrayLike) -> Shape | None:
    """The inputs' shape, if it is known. Inside the step, a wrong size shows as None once another has been traced."""
    spec = x.element_spec if is_dataset(x) else None
    if hasattr(spec, "shape") or (isinstance(x, np.ndarray) and y is None):
        raise ValueError("The data has inputs but no targets. Pass both, to this call or to the loader.")
    shape = getattr(spec[0] if isinstance(spec, tuple) else x, "shape", None)
    return tuple(shape) if shape and shape[-1] is not None else None


def check_labels(y: np.ndarray | Dataset, num_classes: int, name: str, advice: str = "") -> None:
    """Raises unless an array, or one of our loaders, has a class number for each example."""
    if is_flat(y):
        check_class_labels(y, num_classes, name)
    elif not pipelines.is_batched(y):
        raise ValueError(f"{name} must hold one class number for each example. Received: shape {y.shape}.{advice}")
    elif loader := pipelines.loader_of(y):
        try:
            loader.description.check_labels(num_classes)
        except ValueError:
            if not pipelines.kinds(y):
                raise
            # A `map` may be there to mend them.
            check_labels(np.concatenate([batch[1] for batch in batches_of(y)]), num_classes, "the dataset", advice)


def check_rates(y: np.ndarray | Dataset, name: str) -> None:
    """Raises unless an array, or one of our loaders, has a label from 0 to 1 for each example."""
    try:
        check_labels(y, 2, name, " That is one label, 0 or 1.")
    except ValueError as error:
        labels = np.concatenate([batch[1] for batch in batches_of(y)]) if pipelines.is_batched(y) else y
        if not is_flat(labels) or labels.dtype.kind != "f":
            raise
        if not (valid := ((labels >= 0) & (labels <= 1)).ravel()).all():
            first = int(valid.argmin())
            place = f"Example {first} of {name} has the label {labels.ravel()[first]:g}."
            raise ValueError(f"Labels must be 0 or 1, or rates between them. {place}") from error


def refuse_sequence_list(x: Data, advice: str) -> None:
    """Keras would take a list of `(time, features)` arrays for as many inputs."""
    if isinstance(x, list | tuple) and x and getattr(x[0], "ndim", 3) < 3:
        raise ValueError(f"`x` is a list of {len(x)} sequences, which this call does not take. {advice}")
