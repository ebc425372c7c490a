"""Holds back Ctrl-C and SIGTERM until training reaches a point where it can be saved."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any


class Interrupts:
    """Handles both signals until `close`. A second Ctrl-C is not held back.

    Args:
        is_needed: Says whether the run is still going. If it died of an exception, signals pass straight through.
    """

    def __init__(self, is_needed: Callable[[], bool]) -> None:
        self._is_needed = is_needed
        self._previous: dict[int, Any] = {}
        #: The signal, or the exception, that is being held back.
        self.pending: int | KeyboardInterrupt | None = None
        self.delivered = False
        if threading.current_thread() is threading.main_thread():  # Python lets no other thread handle signals.
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        impatient = self.pending is not None and number == signal.SIGINT
        if self.pending is None or impatient:
            self.pending = number
        if impatient or not self._is_needed():
            self.deliver()

    def close(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._previous.items():
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, handler)

    def deliver(self) -> None:
        """Closes, and lets what was held back take its usual course."""
        self.close()
        pending, self.pending = self.pending, None
        self.delivered = True
        if isinstance(pending, KeyboardInterrupt):
            raise pending
        if pending is not None:
            signal.raise_signal(pending)
            if signal.getsignal(pending) == signal.SIG_DFL:  # Process 1 of a container outlives the default action.
                raise SystemExit(128 + pending)
