"""Writes a nest of numbers, strings and arrays as one `.npz` file, and reads it. docs/formats.md has the format."""

import json
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np

from keras_seq._core import checks
from keras_seq._core.types import ArrayLike, Config, Json, Nest
from keras_seq.callbacks.checkpoint._older_formats import upgrade

VERSION = 3
# The value of `dtype.isbuiltin` for a type that another package has added to NumPy.
_USER_DEFINED_DTYPE = 2


def write_state(path: Path, state: Config) -> None:
    """Writes `state` in the current version."""
    arrays: dict[str, ArrayLike] = {}
    index = {"version": VERSION, "state": _encode(state, arrays, "state")}
    index_as_bytes = np.frombuffer(json.dumps(index).encode(), "uint8")
    np.savez(path, index=index_as_bytes, **arrays)


def read_state(path: Path) -> Config:
    """Reads a file of this or an older version, and returns the state as this version has it."""
    with np.load(path) as arrays:
        index = json.loads(arrays["index"].tobytes())
        checks.format_version(path, index.get("version"), VERSION)
        state = _decode(index["state"], arrays)
    return upgrade(state, index["version"])


def _encode(value: Nest, arrays: dict[str, ArrayLike], place: str) -> Json:
    """Returns JSON in which every container is tagged with its type, and adds the arrays to `arrays`.

    `place` says where `value` lies in the state, for an error.
    """
    if keras.ops.is_tensor(value) or isinstance(value, keras.Variable):
        value = keras.ops.convert_to_numpy(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        name = str(len(arrays))
        arrays[name] = _with_storable_dtype(value)
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return {tag: name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        pairs = []
        for key, item in value.items():
            pairs.append([_encode(key, arrays, place), _encode(item, arrays, f"{place}[{key!r}]")])
        return {"dict": pairs}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, f"{place}[{number}]") for number, item in enumerate(value)]
        tag = "tuple" if isinstance(value, tuple) else "list"
        return {tag: items}
    raise TypeError(f"Checkpoint saves nests of numbers, strings and arrays, but {place} is a {type(value).__name__}.")


def _with_storable_dtype(array: np.ndarray | np.generic) -> np.ndarray | np.generic:
    """NumPy's files do not know bfloat16 and the 8-bit floats, which float32 holds exactly."""
    if "float" in array.dtype.name and array.dtype.isbuiltin == _USER_DEFINED_DTYPE:
        return array.astype("float32")
    return array


def _decode(value: Json, arrays: Mapping[str, np.ndarray]) -> Nest:
    """The inverse of `_encode`."""
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        return arrays[content]
    if tag == "scalar":
        return arrays[content][()]
    if tag == "dict":
        return {_decode(key, arrays): _decode(item, arrays) for key, item in content}
    items = [_decode(item, arrays) for item in content]
    return tuple(items) if tag == "tuple" else items
