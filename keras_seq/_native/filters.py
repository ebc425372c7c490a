"""The kernels that pool a convolution as they compute it, on NumPy arrays, whose shapes and types they check."""

import ctypes
import math

import numpy as np

from keras_seq._native import library

_SIZES = ("batch", "steps", "channels", "taps", "filters", "pool", "dilations", "slots", "side", "threads", "lanes")
_ARRAYS = ("x", "kernel", "ends", "begins", "mixing", "spacing", "factor", "shift", "results")
_BANK_TAPS = 9


class _Filtering(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in _SIZES] + [(name, ctypes.c_void_p) for name in _ARRAYS]


def max_pooled(
    pool: int, threads: int, x: np.ndarray, kernel: np.ndarray, factor: np.ndarray, shift: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """A convolution with same padding, the maximum of each `pool` steps, an affine map and ReLU. Zero past the end."""
    (batch, steps, channels), (taps, _, filters) = x.shape, kernel.shape
    kernel = library.checked("kernel", kernel, (taps, channels, filters)).reshape(-1, filters)
    arrays = {
        "x": library.checked("x", x, x.shape),
        "kernel": np.concatenate([kernel, np.zeros_like(kernel[:1])]),
        "factor": library.checked("factor", factor, (filters,)),
        "shift": library.checked("shift", shift, (filters,)),
        "ends": library.checked("ends", ends, (batch,)),
        "results": library.aligned((batch, math.ceil(steps / pool), filters)),
    }
    sizes = {"taps": taps, "filters": filters, "pool": max(1, min(pool, steps)), "dilations": 1, "slots": channels}
    return _run(arrays, sizes, threads)


def shares(
    threads: int,
    x: np.ndarray,
    kernel: np.ndarray,
    mixing: np.ndarray,
    spacing: np.ndarray,
    begins: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """What `KernelBank._shares` computes."""
    (batch, _, channels), (_, dilations, slots), filters = x.shape, mixing.shape, kernel.shape[-1]
    side = math.isqrt(filters)
    arrays = {
        "x": library.checked("x", x, x.shape),
        "kernel": library.checked("kernel", kernel, (dilations, _BANK_TAPS * slots + 1, filters)),
        "mixing": library.checked("mixing", mixing, (channels, dilations, slots)),
        "spacing": library.checked("spacing", spacing, (dilations,)),
        "begins": library.checked("begins", begins, (batch, dilations)),
        "ends": library.checked("ends", ends, (batch, dilations)),
        "results": library.aligned((batch, dilations, 2 * filters + side**2)),
    }
    sizes = {"taps": _BANK_TAPS, "filters": filters, "dilations": dilations, "slots": slots, "side": side}
    return _run(arrays, sizes, threads)


def _run(arrays: dict[str, np.ndarray], sizes: dict[str, int], threads: int) -> np.ndarray:
    batch, steps, channels = arrays["x"].shape
    if not steps:
        raise ValueError(f"`x` must have at least one step. Received: shape {arrays['x'].shape}")
    threads = library.threads_for(batch * steps * arrays["kernel"].size, min(threads, batch * sizes["dilations"]))
    places = {name: array.ctypes.data for name, array in arrays.items()}
    problem = _Filtering(batch, steps, channels, threads=threads, lanes=library.widest(), **sizes, **places)
    if library.loaded().keras_seq_filter(ctypes.byref(problem)):
        raise MemoryError(f"There is not enough memory for signals of {steps} steps and {channels} channels.")
    return arrays["results"]
