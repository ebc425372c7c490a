"""Sorts our callbacks by what they do, so that their places in the user's list do not change the result."""

import enum

import keras
from keras.callbacks import Callback

from keras_seq._backend import callback_list

_RATE_LOGGERS = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)


class Priority(enum.IntEnum):
    """What a callback does at the end of a step or an epoch, earliest first. Each of ours has a `_priority`."""

    SETS_WEIGHTS = enum.auto()
    SCORES = enum.auto()
    #: Logs a score only where nothing else has.
    FILLS_IN = enum.auto()
    SETS_RATES = enum.auto()
    OTHER = enum.auto()


def in_order(callbacks: list[Callback]) -> list[Callback]:
    """Ours go first, so that all others can read what they log. The others keep their order."""
    ordered = sorted(callbacks, key=_priority_of)
    # Keras's own rate callbacks log the rate as they find it, so ours change it after the last of them.
    logger_places = [place for place, callback in enumerate(ordered) if isinstance(callback, _RATE_LOGGERS)]
    if not logger_places:
        return ordered
    cut = logger_places[-1] + 1
    rate_setters = [callback for callback in ordered[:cut] if _priority_of(callback) is Priority.SETS_RATES]
    before_them = [callback for callback in ordered[:cut] if _priority_of(callback) is not Priority.SETS_RATES]
    return before_them + rate_setters + ordered[cut:]


def sort_callbacks_of_fit() -> None:
    """Inside `on_epoch_begin`, puts the callbacks of this `fit` in order for all later hooks."""
    callback_list.reorder(in_order)


def _priority_of(callback: Callback) -> Priority:
    priority = getattr(callback, "_priority", None)
    return priority if isinstance(priority, Priority) else Priority.OTHER
