"""Looks at the data that a model is given, without using it up."""

import sys
import warnings
from typing import Any

import keras
import numpy as np

from keras_seq._order import order_of
from keras_seq.layers._standardize import Standardize


def is_dataset(data: Any) -> bool:
    """Whether `data` is a `tf.data.Dataset`, found without importing TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(data, tf.data.Dataset)


def batches_of(dataset: Any, most: int | None = None) -> Any:
    """One pass of a dataset as NumPy batches. One of our loaders yields up to `most`, and stays at its pass."""
    order = order_of(dataset)
    if order is None and dataset.cardinality() == -1:
        raise ValueError("Cannot adapt to a dataset that repeats without end. Pass `dataset.take(n)`.")
    if order is None:
        yield from dataset.as_numpy_iterator()
    else:
        next_pass = order.next_pass
        try:
            order.seek(0)
            yield from dataset.take(most or order.batches).as_numpy_iterator()
        finally:
            order.seek(next_pass)


def refuse_sequence_list(x: Any, advice: str) -> None:
    """Keras would take a list of `(time, features)` arrays for as many inputs."""
    if isinstance(x, list | tuple) and x and getattr(x[0], "ndim", 3) < 3:
        raise ValueError(f"`x` is a list of {len(x)} sequences, which this call does not take. {advice}")


def warn_if_unscaled(scaling: Standardize, x: Any) -> None:
    """Judges by a few examples, if `x` is an array or one of our loaders: reading other data might use it up."""
    if scaling.is_adapted() or not (isinstance(x, np.ndarray) or order_of(x)):
        return
    (batch,) = batches_of(x, 1) if is_dataset(x) else [x[:32]]
    largest = np.abs(np.nan_to_num(keras.tree.flatten(batch)[0].astype("float64"))).max(initial=0)
    if largest > 100 or 0 < largest < 0.01:
        warnings.warn(
            f"The inputs' largest value is about {largest:.3g}, and the model trains well only on values near 1. Call "
            "`adapt` on the training data before `fit`, so that it standardises them.",
            stacklevel=4,
        )
