"""Keeps BLAS to one thread for factorisations.

Their threads wait for each other at every step. That gains little on matrices of our sizes, and with another program
on the cores it makes them take tens of times as long.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

import threadpoolctl


class _SharedLimit:
    """The limit holds for the whole process, so of several fits at once the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._restoring = contextlib.ExitStack()

    def hold(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._restoring.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._restoring.close()


_LIMIT = _SharedLimit()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """A context, or a decorator."""
    _LIMIT.hold()
    try:
        yield
    finally:
        _LIMIT.release()


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    """Finding them reads the list of all loaded libraries."""
    return threadpoolctl.ThreadpoolController()
