"""The random generators outside a model: the global ones, the data's own, and the positions of our loaders."""

import random
import sys
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_seq._core.loader import Loader, Position
from keras_seq._core.types import Config, Data, Nest

#: A generator of Python, NumPy or PyTorch, the module `random` or `np.random`, or a loader's `Position`.
RandomGenerator: TypeAlias = Any
#: Checkpoints hold the states under these names.
GeneratorsByName: TypeAlias = dict[str, RandomGenerator]


def global_generators() -> GeneratorsByName:
    """Those of Python and NumPy, and those of PyTorch if it has been imported."""
    found: GeneratorsByName = {"python": random, "numpy": np.random}
    torch = sys.modules.get("torch")
    if torch:
        found["torch"] = torch.default_generator
        for device, generator in enumerate(torch.cuda.default_generators):
            found[f"cuda {device}"] = generator
    return found


def held_by(data: Data) -> GeneratorsByName:
    """The generators among the attributes of a `PyDataset`, or of a `DataLoader` and its dataset and sampler."""
    owners = {"data": data, "dataset": getattr(data, "dataset", None), "sampler": getattr(data, "sampler", None)}
    found = {}
    for owner_name, owner in owners.items():
        for name, value in getattr(owner, "__dict__", {}).items():
            if _is_generator(value):
                found[f"{owner_name}.{name}"] = value
    return found


def _is_generator(value: object) -> bool:
    if isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
        return True
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Generator)


def positions_of(loaders: list[Loader]) -> GeneratorsByName:
    """The loaders' positions, which decide their order as a generator's state would."""
    return {f"loader {number}": loader.position for number, loader in enumerate(loaders)}


def get_states(generators: GeneratorsByName) -> Config:
    """The state of each generator, as a nest that a checkpoint can hold."""
    return {name: _get_state(generator) for name, generator in generators.items()}


def set_states(generators: GeneratorsByName, states: Config) -> None:
    """Sets the generators for which there is a state, and leaves the others."""
    for name, generator in generators.items():
        if name in states:
            _set_state(generator, states[name])


def changed_states(before: Config, after: Config) -> Config:
    """The states in `after` that are not as in `before`."""
    return {name: state for name, state in after.items() if name not in before or not _are_equal(before[name], state)}


def _are_equal(state: Nest, other: Nest) -> bool:
    return all(map(np.array_equal, keras.tree.flatten(state), keras.tree.flatten(other)))


def _is_pythons(generator: RandomGenerator) -> bool:
    return generator is random or isinstance(generator, random.Random)


def _is_numpys_legacy(generator: RandomGenerator) -> bool:
    return generator is np.random or isinstance(generator, np.random.RandomState)


def _get_state(generator: RandomGenerator) -> Nest:
    if _is_pythons(generator):
        version, words, next_gaussian = generator.getstate()
        return [version, np.array(words, "uint32"), next_gaussian]
    if _is_numpys_legacy(generator):
        return generator.get_state(legacy=False)
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, Position):
        return generator.get_state()
    return generator.get_state().numpy()  # PyTorch's state is a tensor.


def _set_state(generator: RandomGenerator, state: Nest) -> None:
    if _is_pythons(generator):
        version, words, next_gaussian = state
        generator.setstate((version, tuple(words.tolist()), next_gaussian))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif _is_numpys_legacy(generator) or isinstance(generator, Position):
        generator.set_state(state)
    else:
        generator.set_state(sys.modules["torch"].from_numpy(np.array(state)))
