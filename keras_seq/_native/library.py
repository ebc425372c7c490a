"""Loads the compiled kernels, and readies arrays for them."""

import ctypes
import functools
import math
import os
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import numpy as np

#: By the floats in a vector.
INSTRUCTION_SETS = {16: "AVX-512", 8: "AVX2", 4: "portable"}

# Starting a thread takes as long as this many multiplications.
_WORK_PER_THREAD = 4_000_000


def is_on() -> bool:
    return os.environ.get("KERAS_SEQ_NATIVE") != "0" and built() is not None


@functools.cache
def built() -> ctypes.CDLL | None:
    """The kernel, or None if the install could not compile it."""
    paths = (Path(__file__).parent / f"cpp/_kernel{suffix}" for suffix in EXTENSION_SUFFIXES)
    return next((opened(path) for path in paths if path.exists()), None)


def opened(path: Path) -> ctypes.CDLL | None:
    """None if it was built for another system, or from an earlier source."""
    try:
        library = ctypes.CDLL(str(path))
        for name in ("lanes", "tape_size", "run", "filter", "interact"):
            getattr(library, f"keras_seq_{name}").restype = ctypes.c_int64
    except (OSError, AttributeError):
        return None
    return library


def loaded() -> ctypes.CDLL:
    if (library := built()) is None:
        raise RuntimeError("The native kernel is not built. Install keras_seq again, with a C++ compiler at hand.")
    return library


def widest() -> int:
    """The floats in this processor's widest vector."""
    return loaded().keras_seq_lanes()


def checked(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    dtype = "bool" if name == "mask" else "float32"
    if array.dtype != dtype:
        raise TypeError(f"`{name}` must be {dtype}. Received: {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"`{name}` must have the shape {shape}. Received: shape {array.shape}")
    return np.ascontiguousarray(array)


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """To 64 bytes, at which TensorFlow takes an array without copying it."""
    size = math.prod(shape)
    memory = np.empty(size + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


def threads_for(multiplications: int, most: int) -> int:
    return max(1, min(most, multiplications // _WORK_PER_THREAD))
