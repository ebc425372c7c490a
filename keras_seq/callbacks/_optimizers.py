"""Finds a model's optimizers, wherever it keeps them, and reads and sets their learning rates."""

import sys
from typing import Any, TypeAlias

import keras

from keras_seq._backend.internals import all_layers, inner_optimizers

#: One of Keras's, or a `torch.optim.Optimizer`.
Optimizer: TypeAlias = Any


def held_by(model: keras.Model) -> dict[str, Optimizer]:
    """Each optimizer that the model or a layer has as an attribute, or in a list or dict there, by its place."""
    torch = sys.modules.get("torch")
    kinds = (keras.Optimizer, torch.optim.Optimizer) if torch else keras.Optimizer
    found: dict[int, tuple[str, Optimizer]] = {}
    for number, layer in enumerate(all_layers(model)):
        # TensorFlow lists every attribute again under names that begin with `_self_`.
        own = [item for item in vars(layer).items() if not item[0].startswith("_self_")]
        for name, value in sorted(own, key=lambda item: item[0] != "optimizer"):
            members = {"": value}
            if isinstance(value, list | tuple | dict):
                keys = list(value) if isinstance(value, dict) else range(len(value))
                members = {f"_{key}": value[key] for key in keys[:100]}  # A long one holds data.
            for suffix, member in members.items():
                if isinstance(member, kinds):
                    found.setdefault(id(member), (f"{number}.{name}{suffix}".removeprefix("0."), member))
    return dict(found.values())


def in_use(model: keras.Model) -> dict[str, Optimizer]:
    """The optimizers that train the model: the compiled ones by their `name`, and others by their attribute.

    `compile` gives every model an `optimizer`. Beside others, or in a part, that counts once it has made a step.
    """
    held = held_by(model)
    has_others = any(not _is_compiled(place) for place in held)
    named = {}
    for place, outer in held.items():
        if _is_compiled(place) and (has_others or place != "optimizer") and not steps_of(outer):
            continue
        inner = inner_optimizers(outer)
        for each in inner:
            named[each.name if place == "optimizer" else place if len(inner) == 1 else f"{place}_{each.name}"] = each
    return named


def _is_compiled(place: str) -> bool:
    return place.rpartition(".")[2] == "optimizer"


def steps_of(optimizer: Optimizer) -> int:
    """How many gradients it has been given. `iterations` counts updates, of which an accumulating one makes fewer."""
    if not isinstance(optimizer, keras.Optimizer):
        return max((int(state.get("step", 1)) for state in optimizer.state.values()), default=0)
    return int(keras.ops.convert_to_numpy(optimizer.iterations)) * (optimizer.gradient_accumulation_steps or 1)


def follows_schedule(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, keras.Optimizer) and not isinstance(optimizer.learning_rate, keras.Variable)


def rate_of(optimizer: Optimizer) -> float:
    if isinstance(optimizer, keras.Optimizer):
        return float(keras.ops.convert_to_numpy(optimizer.learning_rate))
    return float(optimizer.param_groups[0]["lr"])


def set_rate(optimizer: Optimizer, rate: float) -> None:
    if isinstance(optimizer, keras.Optimizer):
        optimizer.learning_rate = rate
        return
    first = rate_of(optimizer)
    for group in optimizer.param_groups:  # They keep their proportions.
        group["lr"] = rate * (group["lr"] / first) if first else rate


def learning_rate_logs(model: keras.Model) -> dict[str, float]:
    """The current rates, under the names that Keras's own callbacks log them by."""
    used = in_use(model)
    return {
        "learning_rate" if len(used) == 1 else f"learning_rate_{name}": rate_of(each) for name, each in used.items()
    }
