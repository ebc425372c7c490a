"""An entry's options: which ones a type takes, their aliases, and the variables in them."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter

from keras_seq._core import checks
from keras_seq._core.types import Config, Json, Nest

#: What a type stands for: a Keras layer class, or a function `(x, name, **options)`.
LayerMaker = Callable[..., Nest]

_MAX_DEPTH = 16


class OptionSignature:
    """The options that a type takes.

    Attributes:
        names: All its options.
        required: Those that have no default.
        takes_any: Whether it takes other options too, as a function with `**options` does.
        aliases: The option that each short name stands for.
    """

    def __init__(self, maker: LayerMaker, aliases: Mapping[str, str]) -> None:
        if isinstance(maker, type):
            own, inherited = _constructor_parameters(maker)
            self.takes_any = False
        else:
            own = _parameters(maker)[2:]  # Without `x` and `name`.
            inherited = []
            self.takes_any = _has_kwargs(own)

        names = [parameter.name for parameter in _named(own + inherited)]
        self.names = list(dict.fromkeys(["name", *names]))
        without_default = [parameter.name for parameter in _named(own) if parameter.default is Parameter.empty]
        self.required = [name for name in without_default if name != "name"]
        self.aliases = {
            alias: name for alias, name in aliases.items() if name in self.names and alias not in self.names
        }

    def resolve_aliases(self, options: Json, origin: str = "") -> Config:
        """A copy of `options` under their full names. `origin` says where they came from, for errors."""
        if not isinstance(options, Mapping):
            raise ValueError(f"The options{origin} must be a dict. Received: a {type(options).__name__}")
        resolved: Config = {}
        for key, value in options.items():
            name = self.aliases.get(key) or key
            if name not in self.names and not self.takes_any:
                hint = checks.suggestion(key, [*self.names, *self.aliases])
                raise ValueError(f"Unknown option {key!r}{origin}.{hint} The options are {self.names}.")
            if name in resolved:
                synonyms = [other for other in options if self.aliases.get(other, other) == name]
                raise ValueError(f"The options {synonyms}{origin} mean the same. Give only one.")
            resolved[name] = value
        return resolved

    def check_required(self, options: Config) -> None:
        for name in self.required:
            if name not in options:
                raise ValueError(f"The option {name!r} is required.")


def _constructor_parameters(layer_class: type) -> tuple[list[Parameter], list[Parameter]]:
    """The parameters of a layer's constructor, and those of its base classes that its `**kwargs` reach."""
    classes = layer_class.__mro__[:-1]  # Without `object`.
    constructors = [vars(cls)["__init__"] for cls in classes if "__init__" in vars(cls)]
    own = _parameters(constructors[0])[1:]  # Without `self`.
    inherited = []
    parameters = own
    for constructor in constructors[1:]:
        if not _has_kwargs(parameters):
            break
        parameters = _parameters(constructor)[1:]
        inherited += parameters
    return own, inherited


def _parameters(function: Callable[..., object]) -> list[Parameter]:
    return list(inspect.signature(function).parameters.values())


def _named(parameters: list[Parameter]) -> list[Parameter]:
    """Those that can be passed by name."""
    kinds = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return [parameter for parameter in parameters if parameter.kind in kinds]


def _has_kwargs(parameters: list[Parameter]) -> bool:
    return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)


def substitute(value: Json, variables: Mapping[str, object] | None, depth: int = 0) -> Json:
    """A copy of `value` with each `"$name"` looked up. What a variable holds is copied too, but not looked up again."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"Options may be nested up to {_MAX_DEPTH} deep.")

    is_reference = isinstance(value, str) and value.startswith("$")
    if is_reference and variables is not None:
        name = value.removeprefix("$")
        if name not in variables:
            hint = checks.suggestion(value, [f"${known}" for known in variables])
            raise ValueError(f"{value!r} is not in `variables`.{hint} The variables are {list(variables)}.")
        return substitute(variables[name], None, depth)
    if isinstance(value, Mapping):
        if "class_name" in value or "module" in value:
            raise ValueError(
                "A list is data, so it may not hold a serialized object, which Keras would import. "
                "Pass the object itself in `variables`."
            )
        return {key: substitute(part, variables, depth + 1) for key, part in value.items()}
    if isinstance(value, list):
        return [substitute(part, variables, depth + 1) for part in value]
    if isinstance(value, tuple):
        return tuple(substitute(part, variables, depth + 1) for part in value)
    return value
