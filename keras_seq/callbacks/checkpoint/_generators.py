"""The random generators outside a model: the global ones, the data's own, and the positions of our loaders."""

import random
import sys
from collections.abc import Collection
from typing import Any

import keras
import numpy as np

from keras_seq._core.loader import Loader, Position
from keras_seq._core.types import Config, Data


def global_ones() -> dict[str, object]:
    found: dict[str, object] = {"python": random, "numpy": np.random}
    if torch := sys.modules.get("torch"):
        found["torch"] = torch.default_generator
        found |= {f"cuda {i}": each for i, each in enumerate(torch.cuda.default_generators)}
    return found


def held_by(data: Data) -> dict[str, object]:
    """Those among the attributes of a `PyDataset`, or of a `DataLoader` and its parts."""
    torch = sys.modules.get("torch")
    kinds = (random.Random, np.random.RandomState, np.random.Generator, *([torch.Generator] if torch else []))
    owners = {"data": data, **{name: getattr(data, name, None) for name in ("dataset", "sampler")}}
    attributes = {
        f"{place}.{name}": value
        for place, owner in owners.items()
        for name, value in getattr(owner, "__dict__", {}).items()
    }
    return {name: value for name, value in attributes.items() if isinstance(value, kinds)}


def positions_of(loaders: list[Loader]) -> dict[str, object]:
    return {f"loader {i}": loader.position for i, loader in enumerate(loaders)}


def get_states(generators: dict[str, Any]) -> Config:
    states: Config = {}
    for name, each in generators.items():
        if each is random or isinstance(each, random.Random):
            version, words, spare = each.getstate()
            states[name] = [version, np.array(words, "uint32"), spare]
        elif each is np.random or isinstance(each, np.random.RandomState):
            states[name] = each.get_state(legacy=False)
        elif isinstance(each, np.random.Generator):
            states[name] = each.bit_generator.state
        else:
            states[name] = each.get_state() if isinstance(each, Position) else each.get_state().numpy()
    return states


def set_states(generators: dict[str, Any], states: Config, but: Collection[str] = ()) -> None:
    for name in (generators.keys() & states.keys()) - set(but):
        each, state = generators[name], states[name]
        if each is random or isinstance(each, random.Random):
            each.setstate((state[0], tuple(state[1].tolist()), state[2]))
        elif isinstance(each, np.random.Generator):
            each.bit_generator.state = state
        elif isinstance(state, np.ndarray):
            each.set_state(sys.modules["torch"].from_numpy(np.array(state)))
        else:
            each.set_state(state)


def changes(before: Config, after: Config) -> Config:
    """The states in `after` that are not as in `before`."""

    def is_same(name: str) -> bool:
        return name in before and all(map(np.array_equal, *map(keras.tree.flatten, (before[name], after[name]))))

    return {name: state for name, state in after.items() if not is_same(name)}
