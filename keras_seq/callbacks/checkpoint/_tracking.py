"""The state of callbacks and of other objects that a checkpoint carries."""

import collections
from collections.abc import Iterable
from typing import Any

import keras

from keras_seq._core.loader import Position
from keras_seq._core.types import Config, Nest

_STOCK_STATE = {
    keras.callbacks.EarlyStopping: ("wait", "stopped_epoch", "best", "best_weights", "best_epoch"),
    keras.callbacks.ReduceLROnPlateau: ("wait", "cooldown_counter", "best"),
    keras.callbacks.ModelCheckpoint: ("best",),
}


def is_trackable(thing: object) -> bool:
    return isinstance(thing, tuple(_STOCK_STATE)) or (hasattr(thing, "get_state") and hasattr(thing, "set_state"))


def by_name(things: Iterable[Any]) -> Config:
    """Names that do not change when the callbacks are listed in another order."""
    named: Config = {}
    counts: collections.Counter[str] = collections.Counter()
    for thing in {id(thing): thing for thing in things}.values():
        is_stock = isinstance(thing, tuple(_STOCK_STATE))
        kind = "Order" if isinstance(thing, Position) else type(thing).__name__  # As in stored checkpoints.
        name = f"{kind}({thing.monitor})" if is_stock else kind
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name} {counts[name]}"] = thing
    return named


def get_state(thing: Any) -> Nest:
    if isinstance(thing, Position):
        return {"seed": thing.seed, "next_pass": thing.next_pass}
    if hasattr(thing, "get_state"):
        return thing.get_state()
    names = next(names for kind, names in _STOCK_STATE.items() if isinstance(thing, kind))
    return {name: getattr(thing, name) for name in names if hasattr(thing, name)}


def set_state(thing: Any, state: Nest) -> None:
    if isinstance(thing, Position):
        thing.seed = state["seed"]
        thing.seek(state["next_pass"])
    elif hasattr(thing, "set_state"):
        thing.set_state(state)
    else:
        vars(thing).update(state)
