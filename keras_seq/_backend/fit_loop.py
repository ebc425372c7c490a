"""Looks into the running `fit` and steers it, in ways that `Checkpoint` alone needs."""

import inspect
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

import keras

from keras_seq._backend import callback_list
from keras_seq._core.types import Logs, Nest

#: Is called in place of a function, with that function and then its arguments.
Wrapper = Callable[..., Nest]
_TraceFunction = Callable[[FrameType, str, Any], Any]


class FitLoop:
    """The call of `fit` that is running a callback.

    Keras tells a callback nothing about the data, and nothing of an exception that ends `fit`. Both are within reach
    only through the frame of `fit`. A variable that another Keras does not have there is None here.

    Attributes:
        model: The model. Unlike a callback's `model`, reading this does not bring JAX's state back into the variables.
        data: The `x` of `fit`.
        y, sample_weight, validation_data, batch_size, shuffle, class_weight, initial_epoch: Its other arguments.
        epoch_iterator: The object through which it reads `data`.
    """

    def __init__(self, frame: FrameType, callbacks: keras.callbacks.CallbackList) -> None:
        self._frame: FrameType | None = frame
        self._callback_list = callbacks
        self.model = callbacks.model
        variables = frame.f_locals
        self.data = variables.get("x")
        self.y = variables.get("y")
        self.sample_weight = variables.get("sample_weight")
        self.validation_data = variables.get("validation_data")
        self.batch_size = variables.get("batch_size")
        self.shuffle = variables.get("shuffle")
        self.class_weight = variables.get("class_weight")
        self.initial_epoch = int(variables.get("initial_epoch") or 0)
        self.epoch_iterator = variables.get("epoch_iterator")

    @classmethod
    def current(cls) -> Self | None:
        """Inside a hook, the `fit` that called it. None if there is none on this thread's stack."""
        callbacks = callback_list.current()
        if callbacks is None:
            return None
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if frame.f_code.co_name == "fit" and frame.f_locals.get("self") is callbacks.model:
                return cls(frame, callbacks)
        return None

    def validation_iterator(self) -> object:
        """The object through which `fit` reads `validation_data`. It exists from the first validation on."""
        return getattr(self.model, "_eval_epoch_iterator", None)

    def is_running(self) -> bool:
        """Whether this `fit` is still on the stack of any thread."""
        for innermost in sys._current_frames().values():
            if any(frame is self._frame for frame, _ in traceback.walk_stack(innermost)):
                return True
        return False

    def start_at_epoch(self, epoch: int | None) -> None:
        """Overrides `initial_epoch`, for this and every later `fit`, until called with None."""
        self.model._initial_epoch = epoch

    def stop(self) -> None:
        """Ends training after this step, and also a validation that is under way."""
        self.model.stop_training = True
        self.model.stop_evaluating = True

    def get_callbacks(self) -> list[keras.callbacks.Callback]:
        """The callbacks that `fit` calls, with those that Keras has added."""
        return list(self._callback_list.callbacks)

    def set_callbacks(self, callbacks: list[keras.callbacks.Callback]) -> None:
        """Makes `fit` call these callbacks from the next hook on."""
        self._callback_list.callbacks = callbacks

    def route_hooks_through(self, callback: keras.callbacks.Callback) -> None:
        """Inside `on_train_begin`, makes `callback` the last to begin, and the only one to get later hooks."""
        # `fit` is still walking the old list, so it reaches what is appended to that.
        self._callback_list.callbacks.append(callback)
        self.set_callbacks([callback])

    def is_own_validation(self, evaluate_options: dict[str, object]) -> bool:
        """Whether a call of `evaluate` with these keyword arguments comes from `fit`, and not from a callback."""
        return evaluate_options.get("callbacks") is self._callback_list

    def watch(self, on_exit: Callable[[], None]) -> None:
        """Calls `on_exit` if `fit` ends before `unwatch`. It slows Python down, and gives way to a debugger."""

        def trace(frame: FrameType, event: str, argument: object) -> _TraceFunction:
            if event == "return":
                on_exit()
            return trace

        if self._frame and sys.gettrace() is None:
            self._frame.f_trace = trace
            self._frame.f_trace_lines = False
            sys.settrace(_trace_nothing)  # Python calls a frame's own trace function only while the thread has one.

    def unwatch(self) -> None:
        """Undoes `watch`."""
        if sys.gettrace() is not _trace_nothing:
            return
        sys.settrace(None)
        if self._frame:
            self._frame.f_trace = None

    def close(self) -> None:
        """Lets go of the frame, which holds the data's iterators."""
        self.unwatch()
        self._frame = None
        self.epoch_iterator = None


class StepInterceptor:
    """Sends each training step and each validation of a `fit` through a wrapper, until `close`.

    No hook can skip a step, or learn that a step or a validation has raised. So this replaces the model's
    `train_function` and `evaluate`.
    """

    def __init__(self, loop: FitLoop, step_wrapper: Wrapper, validation_wrapper: Wrapper) -> None:
        self._loop = loop
        self._step_wrapper = step_wrapper
        self._validation_wrapper = validation_wrapper
        model = loop.model
        model.make_train_function()
        self._train_function = model.train_function
        self._evaluate = model.evaluate
        #: What the user may have set on this very model, in place of the method of its class.
        self._instance_evaluate = vars(model).get("evaluate")
        model.train_function = self._wrapped_train_function
        vars(model)["evaluate"] = self._wrapped_evaluate

    def close(self) -> None:
        """Gives the model its own functions back."""
        model = self._loop.model
        if model.train_function == self._wrapped_train_function:  # A callback may have compiled the model again.
            model.train_function = self._train_function
        del vars(model)["evaluate"]
        if self._instance_evaluate:
            vars(model)["evaluate"] = self._instance_evaluate

    def _wrapped_train_function(self, *arguments: object) -> Nest:
        return self._step_wrapper(self._train_function, *arguments)

    def _wrapped_evaluate(self, *arguments: object, **options: object) -> Nest:
        if self._loop.is_own_validation(options):
            return self._validation_wrapper(self._evaluate, *arguments, **options)
        return self._evaluate(*arguments, **options)


def result_of_skipped_step(logs: Logs, arguments: tuple[object, ...]) -> Nest:
    """What a step wrapper returns to report `logs` without training. On JAX, a step also hands on the model's state."""
    if keras.backend.backend() == "jax":
        state = arguments[0]
        return logs, state
    return logs


def _trace_nothing(frame: FrameType, event: str, argument: object) -> None:
    return None
