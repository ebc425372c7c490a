"""An entry's options: which a type takes, their aliases, and the variables in them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from keras_seq._core import checks
from keras_seq._core.types import Config, Json

MAX_DEPTH = 16


class Signature:
    """The options of a Keras layer class, or of a function `(x, name, **options)`."""

    def __init__(self, maker: Callable[..., Any], aliases: Mapping[str, str]) -> None:
        self.names, self.required, self.open = ["name"], list[str](), False
        if isinstance(maker, type):
            # A layer hands its `**kwargs` up to its base classes, and the last of those refuses what is left.
            inits = [vars(base)["__init__"] for base in maker.__mro__[:-1] if "__init__" in vars(base)]
            signatures = [list(inspect.signature(init).parameters.values())[1:] for init in inits]
        else:
            signatures = [list(inspect.signature(maker).parameters.values())[2:]]
        for level, parameters in enumerate(signatures):
            named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
            self.names += [p.name for p in named if p.name not in self.names]
            self.required += [p.name for p in named if p.default is p.empty and level == 0 and p.name != "name"]
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
            self.open = not isinstance(maker, type)
        self.aliases = {
            short: word for short, word in aliases.items() if word in self.names and short not in self.names
        }

    def spell_out(self, options: Json, origin: str) -> Config:
        """A copy of `options` in Keras's words. `origin` says where they came from, for errors."""
        if not isinstance(options, Mapping):
            raise ValueError(f"The options{origin} must be a dict. Received: a {type(options).__name__}")
        spelled: Config = {}
        for key, value in options.items():
            word = self.aliases.get(key) or key
            if word not in self.names and not self.open:
                near = checks.suggestion(key, [*self.names, *self.aliases])
                raise ValueError(f"Unknown option {key!r}{origin}.{near} The options are {self.names}.")
            if word in spelled:
                twins = [other for other in options if self.aliases.get(other, other) == word]
                raise ValueError(f"The options {twins}{origin} mean the same. Give only one.")
            spelled[word] = value
        return spelled

    def require(self, options: Mapping[str, Any]) -> None:
        for name in self.required:
            if name not in options:
                raise ValueError(f"The option {name!r} is required.")


def substitute(value: Json, variables: Mapping[str, Any] | None, depth: int = 0) -> Json:
    """A copy of `value` with each `"$name"` looked up. What a variable holds is copied too, but not looked up again."""
    if depth > MAX_DEPTH:
        raise ValueError(f"Options may be nested up to {MAX_DEPTH} deep.")
    if isinstance(value, str) and value.startswith("$") and variables is not None:
        if value[1:] not in variables:
            near = checks.suggestion(value, [f"${name}" for name in variables])
            raise ValueError(f"{value!r} is not in `variables`.{near} The variables are {list(variables)}.")
        return substitute(variables[value[1:]], None, depth)
    if isinstance(value, Mapping):
        if "class_name" in value or "module" in value:
            raise ValueError(
                "A list is data, so it may not hold a serialized object, which Keras would import. "
                "Pass the object itself in `variables`."
            )
        return {key: substitute(part, variables, depth + 1) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [substitute(part, variables, depth + 1) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    return value
