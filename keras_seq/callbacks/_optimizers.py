"""Finds a model's optimizers, wherever it keeps them, and reads and sets their learning rates.

An optimizer's "place" says where it is kept: `optimizer` or `critic_optimizer` for an attribute of the model,
`optimizers_0` for an item of a list or dict there, and `2.optimizer` for an attribute of its layer number 2.
Checkpoints hold optimizers under their places.
"""

import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

import keras

from keras_seq._backend.internals import all_layers, attributes_of, inner_optimizers

#: One of Keras's, or a `torch.optim.Optimizer`.
Optimizer: TypeAlias = Any

#: The place of the optimizer that the model was compiled with.
COMPILED_PLACE = "optimizer"
# A longer list or dict holds data, and searching it would take time.
_MAX_ITEMS_SEARCHED = 100


def held_by(model: keras.Model) -> dict[str, Optimizer]:
    """Each optimizer that the model or a layer has as an attribute, or in a list or dict there, by its first place."""
    found: dict[str, Optimizer] = {}
    seen_ids = set()
    for number, layer in enumerate(all_layers(model)):
        prefix = f"{number}." if number else ""
        for name, value in _attributes_and_their_items(layer):
            if _is_optimizer(value) and id(value) not in seen_ids:
                seen_ids.add(id(value))
                found[prefix + name] = value
    return found


def _attributes_and_their_items(layer: keras.Layer) -> Iterator[tuple[str, object]]:
    """Yields names and values. `optimizer` comes first, so that the compiled one keeps that place if it has two."""
    attributes = attributes_of(layer)
    for name in sorted(attributes, key=lambda name: name != COMPILED_PLACE):
        value = attributes[name]
        if isinstance(value, dict):
            for key in list(value)[:_MAX_ITEMS_SEARCHED]:
                yield f"{name}_{key}", value[key]
        elif isinstance(value, list | tuple):
            for index in range(min(len(value), _MAX_ITEMS_SEARCHED)):
                yield f"{name}_{index}", value[index]
        else:
            yield name, value


def _is_optimizer(value: object) -> bool:
    if isinstance(value, keras.Optimizer):
        return True
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.optim.Optimizer)


def all_inner_optimizers(model: keras.Model) -> dict[str, Optimizer]:
    """Each optimizer that updates weights, under the place of the one that holds it and its number there."""
    found = {}
    for place, outer in held_by(model).items():
        for number, optimizer in enumerate(inner_optimizers(outer)):
            found[f"{place} {number}"] = optimizer
    return found


def with_plain_rates(model: keras.Model) -> dict[str, Optimizer]:
    """Those of `all_inner_optimizers` whose learning rate is a number, and not a schedule."""
    optimizers = all_inner_optimizers(model)
    return {name: optimizer for name, optimizer in optimizers.items() if not follows_schedule(optimizer)}


def in_use(model: keras.Model) -> dict[str, Optimizer]:
    """The optimizers that train the model: the compiled ones by their `name`, and others by their place.

    `compile` gives every model an `optimizer`, wanted or not. So one that stands beside others, or belongs to an inner
    model, counts only once it has made a step.
    """
    held = held_by(model)
    has_own_optimizers = any(not _is_set_by_compile(place) for place in held)
    named = {}
    for place, optimizer in held.items():
        may_be_idle = _is_set_by_compile(place) and (has_own_optimizers or place != COMPILED_PLACE)
        if may_be_idle and not steps_of(optimizer):
            continue
        named.update(_inner_optimizers_by_name(place, optimizer))
    return named


def _is_set_by_compile(place: str) -> bool:
    attribute = place.rpartition(".")[2]
    return attribute == COMPILED_PLACE


def _inner_optimizers_by_name(place: str, optimizer: Optimizer) -> dict[str, Optimizer]:
    inner = inner_optimizers(optimizer)
    if place == COMPILED_PLACE:
        return {each.name: each for each in inner}
    if len(inner) == 1:
        return {place: inner[0]}
    return {f"{place}_{each.name}": each for each in inner}


def steps_of(optimizer: Optimizer) -> int:
    """How many gradients it has been given. `iterations` counts updates, of which an accumulating one makes fewer."""
    if isinstance(optimizer, keras.Optimizer):
        updates = int(keras.ops.convert_to_numpy(optimizer.iterations))
        return updates * (optimizer.gradient_accumulation_steps or 1)
    # PyTorch counts steps for each parameter. Some of its optimizers do not, but have state only after a step.
    counts = [int(state.get("step", 1)) for state in optimizer.state.values()]
    return max(counts, default=0)


def follows_schedule(optimizer: Optimizer) -> bool:
    """Whether its learning rate comes from a schedule or a function, and so cannot be set."""
    return isinstance(optimizer, keras.Optimizer) and not isinstance(optimizer.learning_rate, keras.Variable)


def rate_of(optimizer: Optimizer) -> float:
    """Its current learning rate. For one of PyTorch's, that of its first group of parameters."""
    if isinstance(optimizer, keras.Optimizer):
        return float(keras.ops.convert_to_numpy(optimizer.learning_rate))
    return float(optimizer.param_groups[0]["lr"])


def set_rate(optimizer: Optimizer, rate: float) -> None:
    """Sets the learning rate. The rates of PyTorch's groups of parameters keep their proportions."""
    if isinstance(optimizer, keras.Optimizer):
        optimizer.learning_rate = rate
        return
    old_rate = rate_of(optimizer)
    for group in optimizer.param_groups:
        proportion = group["lr"] / old_rate if old_rate else 1
        group["lr"] = rate * proportion


def scale_rate(optimizer: Optimizer, factor: float) -> None:
    """Multiplies the learning rate by `factor`."""
    set_rate(optimizer, rate_of(optimizer) * factor)


def learning_rate_logs(model: keras.Model) -> dict[str, float]:
    """The current rates, under the names that Keras's own callbacks log them by."""
    optimizers = in_use(model)
    if len(optimizers) == 1:
        (optimizer,) = optimizers.values()
        return {"learning_rate": rate_of(optimizer)}
    return {f"learning_rate_{name}": rate_of(optimizer) for name, optimizer in optimizers.items()}
