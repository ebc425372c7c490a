"""The state of callbacks and of other objects that a checkpoint carries."""

import collections
import copy
import itertools
import numbers
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras

from keras_seq._backend.internals import CALLBACK_STATE
from keras_seq._core.loader import Position
from keras_seq._core.types import Config, Logs, Nest


def is_trackable(thing: object) -> bool:
    return isinstance(thing, tuple(CALLBACK_STATE)) or (hasattr(thing, "get_state") and hasattr(thing, "set_state"))


def by_name(things: Iterable[Any]) -> Config:
    """Names that do not change when the callbacks are listed in another order."""
    named: Config = {}
    counts: collections.Counter[str] = collections.Counter()
    for thing in {id(thing): thing for thing in things}.values():
        name = "Order" if isinstance(thing, Position) else type(thing).__name__  # As in stored checkpoints.
        if isinstance(thing, tuple(CALLBACK_STATE)) and hasattr(thing, "monitor"):
            name += f"({thing.monitor})"
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name} {counts[name]}"] = thing
    return named


def get_state(thing: Any) -> Nest:
    if hasattr(thing, "get_state"):
        return thing.get_state()
    names = next(names for kind, names in CALLBACK_STATE.items() if isinstance(thing, kind))
    state = {name: getattr(thing, name) for name in names if hasattr(thing, name)}
    if isinstance(thing, keras.callbacks.CSVLogger) and Path(thing.filename).is_file():
        state["text"] = Path(thing.filename).read_bytes().decode("latin-1")
    return state


def set_state(thing: Any, state: Nest) -> None:
    if hasattr(thing, "set_state"):
        thing.set_state(state)
        return
    vars(thing).update({name: value for name, value in state.items() if name != "text"})
    if "text" in state:
        _restore_log(thing, state["text"].encode("latin-1"))


def _restore_log(logger: keras.callbacks.CSVLogger, saved: bytes) -> None:
    """Puts back the rows that the logger has just wiped, and drops those of epochs that will run again."""
    path = Path(logger.filename)
    now = path.read_bytes() if path.exists() else b""
    if logger.append and now.startswith(saved):
        # Rows that do not carry on the saved ones' count of epochs are from other runs that share the file.
        first_cells = [
            row.split(logger.sep.encode())[0] for row in saved.splitlines()[-1:] + now[len(saved) :].splitlines()
        ]
        epochs = [int(cell) if cell.isdigit() else -1 for cell in first_cells]
        if any(later != earlier + 1 for earlier, later in itertools.pairwise(epochs)):
            return
    elif logger.append and now:
        return
    logger.csv_file.close()
    path.write_bytes(saved)
    logger.csv_file, logger.append_header = path.open("a"), not saved


def is_foreign(thing: object) -> bool:
    """Whether it is the user's own, and has no way to hand over its state."""
    is_known = type(thing).__module__.startswith(("keras.", "keras_seq.")) and type(thing).__name__ != "LambdaCallback"
    return not (is_known or is_trackable(thing))


def numbers_in(things: Iterable[object]) -> dict[tuple[str, str], object]:
    """The attributes of foreign objects that are numbers. If one changes, the object has state that is not saved."""
    return {
        (type(thing).__name__, name): value
        for thing in filter(is_foreign, things)
        for name, value in vars(thing).items()
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and value == value
        if not (isinstance(thing, keras.Model) and name.startswith("_"))
    }


def identity(callback: keras.callbacks.Callback, hook: str) -> str:
    """Tells a callback in a later run by its class and by the code of one hook."""
    code = getattr(getattr(callback, hook), "__code__", None)
    return f"{type(callback).__name__} {zlib.crc32(code.co_code) if code else ''}"


def stops_again(callback: keras.callbacks.Callback, hook: str, count: int, logs: Logs) -> bool:
    """Repeats the call in which it stopped the run. One that judged the logs stops again, and a timer does not."""
    getattr(copy.copy(callback), hook)(count, dict(logs))
    stops, callback.model.stop_training = bool(callback.model.stop_training), False
    return stops
