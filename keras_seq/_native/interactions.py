"""The kernel for a weighted sum of inner products, on NumPy arrays, whose shapes and types it checks."""

import ctypes
from collections.abc import Sequence

import numpy as np

from keras_seq._native import library

_SIZES = ("batch", "fields", "dim", "order", "runs", "threads", "lanes")
_ARRAYS = ("x", "weights", "lasts", "ends", "rests", "results")


class _Interacting(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in _SIZES] + [(name, ctypes.c_void_p) for name in _ARRAYS]


class WeightedSum:
    """For a fixed list of interactions of one order. Those that differ in their last field alone form a run."""

    def __init__(self, interactions: Sequence[tuple[int, ...]], fields: int) -> None:
        members = np.array(interactions, "int64")
        if members.min() < 0 or members.max() >= fields:
            raise ValueError(f"`interactions` must hold field numbers below {fields}.")
        self._fields, self._sorting = fields, np.lexsort(members.T[::-1])
        rests, counts = np.unique(members[:, :-1], axis=0, return_counts=True)
        plan = {"lasts": members[self._sorting, -1], "ends": counts.cumsum(), "rests": rests}
        self._plan = {name: np.ascontiguousarray(array, "int64") for name, array in plan.items()}

    def __call__(self, threads: int, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """From `(batch, fields, dim)` and a weight for each interaction to `(batch, 1)`."""
        (batch, _, dim), (runs, others) = x.shape, self._plan["rests"].shape
        arrays = {
            "x": library.checked("x", x, (batch, self._fields, dim)),
            "weights": library.checked("weights", weights, self._sorting.shape)[self._sorting],
            "results": library.aligned((batch, 1)),
            **self._plan,
        }
        threads = library.threads_for(batch * dim * weights.size, threads)
        places = {name: array.ctypes.data for name, array in arrays.items()}
        problem = _Interacting(batch, self._fields, dim, others + 1, runs, threads, library.widest(), **places)
        if library.loaded().keras_seq_interact(ctypes.byref(problem)):
            raise MemoryError(f"There is not enough memory for {self._fields} fields of {dim} dimensions.")
        return arrays["results"]
