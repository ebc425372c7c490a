"""The state of the callbacks and other objects that a checkpoint carries."""

import collections
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import keras

from keras_seq._backend import stock_callbacks
from keras_seq._core.loader import Position
from keras_seq._core.types import Nest

#: An object with `get_state` and `set_state`, or one of Keras's callbacks whose state we know.
Trackable: TypeAlias = Any

#: The name under which checkpoints hold a loader's `Position`.
POSITION_NAME = "Order"
# The key under which the state of a `CSVLogger` holds its file, and an encoding that can hold any bytes.
_LOG_TEXT = "text"
_LOG_ENCODING = "latin-1"


def is_trackable(thing: object) -> bool:
    """Whether `get_state` and `set_state` can handle it."""
    has_own_methods = hasattr(thing, "get_state") and hasattr(thing, "set_state")
    return has_own_methods or stock_callbacks.has_state(thing)


def by_name(things: Iterable[Trackable]) -> dict[str, Trackable]:
    """Gives each distinct object a name that does not change when the callbacks are listed in another order."""
    distinct = {id(thing): thing for thing in things}
    named = {}
    counts: collections.Counter[str] = collections.Counter()
    for thing in distinct.values():
        name = _name_of(thing)
        counts[name] += 1
        if counts[name] > 1:
            name = f"{name} {counts[name]}"
        named[name] = thing
    return named


def _name_of(thing: Trackable) -> str:
    if isinstance(thing, Position):
        return POSITION_NAME
    if stock_callbacks.has_state(thing) and hasattr(thing, "monitor"):
        return f"{type(thing).__name__}({thing.monitor})"
    return type(thing).__name__


def get_state(thing: Trackable) -> Nest:
    """The object's state. That of a `CSVLogger` includes its file."""
    if hasattr(thing, "get_state"):
        return thing.get_state()
    state = stock_callbacks.get_state(thing)
    if isinstance(thing, keras.callbacks.CSVLogger) and Path(thing.filename).is_file():
        state[_LOG_TEXT] = Path(thing.filename).read_bytes().decode(_LOG_ENCODING)
    return state


def set_state(thing: Trackable, state: Nest) -> None:
    """Puts back what `get_state` returned."""
    if hasattr(thing, "set_state"):
        thing.set_state(state)
        return
    attributes = dict(state)
    log_text = attributes.pop(_LOG_TEXT, None)
    stock_callbacks.set_state(thing, attributes)
    if log_text is not None:
        _restore_log(thing, log_text.encode(_LOG_ENCODING))


def _restore_log(logger: keras.callbacks.CSVLogger, saved: bytes) -> None:
    """Puts back the rows that the logger has just wiped, and drops those of epochs that will run again."""
    path = Path(logger.filename)
    current = path.read_bytes() if path.exists() else b""
    if logger.append and _has_rows_of_other_runs(current, saved, logger.sep.encode()):
        return
    stock_callbacks.replace_log(logger, saved)


def _has_rows_of_other_runs(current: bytes, saved: bytes, separator: bytes) -> bool:
    """Whether a log holds anything but the saved rows, and after them rows that go on counting their epochs."""
    if not current.startswith(saved):
        return bool(current)
    last_saved_row = saved.splitlines()[-1:]
    later_rows = current[len(saved) :].splitlines()
    epochs = [_epoch_of(row, separator) for row in last_saved_row + later_rows]
    return any(later != earlier + 1 for earlier, later in itertools.pairwise(epochs))


def _epoch_of(row: bytes, separator: bytes) -> int:
    """The number in a row's first cell. The header counts as -1, since epoch 0 follows it."""
    first_cell = row.split(separator)[0]
    return int(first_cell) if first_cell.isdigit() else -1
