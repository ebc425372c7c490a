"""Turns dicts of arrays into serialized `tf.train.Example` messages."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keras_seq._backend.tensorflow import tf
from keras_seq._core.arrays import as_array
from keras_seq._core.types import ArrayLike, Shape
from keras_seq.data.tfrecords._frames import MAX_RECORD_BYTES
from keras_seq.data.tfrecords._manifest import MAX_RANK, STORAGE, FeatureType, joint_shape
from keras_seq.data.tfrecords._survey import MAX_FEATURES, Message

# float64 holds every integer below this.
_EXACT_INTEGER_LIMIT = np.float64(2**53)


class _TypeSoFar(NamedTuple):
    #: None while the feature has only been `[]`.
    dtype: str | None
    shape: Shape
    first_example: int


class ExampleSerializer:
    """Serializes examples, and checks that each feature keeps the dtype and shape that it first had."""

    def __init__(self) -> None:
        self._types: dict[str, _TypeSoFar] = {}

    def feature_types(self) -> dict[str, FeatureType]:
        return {name: FeatureType(known.dtype or "float32", known.shape) for name, known in self._types.items()}

    def serialize(self, example: object, number: int) -> bytes:
        """The record for one example. `number` is its position, for error messages."""
        if not isinstance(example, Mapping):
            raise _not_a_dict(f"a {type(example).__name__}", number)
        if not all(isinstance(name, str) and name for name in example):
            raise _not_a_dict(f"the keys {list(example)}", number)
        message = tf.train.Example()
        for name, value in example.items():
            if value is None:
                continue
            try:
                dtype, array = _dtype_and_array(value)
            except ValueError as error:
                raise ValueError(f"Feature {name!r} of example {number} cannot be written: {error}") from None
            self._update_type(name, dtype, array.shape, number)
            _store(message.features.feature[name], dtype, array)
        return message.SerializeToString(deterministic=True)

    def _update_type(self, name: str, dtype: str | None, shape: Shape, number: int) -> None:
        known = self._types.get(name) or _TypeSoFar(dtype, shape, number)
        if name not in self._types and len(self._types) >= MAX_FEATURES:
            raise ValueError(f"A data set may have up to {MAX_FEATURES} features. Example {number} adds {name!r}.")

        # A bare `[]` stands for no rows of whatever the other examples have.
        if dtype is None:
            dtype = known.dtype
            shape = (0, *known.shape[1:])
        elif known.dtype is None:
            known = _TypeSoFar(dtype, (0, *shape[1:]), known.first_example)

        joint = joint_shape(known.shape, shape)
        # Rows of no values leave nothing to count, so their number cannot vary.
        if dtype != known.dtype or joint is None or (None in joint and 0 in joint):
            hint = ""
            if {dtype, known.dtype} == {"string", "float64"}:
                hint = " Write a missing string as None, not NaN."
            raise ValueError(
                f"Feature {name!r} must keep its type and shape, though the length of its first axis may vary. It is "
                f"{known.dtype} {known.shape} from example {known.first_example}, and {dtype} {shape} in example "
                f"{number}.{hint}"
            )
        self._types[name] = _TypeSoFar(dtype, joint, known.first_example)


def _not_a_dict(found: str, number: int) -> ValueError:
    return ValueError(f"`examples` must yield dicts with names as keys. Received: {found} in example {number}")


def _store(feature: Message, dtype: str | None, array: np.ndarray) -> None:
    """Puts an array's values into a `tf.train.Feature`, in the list that `STORAGE` names."""
    if dtype is None:
        return
    storage = STORAGE[dtype]
    if storage == "string":
        feature.bytes_list.value.extend(array.ravel().tolist())
    elif storage == "raw":
        little_endian = array.astype(array.dtype.newbyteorder("<"), copy=False)
        feature.bytes_list.value.append(little_endian.tobytes())
    elif storage == "int64":
        feature.int64_list.value.extend(array.astype("int64").ravel().tolist())
    else:
        feature.float_list.value.extend(array.astype("float32").ravel().tolist())


def _dtype_and_array(value: ArrayLike) -> tuple[str | None, np.ndarray]:
    """A value as an array, with the name of its dtype. A bare `[]` has none."""
    is_list = isinstance(value, list | tuple)
    if is_list and not value:
        return None, np.zeros(0)
    array = np.asarray(value, object) if isinstance(value, str | bytes) else as_array(value)
    if array.ndim > MAX_RANK or array.size > MAX_RECORD_BYTES or np.ma.is_masked(value):
        raise ValueError(
            f"an array may have up to {MAX_RANK} axes and {MAX_RECORD_BYTES} values, and no masked ones. "
            f"Received: shape {array.shape}"
        )
    if array.dtype.kind in "OSUT":
        return "string", _encoded_strings(value).reshape(array.shape)
    if array.dtype.name not in STORAGE:
        raise ValueError(f"its dtype must be one of {list(STORAGE)}. Received: {array.dtype}")
    if is_list and array.dtype.kind == "f":
        _check_no_integer_was_rounded(value, array)
    return array.dtype.name, array


def _encoded_strings(value: ArrayLike) -> np.ndarray:
    """A flat array of `bytes` objects."""
    encoded = []
    # NumPy's own string types would drop trailing zero bytes, and turn numbers among strings into text.
    for item in np.asarray(value, object).ravel().tolist():
        if isinstance(item, str):
            encoded.append(item.encode())
        elif isinstance(item, bytes):
            encoded.append(bytes(item))
        else:
            raise ValueError(f"expected only strings, or only numbers that fit 64 bits. Received: {item!r:.80}")
    return np.array(encoded, object)


def _check_no_integer_was_rounded(items: ArrayLike, floats: np.ndarray) -> None:
    if not (np.abs(floats) >= _EXACT_INTEGER_LIMIT).any():
        return
    for item in np.asarray(items, object).flat:
        if isinstance(item, int | np.integer) and int(item) != float(item):
            raise ValueError(f"{item} would be rounded, because the list has no integer dtype. Pass an array.")
