"""Finds the `CallbackList` that is calling a hook.

Keras gives a callback its model and some parameters, and neither leads to the other callbacks. So the list is looked
up on the call stack. This can go when Keras hands it to callbacks.
"""

import inspect
import traceback
from collections.abc import Callable

import keras
from keras.callbacks import Callback


def current() -> keras.callbacks.CallbackList | None:
    """Inside a hook, the list that called it. None if the hook was called by hand."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        is_hook = frame.f_code.co_name.startswith(("on_", "_on_"))
        if not is_hook:
            continue
        caller = frame.f_locals.get("self")
        if isinstance(caller, keras.callbacks.CallbackList):
            return caller
    return None


def fellow_callbacks(callback: Callback) -> list[Callback]:
    """Inside a hook of `callback`, all the callbacks of its `fit`, itself included. Empty outside one."""
    callback_list = current()
    if callback_list is None:
        return []
    found: list[Callback] = []
    for listed in callback_list.callbacks:
        # One that passes its hooks on, as Checkpoint's supervisor does, stands for its own `callbacks`.
        found.extend(getattr(listed, "callbacks", [listed]))
    return found if callback in found else []


def reorder(sort: Callable[[list[Callback]], list[Callback]]) -> None:
    """Inside a hook, sorts the callbacks of its `fit` for all later hooks. Keras has no priorities for them."""
    callback_list = current()
    if callback_list is not None:
        callback_list.callbacks = sort(callback_list.callbacks)
