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

_FORMAT, _VERSION = "keras_seq.sequences", 1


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
            several = isinstance(value, list | tuple) or np.ndim(value) > 2
            arrays = [np.asarray(each) for each in (value if several else [value])]
            for i, array in enumerate(arrays):
                if array.ndim == 0 or array.dtype.kind not in "biuf" or array.shape[1:] != arrays[0].shape[1:]:
                    raise ValueError(
                        f"Sequence {i} of `{name}` must be an array of numbers, shaped like sequence 0 after its first "
                        f"axis. Received: shape {array.shape} and dtype {array.dtype}, after shape {arrays[0].shape}"
                    )
            ends = np.cumsum([0, *map(len, arrays)], dtype="int64")
            dtype = np.result_type(*({array.dtype for array in arrays} or ["float32"]))
            group = file.create_group(str(number))
            group.attrs["name"] = np.bytes_(name.encode())
            group["lengths"] = np.diff(ends)
            values = group.create_dataset("values", (ends[-1], *(arrays[0].shape[1:] if arrays else ())), dtype)
            for array, start in zip(arrays, ends, strict=False):
                if array.size:
                    values[start : start + len(array)] = array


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
                return {group.attrs["name"].decode(): _mapped(handle, group) for group in groups}
        except (OSError, KeyError, RuntimeError) as error:
            raise ValueError(f"{path} is not a whole file from save_sequences: {error}") from None


def _mapped(handle: IO[bytes], group: h5py.Group) -> list[np.ndarray]:
    values, size = group["values"], os.fstat(handle.fileno()).st_size
    offset = values.id.get_offset()
    if values.dtype.kind not in "biuf" or group["lengths"].nbytes > size or (offset or 0) + values.nbytes > size:
        raise OSError("its arrays are larger than the file, or are not numbers")
    lengths = group["lengths"][:]
    if (lengths < 0).any() or lengths.sum() != len(values) or (offset is None and values.size):
        raise OSError("its lengths do not match its values, or it has been repacked")
    if math.prod(values.shape) == 0:
        mapped = np.empty(values.shape, values.dtype)
    else:
        mapped = np.asarray(np.memmap(handle, values.dtype, "r", offset, values.shape))
    return [mapped[start:end] for start, end in itertools.pairwise(np.cumsum([0, *lengths]))]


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
