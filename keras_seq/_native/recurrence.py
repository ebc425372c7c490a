"""The LSTM and GRU kernel on NumPy arrays, whose shapes and types it checks."""

import collections
import ctypes
import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from keras_seq._native import library

_SIZES = ("batch", "steps", "features", "units", "is_gru", "reverse", "threads", "lanes")
_INPUTS = ("x", "mask", "kernel", "recurrent", "bias")
_RESULTS = ("tape", "h", "c", "outputs", "d_x", "d_kernel", "d_recurrent", "d_bias")
_MIN_ROWS_PER_THREAD = 2


class _Problem(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in _SIZES] + [(name, ctypes.c_void_p) for name in _INPUTS + _RESULTS]


class Options(NamedTuple):
    is_gru: bool
    reverse: bool
    #: Whether `h` is wanted for every step.
    sequences: bool
    threads: int


class Operands(NamedTuple):
    """As Keras has them, in float32. `mask` is boolean. With no columns, it stands for none, as does a GRU's `c`."""

    x: np.ndarray
    mask: np.ndarray
    h: np.ndarray
    c: np.ndarray
    kernel: np.ndarray
    recurrent: np.ndarray
    bias: np.ndarray


class Recurrence:
    """One place in a model at which the kernel runs.

    It keeps the tape of its latest recorded pass, so that only a ticket travels through the backend's graph, which
    would copy the tape. If the gradient of an earlier pass is asked for, that pass is run again.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self._tickets, self._latest = itertools.count(), dict[int, _Tape]()

    def forward(self, record: bool, *arrays: np.ndarray) -> list[np.ndarray]:
        """From `Operands` to `h` at each step (or at none, if not wanted), the last `h` and `c`, and a ticket."""
        if record:
            self._latest = {}
        results, tape = self._forward(self._checked(arrays), record)
        ticket = next(self._tickets) % 2**31
        if tape:
            self._latest = {ticket: tape}
        return [*results, np.array(ticket, np.int32)]

    def backward(self, ticket: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        """From the gradients of the first three results, and then the `Operands`, to those of all but the mask."""
        operands = self._checked(arrays[3:])
        d_outputs, d_h, d_c = map(library.checked, ("d_outputs", "d_h", "d_c"), arrays, self._shapes(operands))
        tape = self._latest.pop(int(ticket), None)
        if tape is None or tape.shape != operands.x.shape:
            tape = self._forward(operands, True)[1]
        d_x, *d_weights = (library.aligned(each.shape) for each in (operands.x, *operands[4:]))
        d_h, d_c = _copy(d_h), _copy(d_c)
        _run(self._problem(operands, tape, d_h, d_c, d_outputs, d_x, *d_weights), backward=True)
        return [d_x, d_h, d_c, *d_weights]

    def _forward(self, operands: Operands, record: bool) -> tuple[list[np.ndarray], "_Tape | None"]:
        outputs, h, c = library.aligned(self._shapes(operands)[0]), _copy(operands.h), _copy(operands.c)
        tape = (
            _Tape(library.loaded().keras_seq_tape_size(ctypes.byref(self._problem(operands))), operands.x.shape)
            if record
            else None
        )
        _run(self._problem(operands, tape, h, c, outputs), backward=False)
        return [outputs, h, c], tape

    def _shapes(self, operands: Operands) -> list[tuple[int, ...]]:
        """Of the first three results."""
        (batch, units), steps = operands.h.shape, operands.x.shape[1] * self.options.sequences
        return [(batch, steps, units), operands.h.shape, operands.c.shape]

    def _checked(self, arrays: Sequence[np.ndarray]) -> Operands:
        given, is_gru = Operands(*arrays), self.options.is_gru
        if np.ndim(given.x) != 3 or np.ndim(given.recurrent) != 2:
            raise ValueError(
                f"`x` must be (batch, steps, features), and `recurrent` a matrix. Received: {np.shape(given.x)}"
            )
        (batch, steps, features), units = given.x.shape, len(given.recurrent)
        width, mask = units * (3 if is_gru else 4), (batch, steps if given.mask.shape[-1] else 0)
        shapes = [
            given.x.shape,
            mask,
            (batch, units),
            (batch, 0 if is_gru else units),
            (features, width),
            (units, width),
        ]
        return Operands(*map(library.checked, Operands._fields, given, [*shapes, (2, width) if is_gru else (width,)]))

    def _problem(self, operands: Operands, tape: "_Tape | None" = None, *results: np.ndarray) -> _Problem:
        (batch, steps, features), units, options = operands.x.shape, len(operands.recurrent), self.options
        work = batch * steps * (features + units + 32) * 4 * units
        threads = library.threads_for(work, min(options.threads, batch // _MIN_ROWS_PER_THREAD))
        arrays = [operands.x, operands.mask, *operands[4:], tape.memory if tape else None, *results]
        places = [None if each is None or not each.size else each.ctypes.data for each in arrays]
        return _Problem(
            batch, steps, features, units, options.is_gru, options.reverse, threads, library.widest(), *places
        )


def _run(problem: _Problem, backward: bool) -> None:
    if library.loaded().keras_seq_run(ctypes.byref(problem), ctypes.c_int64(backward)):
        raise MemoryError(f"There is not enough memory for {problem.batch} sequences and {problem.units} units.")


def _copy(array: np.ndarray) -> np.ndarray:
    copy = library.aligned(array.shape)
    copy[...] = array
    return copy


class _Tape:
    """Its memory is used again, since the system takes as long to hand out fresh pages as a pass takes to fill them."""

    _spare: ClassVar[collections.deque[np.ndarray]] = collections.deque(maxlen=16)
    _lock = threading.Lock()

    def __init__(self, size: int, shape: tuple[int, ...]) -> None:
        with self._lock:
            spare = [self._spare.pop() for _ in range(len(self._spare))]
            fitting = sorted((each for each in spare if size <= each.size), key=len)
            # If none is large enough, all are let go, so that memory does not pile up as sequences grow.
            self._spare.extend(each for each in spare if fitting and each is not fitting[0])
        del spare
        self.memory, self.shape = fitting[0] if fitting else library.aligned((size,)), shape
        weakref.finalize(self, self._spare.append, self.memory)
