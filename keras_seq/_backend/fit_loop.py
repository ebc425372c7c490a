"""The running `fit`, as `Checkpoint` alone needs to see it."""

import inspect
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

import keras

from keras_seq._backend.internals import calling_list


class FitLoop:
    """The call of `fit` that is running a callback.

    Keras tells a callback nothing about the data, and nothing of an exception that ends `fit`. Both are within reach
    only through the frame of `fit`. A variable that another Keras does not have there is None here.
    """

    def __init__(self, frame: FrameType, callback_list: keras.callbacks.CallbackList) -> None:
        self._frame: FrameType | None = frame
        self.callback_list = callback_list
        #: Unlike a callback's `model`, reading this does not bring JAX's state back into the variables.
        self.model = callback_list.model
        local = frame.f_locals
        self.data, self.validation_data = local.get("x"), local.get("validation_data")
        self.targets = local.get("y"), local.get("sample_weight")
        self.settings = {name: local.get(name) for name in ("batch_size", "shuffle", "class_weight")}
        self.initial_epoch = int(local.get("initial_epoch") or 0)
        self.epoch_iterator = local.get("epoch_iterator")

    @classmethod
    def current(cls) -> Self | None:
        """The innermost `fit` on this thread's stack."""
        callback_list = calling_list()
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if callback_list and frame.f_code.co_name == "fit" and frame.f_locals.get("self") is callback_list.model:
                return cls(frame, callback_list)
        return None

    def validation_iterator(self) -> object:
        """What reads `validation_data`. It exists from the first validation on."""
        return getattr(self.model, "_eval_epoch_iterator", None)

    def is_running(self) -> bool:
        tops = sys._current_frames().values()
        return any(frame is self._frame for top in tops for frame, _ in traceback.walk_stack(top))

    def start_at_epoch(self, epoch: int | None) -> None:
        """Overrides `initial_epoch`, for this and every later `fit`, until called with None."""
        self.model._initial_epoch = epoch

    def watch(self, on_exit: Callable[[], None]) -> None:
        """Calls `on_exit` if `fit` ends before `unwatch`. It slows Python down, and gives way to a debugger."""

        def trace(frame: FrameType, event: str, argument: object) -> Any:
            if event == "return":
                on_exit()
            return trace

        if self._frame and sys.gettrace() is None:
            self._frame.f_trace, self._frame.f_trace_lines = trace, False
            sys.settrace(_ignore)  # Python calls a frame's own trace function only while the thread has one.

    def unwatch(self) -> None:
        if sys.gettrace() is _ignore:
            sys.settrace(None)
            if self._frame:
                self._frame.f_trace = None

    def close(self) -> None:
        """Lets go of the frame, which holds the data's iterators."""
        self.unwatch()
        self._frame = self.epoch_iterator = None


def _ignore(frame: FrameType, event: str, argument: object) -> None:
    return None
