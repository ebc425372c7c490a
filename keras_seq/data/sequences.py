"""Lists of unequal arrays in HDF5: a cache for costly preprocessing. docs/formats.md describes the file."""

import itertools
import math
import os
from typing import IO

import h5py
import numpy as np
import pandas as pd

from keras_seq._core import checks
from keras_seq._core.files import existing_file, written_aside
from keras_seq._core.moments import Moments
from keras_seq._core.sequences import as_sequences
from keras_seq._core.types import ArrayLike, PathLike

_FORMAT = "keras_seq.sequences"
_VERSION = 1


def save_sequences(path: PathLike, /, **named: ArrayLike) -> None:
    """Writes, or replaces, a file of named lists of arrays.

    Args:
        path: The HDF5 file.
        **named: Each a list of numeric arrays that differ only in their first axis. One array is a list of one, unless
            it has three axes or more. A list is stored in one dtype, which holds all its arrays' values.
    """
    if not named:
        raise ValueError("There is nothing to save. Name each list, as in save_sequences(path, inputs=...).")
    with written_aside(path) as partial, h5py.File(partial, "w") as file:
        file.attrs.update(format=_FORMAT, version=_VERSION)
        for number, (name, value) in enumerate(named.items()):
            arrays = _checked_arrays(name, value)
            _write_list(file.create_group(str(number)), name, arrays)


def _checked_arrays(name: str, value: ArrayLike) -> list[np.ndarray]:
    is_several = isinstance(value, list | tuple) or np.ndim(value) > 2
    if not is_several:
        value = [value]
    arrays = [np.asarray(each) for each in value]
    for i, array in enumerate(arrays):
        is_numeric_array = array.ndim > 0 and array.dtype.kind in "biuf"
        if not is_numeric_array or array.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(
                f"Sequence {i} of `{name}` must be an array of numbers, shaped like sequence 0 after its first "
                f"axis. Received: shape {array.shape} and dtype {array.dtype}, after shape {arrays[0].shape}"
            )
    return arrays


def _write_list(group: h5py.Group, name: str, arrays: list[np.ndarray]) -> None:
    """Stores the arrays end to end, with their lengths."""
    dtype = np.dtype("float32")
    frame_shape: tuple[int, ...] = ()
    if arrays:
        dtype = np.result_type(*{array.dtype for array in arrays})
        frame_shape = arrays[0].shape[1:]
    lengths = np.array([len(array) for array in arrays], "int64")
    group.attrs["name"] = np.bytes_(name.encode())
    group["lengths"] = lengths
    values = group.create_dataset("values", (lengths.sum(), *frame_shape), dtype)
    start = 0
    for array in arrays:
        if array.size:
            values[start : start + len(array)] = array
        start += len(array)


def load_sequences(path: PathLike) -> dict[str, list[np.ndarray]]:
    """Opens a file from `save_sequences`.

    Returns:
        The lists by name. Their arrays are read-only memory maps, so only the parts that are used are ever read.
    """
    path = existing_file(path)
    # One handle serves both the index and the maps, in case another process replaces the file meanwhile.
    with path.open("rb") as handle:
        try:
            with h5py.File(handle, "r") as file:
                version = file.attrs.get("version")
                if file.attrs.get("format") != _FORMAT:
                    raise OSError("it is an HDF5 file of another kind")
                checks.format_version(path, version, _VERSION)
                groups = [file[str(number)] for number in range(len(file))]
                return {group.attrs["name"].decode(): _map_list(handle, group) for group in groups}
        except (OSError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is not a whole file from save_sequences: {error}") from None


def _map_list(handle: IO[bytes], group: h5py.Group) -> list[np.ndarray]:
    """The arrays of one list, as views of a memory map. Raises `OSError` if the group does not add up."""
    values = group["values"]
    file_size = os.fstat(handle.fileno()).st_size
    offset = values.id.get_offset()  # None if the values are empty, or are not stored in one piece.
    values_end = (offset or 0) + values.nbytes
    fits_file = group["lengths"].nbytes <= file_size and values_end <= file_size
    if values.dtype.kind not in "biuf" or not fits_file:
        raise OSError("its arrays are larger than the file, or are not numbers")

    lengths = group["lengths"][:]
    lengths_add_up = not (lengths < 0).any() and lengths.sum() == len(values)
    is_repacked = offset is None and values.size > 0
    if not lengths_add_up or is_repacked:
        raise OSError("its lengths do not match its values, or it has been repacked")

    if math.prod(values.shape) == 0:  # An empty range cannot be mapped.
        mapped = np.empty(values.shape, values.dtype)
    else:
        mapped = np.asarray(np.memmap(handle, values.dtype, "r", offset, values.shape))
    bounds = np.cumsum([0, *lengths])
    return [mapped[start:end] for start, end in itertools.pairwise(bounds)]


def describe_sequences(sequences: ArrayLike) -> pd.DataFrame:
    """Each feature's `mean`, `std`, `min` and `max` over all frames, leaving out NaN.

    Args:
        sequences: One `(time, features)` array, or a list of them.

    Example:

    >>> describe_sequences([np.array([[1.0], [3.0]]), np.array([[2.0]])]).loc[0, ["mean", "max"]].tolist()
    [2.0, 3.0]
    """
    arrays = as_sequences("sequences", sequences)
    moments = Moments("sequences", arrays, arrays[0].shape[1])
    columns = {"mean": moments.mean, "std": moments.deviation, "min": moments.minimum, "max": moments.maximum}
    return pd.DataFrame(columns).rename_axis("feature")
