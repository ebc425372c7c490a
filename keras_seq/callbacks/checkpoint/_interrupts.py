"""Holds back Ctrl-C and SIGTERM until training reaches a point where it can be saved."""

import signal
import threading
from collections.abc import Callable
from types import FrameType

_Handler = Callable[[int, FrameType | None], object] | int | None
# A shell reports a process that a signal has killed by this plus the signal's number.
_SIGNAL_EXIT_BASE = 128


class Interrupts:
    """Handles both signals until `close`. A second Ctrl-C is not held back.

    Args:
        is_running: Says whether the run is still going. If it died of an exception, signals pass straight through.

    Attributes:
        pending: The signal's number, or the exception, that is being held back.
        was_delivered: Whether `deliver` has been called.
    """

    def __init__(self, is_running: Callable[[], bool]) -> None:
        self._is_running = is_running
        self._previous_handlers: dict[int, _Handler] = {}
        self.pending: int | KeyboardInterrupt | None = None
        self.was_delivered = False
        if not _can_handle_signals():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            # None stands for a handler that was not set from Python, and so could not be put back.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._previous_handlers[number] = signal.signal(number, self._handle)

    def close(self) -> None:
        """Puts the previous handlers back, unless somebody has replaced ours since."""
        if not _can_handle_signals():
            return
        for number, handler in self._previous_handlers.items():
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler)

    def deliver(self) -> None:
        """Closes, and lets what was held back take its usual course."""
        self.close()
        pending = self.pending
        self.pending = None
        self.was_delivered = True
        if pending is None:
            return
        if isinstance(pending, KeyboardInterrupt):
            raise pending
        signal.raise_signal(pending)
        if signal.getsignal(pending) == signal.SIG_DFL:  # Process 1 of a container outlives the default action.
            raise SystemExit(_SIGNAL_EXIT_BASE + pending)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_second_interrupt = self.pending is not None and number == signal.SIGINT
        if self.pending is None or is_second_interrupt:
            self.pending = number
        if is_second_interrupt or not self._is_running():
            self.deliver()


def _can_handle_signals() -> bool:
    """Python lets only the main thread set a handler."""
    return threading.current_thread() is threading.main_thread()
