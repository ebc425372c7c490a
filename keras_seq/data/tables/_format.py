"""The HDF5 file that `encode_table` writes and `hdf5_dataset` reads. docs/formats.md describes it."""

from pathlib import Path

import h5py
import numpy as np

from keras_seq._core import checks

BLOCK_ROWS = 512

_FORMAT = "keras_seq.table"
_VERSION = 1


def create(file: h5py.File, field_sizes: dict[str, int], labelled: bool) -> None:
    file["field_names"] = np.array(list(field_sizes), h5py.string_dtype())
    file["field_sizes"] = np.array(list(field_sizes.values()), np.int64)
    width = len(field_sizes)
    file.create_dataset("ids", (0, width), "<i4", maxshape=(None, width), chunks=(BLOCK_ROWS, width), fletcher32=True)
    if labelled:
        file.create_dataset("labels", (0,), "u1", maxshape=(None,), chunks=(8 * BLOCK_ROWS,), fletcher32=True)


def append(file: h5py.File, ids: np.ndarray, labels: np.ndarray | None) -> None:
    for name, values in {"ids": ids, "labels": labels}.items():
        if values is not None:
            start = len(file[name])
            file[name].resize(start + len(values), axis=0)
            file[name][start:] = values


def finish(file: h5py.File) -> None:
    """Marks the table whole. Even the hidden file that a killed run leaves is refused without this."""
    file.attrs.update(format=_FORMAT, version=_VERSION)


def open_table(path: Path) -> tuple[list[h5py.Dataset], dict[str, int]]:
    """The ids and any labels, and the fields' sizes. The file stays open for as long as the arrays are in use."""
    try:
        # No chunk cache: a pass reads each block once.
        file = h5py.File(path, "r", rdcc_nbytes=0)
        if str(file.attrs.get("format")) != _FORMAT:
            raise ValueError(f"{path} is not a finished table from `encode_table`: its `format` is not {_FORMAT!r}.")
        checks.format_version(path, file.attrs.get("version"), _VERSION)
        ids, labels = file.get("ids"), file.get("labels")
    except (OSError, KeyError) as error:
        raise ValueError(f"{path} is not a table from `encode_table`, or is damaged: {error}") from error
    if not isinstance(ids, h5py.Dataset) or ids.ndim != 2 or ids.dtype != "<i4" or 0 in ids.shape:
        raise ValueError(f"{path} is damaged. Expected `ids` to be int32 of shape (rows, fields), found {ids}.")
    if labels is not None and (not isinstance(labels, h5py.Dataset) or labels.shape != ids.shape[:1]):
        raise ValueError(f"{path} is damaged. Expected {len(ids)} `labels`, found {labels}.")
    if 4 * ids.shape[0] * ids.shape[1] > (size := path.stat().st_size):
        raise ValueError(f"{path} is damaged. It declares `ids` of shape {ids.shape}, but has only {size} bytes.")
    return [ids] if labels is None else [ids, labels], _field_sizes(path, file, ids.shape[1])


def _field_sizes(path: Path, file: h5py.File, width: int) -> dict[str, int]:
    try:
        return dict(zip(file["field_names"].asstr()[:width], file["field_sizes"][:width].tolist(), strict=True))
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged. Its `field_names` and `field_sizes` cannot be read: {error}") from error
