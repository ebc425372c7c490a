"""Loads the compiled kernel and calls its operations."""

import ctypes
import functools
import os
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import numpy as np

#: The name of each instruction set, by the floats in one of its vectors.
INSTRUCTION_SETS = {16: "AVX-512", 8: "AVX2", 4: "portable"}

# `interface.h` has the same values.
_OUT_OF_MEMORY = 1
_WRONG_FIELDS = 2

# Waking a thread takes about as long as this many multiplications.
_WORK_PER_THREAD = 2_000_000


def is_on() -> bool:
    """Whether the kernel was built, and the user has not turned it off."""
    return os.environ.get("KERAS_SEQ_NATIVE") != "0" and built() is not None


@functools.cache
def built() -> ctypes.CDLL | None:
    """The kernel, or None if the install could not compile it."""
    for suffix in EXTENSION_SUFFIXES:
        path = Path(__file__).parent / "cpp" / f"_kernel{suffix}"
        if path.exists():
            return open_kernel(path)
    return None


def open_kernel(path: Path) -> ctypes.CDLL | None:
    """Loads a kernel file. Returns None if it was built for another system, or from an earlier source."""
    try:
        kernel = ctypes.CDLL(str(path))
        kernel.keras_seq_widest_vector.restype = ctypes.c_int64
    except (OSError, AttributeError):
        return None
    return kernel


def widest_vector() -> int:
    """The floats in this processor's widest vector."""
    return _required().keras_seq_widest_vector()


def run(operation: str, **fields: int | np.ndarray | None) -> None:
    """Calls the operation that a header exports under this name.

    Args:
        operation: The first argument of the header's `EXPORT`.
        **fields: Those of the operation's struct, in its order. An array must be contiguous, and have the size that
            the header states. None, or an empty array, is a null pointer.
    """
    function = getattr(_required(), f"keras_seq_{operation}_{widest_vector()}")
    words = (ctypes.c_int64 * len(fields))(*map(_as_word, fields.values()))
    status = function(words, ctypes.c_int64(len(fields)))
    if status == _OUT_OF_MEMORY:
        sizes = ", ".join(f"{name}={value}" for name, value in fields.items() if isinstance(value, int))
        raise MemoryError(f"There is not enough memory for {operation} with {sizes}.")
    if status == _WRONG_FIELDS:
        raise RuntimeError(f"The native kernel's {operation} is of another version. Install keras_seq again.")


def threads_for(multiplications: int, most: int) -> int:
    """How many threads are worth waking for this much work."""
    return max(1, min(most, multiplications // _WORK_PER_THREAD))


def _required() -> ctypes.CDLL:
    kernel = built()
    if kernel is None:
        raise RuntimeError("The native kernel is not built. Install keras_seq again, with a C++ compiler at hand.")
    return kernel


def _as_word(field: int | np.ndarray | None) -> int:
    if isinstance(field, np.ndarray):
        return field.ctypes.data if field.size else 0
    return int(field or 0)
