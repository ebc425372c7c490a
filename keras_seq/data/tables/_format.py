"""The HDF5 file that `encode_table` writes and `hdf5_dataset` reads. docs/formats.md describes it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from keras_seq._core import checks
from keras_seq._core.fields import Field, are_ids, described, width_of
from keras_seq._core.types import FieldName

#: The rows of ids in one HDF5 chunk, which is the least that can be read at a time.
BLOCK_ROWS = 512

_FORMAT = "keras_seq.table"
_VERSION = 2
_TARGETS = ("labels", "weights")
_TARGET_BLOCK_ROWS = 8 * BLOCK_ROWS
_ID_BYTES = 4


def create(file: h5py.File, fields: dict[str, Field], targets: dict[str, str]) -> None:
    """Starts a table with no rows. `targets` has the dtypes of the labels and the weights, if there are any."""
    file["field_names"] = np.array(list(fields), h5py.string_dtype())
    file["field_sizes"] = np.array([field.size for field in fields.values()], np.int64)
    file["fields"] = json.dumps([field.get_config() for field in fields.values()])
    width = width_of(fields)
    file.create_dataset(
        "ids", (0, width), _dtype_of(fields), maxshape=(None, width), chunks=(BLOCK_ROWS, width), fletcher32=True
    )
    for name, dtype in targets.items():
        file.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(_TARGET_BLOCK_ROWS,), fletcher32=True)


def append(file: h5py.File, arrays: dict[str, np.ndarray]) -> None:
    """Adds rows to the arrays of these names."""
    for name, values in arrays.items():
        start = len(file[name])
        file[name].resize(start + len(values), axis=0)
        file[name][start:] = values


def finish(file: h5py.File) -> None:
    """Marks the table whole. Even the hidden file that a killed run leaves is refused without this."""
    file.attrs.update(format=_FORMAT, version=_VERSION)


def open_table(path: Path) -> tuple[list[h5py.Dataset], dict[FieldName, Field]]:
    """The ids with any labels and weights, and the fields. The file stays open for as long as the arrays are in use."""
    try:
        # No chunk cache: a pass reads each block once.
        file = h5py.File(path, "r", rdcc_nbytes=0)
        if str(file.attrs.get("format")) != _FORMAT:
            raise ValueError(f"{path} is not a finished table from `encode_table`: its `format` is not {_FORMAT!r}.")
        checks.format_version(path, file.attrs.get("version"), _VERSION)
        ids = file.get("ids")
        targets = {name: file[name] for name in _TARGETS if name in file}
    except (OSError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is not a table from `encode_table`, or is damaged: {error}") from error
    _check_shapes(path, ids, targets)
    fields = _read_fields(path, file, ids.shape[1])
    width = width_of(fields)
    dtype = _dtype_of(fields)
    if ids.dtype != dtype or ids.shape[1] != width:
        raise ValueError(f"{path} is damaged. Expected `ids` to be {dtype} of shape (rows, {width}), found {ids}.")
    return [ids, *targets.values()], fields


def _check_shapes(path: Path, ids: object, targets: Mapping[str, object]) -> None:
    if not isinstance(ids, h5py.Dataset) or ids.ndim != 2 or 0 in ids.shape:
        raise ValueError(f"{path} is damaged. Expected `ids` of shape (rows, fields), found {ids}.")
    rows, width = ids.shape
    for name, target in targets.items():
        if not isinstance(target, h5py.Dataset) or target.shape != (rows,):
            raise ValueError(f"{path} is damaged. Expected {rows} `{name}`, found {target}.")
    file_bytes = path.stat().st_size
    if _ID_BYTES * rows * width > file_bytes:
        raise ValueError(f"{path} is damaged. It declares `ids` of shape {ids.shape}, but has only {file_bytes} bytes.")


def _dtype_of(fields: Mapping[Any, Field]) -> np.dtype:
    return np.dtype("<i4" if are_ids(fields) else "<f4")


def _read_fields(path: Path, file: h5py.File, width: int) -> dict[FieldName, Field]:
    try:
        names = file["field_names"].asstr()[:width]
        sizes = dict(zip(names, file["field_sizes"][:width].tolist(), strict=True))
        if "fields" not in file:  # Version 1 has only the sizes.
            return described(sizes)
        configs = json.loads(file["fields"][()])
        return described(dict(zip(names, configs, strict=True)))
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged. Its `field_names` and `field_sizes` cannot be read: {error}") from error
