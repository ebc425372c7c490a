"""Gives our callbacks their turns, so that their places in the user's list do not change the result."""

import enum

import keras

from keras_seq._backend.internals import calling_list

_RATE_LOGGERS = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)


class Turn(enum.IntEnum):
    """What a callback does at the end of a step or an epoch. A callback of ours has one as `_turn`."""

    SETS_WEIGHTS = enum.auto()
    SCORES = enum.auto()
    #: Logs a score only where nothing else has.
    FILLS_IN = enum.auto()
    SETS_RATES = enum.auto()
    OTHER = enum.auto()


def in_order(callbacks: list[keras.callbacks.Callback]) -> list[keras.callbacks.Callback]:
    """Ours go first, so that all others can read what they log. The others keep their order."""
    ordered = sorted(callbacks, key=_turn_of)
    # Keras's own rate callbacks log the rate as they find it, so ours change it after them.
    places = [place for place, callback in enumerate(ordered) if isinstance(callback, _RATE_LOGGERS)]
    if not places:
        return ordered
    early = ordered[: places[-1] + 1]
    return sorted(early, key=lambda callback: _turn_of(callback) is Turn.SETS_RATES) + ordered[len(early) :]


def take_turns() -> None:
    """Inside `on_epoch_begin`, orders the callbacks of this `fit` for all later hooks."""
    if (callback_list := calling_list()) is not None:
        callback_list.callbacks = in_order(callback_list.callbacks)


def _turn_of(callback: keras.callbacks.Callback) -> Turn:
    turn = getattr(callback, "_turn", None)
    return turn if isinstance(turn, Turn) else Turn.OTHER
