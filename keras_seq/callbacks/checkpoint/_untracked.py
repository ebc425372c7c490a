"""What can still be learnt about the user's own callbacks and models that have no `get_state`."""

import copy
import numbers
import zlib
from collections.abc import Iterable

import keras

from keras_seq._core.types import Logs
from keras_seq.callbacks.checkpoint._tracking import is_trackable

#: The values of attributes, by the name of the object's class and the name of the attribute.
NumericAttributes = dict[tuple[str, str], object]


def is_untracked(thing: object) -> bool:
    """Whether it is the user's own, and has no way to hand over its state."""
    is_from_library = type(thing).__module__.startswith(("keras.", "keras_seq."))
    runs_user_code = not is_from_library or type(thing).__name__ == "LambdaCallback"
    return runs_user_code and not is_trackable(thing)


def numeric_attributes(things: Iterable[object]) -> NumericAttributes:
    """The attributes of untracked objects that are numbers. If one changes, the object has state that is not saved."""
    found: NumericAttributes = {}
    for thing in filter(is_untracked, things):
        for name, value in vars(thing).items():
            belongs_to_keras = isinstance(thing, keras.Model) and name.startswith("_")
            if _is_comparable_number(value) and not belongs_to_keras:
                found[type(thing).__name__, name] = value
    return found


def _is_comparable_number(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    is_nan = value != value
    return not is_nan


def classes_with_changes(before: NumericAttributes, after: NumericAttributes) -> set[str]:
    """The names of the classes that have an attribute with another value in `after` than in `before`."""
    changed = [key for key in before.keys() & after.keys() if before[key] != after[key]]
    return {class_name for class_name, _ in changed}


def fingerprint(callback: keras.callbacks.Callback, hook: str) -> str:
    """A text by which a later run recognises a callback: its class, and a digest of the code of one hook."""
    code = getattr(getattr(callback, hook), "__code__", None)
    digest = zlib.crc32(code.co_code) if code else ""
    return f"{type(callback).__name__} {digest}"


def stops_again(callback: keras.callbacks.Callback, hook: str, epoch_or_batch: int, logs: Logs) -> bool:
    """Repeats, on a copy of the callback, the call in which it stopped the run. Returns whether it stops it again.

    One that judged the logs does, and a timer does not.
    """
    hook_of_copy = getattr(copy.copy(callback), hook)
    hook_of_copy(epoch_or_batch, dict(logs))
    has_stopped = bool(callback.model.stop_training)
    callback.model.stop_training = False
    return has_stopped
