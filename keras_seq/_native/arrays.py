"""Arrays that are safe to hand to the kernel, which checks nothing itself."""

import collections
import contextlib
import math
import weakref
from typing import ClassVar

import numpy as np

_CACHE_LINE_BYTES = 64
_FLOAT_BYTES = 4


def checked(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Raises unless the array is float32 of this shape, and returns it contiguous."""
    if array.dtype != np.float32:
        raise TypeError(f"`{name}` must be float32. Received: {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"`{name}` must have the shape {shape}. Received: shape {array.shape}")
    return np.ascontiguousarray(array)


def empty(shape: tuple[int, ...]) -> np.ndarray:
    """A float32 array that begins a cache line. TensorFlow takes such an array without copying it."""
    size = math.prod(shape)
    memory = np.empty(size + _CACHE_LINE_BYTES // _FLOAT_BYTES, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES // _FLOAT_BYTES
    return memory[start : start + size].reshape(shape)


def copy(array: np.ndarray) -> np.ndarray:
    """A copy that begins a cache line."""
    result = empty(array.shape)
    result[...] = array
    return result


class ReusedMemory:
    """At least `size` floats, which go back to a pool when this object is collected.

    The system takes as long to hand out fresh pages as a training step takes to fill them.
    """

    # A deque's own methods are atomic. A lock could be held by another thread at a fork, and never released.
    _pool: ClassVar[collections.deque[np.ndarray]] = collections.deque(maxlen=16)

    def __init__(self, size: int) -> None:
        floats = self._take_from_pool(size)
        self.floats = empty((size,)) if floats is None else floats
        weakref.finalize(self, self._pool.append, self.floats)

    @classmethod
    def _take_from_pool(cls, size: int) -> np.ndarray | None:
        """Removes the smallest array that is large enough.

        If there is none, the pool is emptied, so that memory does not pile up as sequences grow.
        """
        spare = []
        with contextlib.suppress(IndexError):
            while True:
                spare.append(cls._pool.pop())
        large_enough = [array for array in spare if array.size >= size]
        if not large_enough:
            return None
        chosen = min(large_enough, key=len)
        cls._pool.extend(array for array in spare if array is not chosen)
        return chosen
