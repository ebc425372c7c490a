"""Short digests, by which a later run tells whether it has the same data."""

import math
from collections.abc import Iterable

import google_crc32c
import numpy as np

from keras_seq._core.arrays import as_array
from keras_seq._core.types import ArrayLike

# Arrays are read in pieces of about this many values, since they may lie on a disk or a GPU.
_PIECE_VALUES = 1 << 21


def of_arrays(arrays: Iterable[ArrayLike]) -> int:
    """The CRC-32C of the arrays' shapes and of all their values."""
    digest = 0
    for array in arrays:
        if not np.shape(array):
            array = as_array(array).reshape(1)
        shape = tuple(np.shape(array))
        digest = google_crc32c.extend(digest, str(shape).encode())
        row_values = max(1, math.prod(shape[1:]))
        rows = 1 + _PIECE_VALUES // row_values
        for start in range(0, shape[0], rows):
            digest = extended(digest, as_array(array[start : start + rows]))
    return digest


def extended(digest: int, values: np.ndarray) -> int:
    """Continues a digest with the bytes of `values`."""
    if values.dtype.hasobject:
        return google_crc32c.extend(digest, repr(values.tolist()).encode())
    return google_crc32c.extend(digest, values.tobytes())
