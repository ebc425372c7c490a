"""A `.keras` file with one more entry, which holds what the estimator knows besides its model."""

import json
import os
import zipfile
from collections.abc import Mapping

import keras
import numpy as np
import pandas as pd

from keras_seq._core import checks
from keras_seq._core.files import check_archive, existing_file, written_aside
from keras_seq._core.types import Config, Json, PathLike

_ENTRY, _VERSION = "keras_seq_estimator.json", 1


def write(path: PathLike, model: keras.Model, record: Config) -> None:
    """`record` holds numbers, text, paths, arrays and DataFrames, in lists, tuples and dicts."""
    if not os.fspath(path).endswith(".keras"):
        raise ValueError(f"`path` must end in .keras. Received: path={os.fspath(path)!r}")
    text = json.dumps({"version": _VERSION, "record": _encoded(record)})
    with written_aside(path) as partial:
        model.save(partial)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(_ENTRY, text)


def read(path: PathLike) -> tuple[keras.Model, Config]:
    check_archive(path := existing_file(path))
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read(_ENTRY))
    except KeyError:
        raise ValueError(f"{path} holds no estimator. For a plain model, use `keras.saving.load_model`.") from None
    except ValueError as error:
        raise ValueError(f"{path} is damaged, or is not a .keras file: {error}") from None
    checks.format_version(path, stored.get("version"), _VERSION)
    return keras.saving.load_model(path, compile=False), _decoded(stored["record"])


def _encoded(value: object) -> Json:
    """JSON in which every object has one key, which names the type."""
    if isinstance(value, pd.DataFrame):
        return {"frame": _encoded({name: column.to_numpy() for name, column in value.items()})}
    if isinstance(value, np.ndarray):
        plain = value.astype(str) if value.dtype.kind == "M" else value
        return {"array": [value.dtype.str, _encoded(plain.tolist())]}
    if isinstance(value, Mapping):
        return {"dict": [_encoded([key, item]) for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": _encoded(list(value))}
    if isinstance(value, list):
        return [_encoded(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Json) -> Json:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    makers = {"frame": pd.DataFrame, "array": _array, "dict": dict, "tuple": tuple}
    return makers[kind](_decoded(content))


def _array(pair: Json) -> np.ndarray:
    """A tuple in it is one object, and not another axis."""
    dtype, values = pair
    return (
        np.fromiter(values, dtype) if any(isinstance(each, tuple) for each in values[:1]) else np.array(values, dtype)
    )
