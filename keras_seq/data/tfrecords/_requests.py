"""Checks the `features` argument of `tfrecord_dataset`."""

from collections.abc import Iterable, Mapping

import numpy as np

from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq.data.tfrecords._manifest import MAX_RANK, STORAGE, FeatureType

#: The features to read by name, each with the type that the caller gave it, if any.
Requests = dict[str, FeatureType | None]


def checked_requests(features: object) -> Requests | None:
    """The argument as a dict, or None if it asks for all features."""
    if features is None:
        return None
    names = []
    if isinstance(features, Iterable) and not isinstance(features, str | bytes):
        names = list(features)
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(
            f"`features` must be a list of names, or a dict of names to (dtype, shape). Received: features={features!r}"
        )
    if isinstance(features, Mapping):
        return {name: _checked_type(f"features[{name!r}]", features[name]) for name in names}
    return dict.fromkeys(names)


def _checked_type(argument: str, value: object) -> FeatureType | None:
    if value is None:
        return None
    if not (isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], tuple | list)):
        raise ValueError(f'`{argument}` must be (dtype, shape), such as ("float32", (2,)). Received: {value!r}')
    dtype, shape = value
    dtype = _dtype_name(dtype)
    if not isinstance(dtype, str) or dtype not in STORAGE:
        raise ValueError(f"The dtype in `{argument}` must be one of {list(STORAGE)}. Received: {dtype!r}")
    if len(shape) > MAX_RANK:
        raise ValueError(f"The shape in `{argument}` may have up to {MAX_RANK} axes. Received: {len(shape)}")
    sizes = []
    for size in shape:
        if size is not None:
            size = checks.integer(f"{argument} shape", size, 0)
        sizes.append(size)
    return FeatureType(dtype, tuple(sizes))


def _dtype_name(dtype: object) -> object:
    """The name of a TensorFlow or NumPy dtype. Anything else is returned as it is."""
    if isinstance(dtype, tf.DType):
        return dtype.name
    if isinstance(dtype, np.dtype) and dtype.isnative:
        return dtype.name
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        return np.dtype(dtype).name
    return dtype
