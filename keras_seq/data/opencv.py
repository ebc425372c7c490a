"""Binary OpenCV matrices: a type byte, rows and columns as little-endian int32, then row-major values."""

import struct

import numpy as np

from keras_seq._core.files import existing_file, written_aside
from keras_seq._core.types import ArrayLike, PathLike

_HEADER = struct.Struct("<Bii")
_FLOAT32 = 5  # OpenCV's CV_32F.
_VALUE_TYPE = np.dtype("<f4")


def read_opencv_matrix(path: PathLike) -> np.ndarray:
    """Reads a float32 matrix as a `(rows, columns)` array."""
    path = existing_file(path)
    size = path.stat().st_size
    if size < _HEADER.size:
        raise ValueError(f"{path} is cut short: it has {size} bytes, and a matrix's header alone has {_HEADER.size}.")
    with path.open("rb") as file:
        kind, rows, columns = _HEADER.unpack(file.read(_HEADER.size))
        if kind != _FLOAT32:
            raise ValueError(f"{path} is not a float32 matrix: expected the type byte {_FLOAT32}, found {kind}.")
        expected = _HEADER.size + _VALUE_TYPE.itemsize * rows * columns
        if min(rows, columns) < 0 or size != expected:
            raise ValueError(
                f"{path} is cut short or damaged: its header says {rows} rows and {columns} columns, which take "
                f"{expected} bytes, but it has {size}."
            )
        return np.fromfile(file, _VALUE_TYPE).reshape(rows, columns)


def write_opencv_matrix(path: PathLike, array: ArrayLike) -> None:
    """Writes a `(rows, columns)` array as a float32 matrix, replacing any file at `path`."""
    array = np.asarray(array)
    is_matrix = array.ndim == 2 and array.dtype.kind in "biuf"
    if not is_matrix or max(array.shape) > np.iinfo("int32").max:
        raise ValueError(f"`array` must be a 2-D array of numbers. Received: shape {array.shape}, dtype {array.dtype}")
    with np.errstate(over="ignore"):
        values = array.astype(_VALUE_TYPE, order="C", copy=False)
    if (np.isinf(values) != np.isinf(array)).any():
        raise ValueError(f"`array` must fit float32. Received values up to {np.nanmax(np.abs(array))}")
    with written_aside(path) as partial, partial.open("wb") as file:
        file.write(_HEADER.pack(_FLOAT32, *array.shape))
        values.tofile(file)
