"""A `.keras` file with one more entry, which holds what the estimator knows besides its model."""

import datetime
import decimal
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from keras_seq._core import checks
from keras_seq._core.files import check_archive, existing_file, written_aside
from keras_seq._core.types import Config, Json, PathLike
from keras_seq.estimators.schema import Schema

_ENTRY = "keras_seq_estimator.json"
_VERSION = 2


def write(path: PathLike, model: keras.Model, record: Config) -> None:
    """Saves the model with a `record`, which may hold numbers, text, paths, lists and the types in `_TAGS`."""
    if not os.fspath(path).endswith(".keras"):
        raise ValueError(f"`path` must end in .keras. Received: path={os.fspath(path)!r}")
    text = json.dumps({"version": _VERSION, "record": encoded(record)})
    with written_aside(path) as partial:
        model.save(partial)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(_ENTRY, text)


def read(path: PathLike) -> tuple[keras.Model, Config]:
    """Returns the model and the record that `write` saved."""
    path = existing_file(path)
    check_archive(path)
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read(_ENTRY))
    except KeyError:
        raise ValueError(f"{path} holds no estimator. For a plain model, use `keras.saving.load_model`.") from None
    except ValueError as error:
        raise ValueError(f"{path} is damaged, or is not a .keras file: {error}") from None
    checks.format_version(path, stored.get("version"), _VERSION)
    return keras.saving.load_model(path, compile=False), decoded(stored["record"])


def encoded(value: object) -> Json:
    """Converts a value to JSON in which each object has one key, its type's name. Other types raise `TypeError`."""
    if isinstance(value, list):
        return [encoded(item) for item in value]
    for name, tag in _TAGS.items():
        if isinstance(value, tag.kind):
            return {name: encoded(tag.take_apart(value))}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        value = value.item()
    if value is not None and type(value) not in (bool, int, float, str):
        raise TypeError(f"A value of the type {type(value).__name__} cannot be saved: {value!r}")
    return value


def decoded(value: Json) -> Json:
    """Undoes `encoded`."""
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    return _TAGS[name].put_together(decoded(content))


def _array_parts(array: np.ndarray) -> list[object]:
    if array.dtype.kind == "M":
        return [array.dtype.str, array.astype(str).tolist()]
    if array.dtype.kind == "m":
        return [array.dtype.str, array.astype("int64").tolist()]
    return [array.dtype.str, array.tolist()]


def _array(parts: Json) -> np.ndarray:
    """Undoes `_array_parts`. A tuple among the values is one element, and not another axis."""
    dtype, values = parts
    if values and isinstance(values[0], tuple):
        return np.fromiter(values, dtype)
    return np.array(values, dtype)


def _series_parts(series: pd.Series) -> Config:
    return {"data": series.to_numpy(), "index": list(series.index), "name": series.name}


class _Tag(NamedTuple):
    """How values of one type are converted to simpler ones for JSON, and back."""

    kind: type | tuple[type, ...]
    take_apart: Callable[[Any], object]
    put_together: Callable[[Json], object]


#: A class comes before its base. Most are here because labels may have them.
_TAGS = {
    "frame": _Tag(pd.DataFrame, lambda frame: {name: each.to_numpy() for name, each in frame.items()}, pd.DataFrame),
    "series": _Tag(pd.Series, _series_parts, lambda parts: pd.Series(**parts)),
    "array": _Tag(np.ndarray, _array_parts, _array),
    "dict": _Tag(Mapping, lambda mapping: [list(pair) for pair in mapping.items()], dict),
    "tuple": _Tag(tuple, list, tuple),
    "schema": _Tag(Schema, Schema.get_config, Schema.from_config),
    "bytes": _Tag(bytes, bytes.hex, bytes.fromhex),
    "interval": _Tag(pd.Interval, lambda each: [each.left, each.right, each.closed], lambda each: pd.Interval(*each)),
    "period": _Tag(pd.Period, lambda each: [str(each.start_time), each.freqstr], lambda each: pd.Period(*each)),
    "timestamp": _Tag((pd.Timestamp, np.datetime64), lambda each: pd.Timestamp(each).isoformat(), pd.Timestamp),
    "datetime": _Tag(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": _Tag(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": _Tag(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "duration": _Tag((datetime.timedelta, np.timedelta64), lambda each: pd.Timedelta(each).value, pd.Timedelta),
    "decimal": _Tag(decimal.Decimal, str, decimal.Decimal),
    "uuid": _Tag(uuid.UUID, str, uuid.UUID),
}
