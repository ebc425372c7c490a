"""Short digests, by which a later run tells whether it has the same data."""

from collections.abc import Iterable

import google_crc32c
import numpy as np

# Of a larger array only evenly spaced rows are read.
_MAX_BYTES = 1 << 26


def of_arrays(arrays: Iterable[np.ndarray]) -> int:
    digest = 0
    for array in map(np.atleast_1d, arrays):
        rows = array[:: 1 + array.nbytes // _MAX_BYTES]
        content = repr(rows.tolist()).encode() if rows.dtype.hasobject else rows.tobytes()
        digest = google_crc32c.extend(google_crc32c.extend(digest, str(array.shape).encode()), content)
    return digest
