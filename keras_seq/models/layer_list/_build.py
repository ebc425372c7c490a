"""Networks written as lists of layers."""

import collections
import json
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from keras_seq._core import checks
from keras_seq._core.files import existing_file
from keras_seq._core.types import Config, Json, Nest, PathLike
from keras_seq.models.layer_list._options import Signature, substitute
from keras_seq.models.layer_list._types import ALIASES, TYPES

_MAX_FILE_BYTES = 1 << 20
_MAX_ENTRIES = 250
# Layers whose options are code, or say where to load code from.
_RUNS_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")


def sequential(
    spec: Sequence[Sequence[Any]] | PathLike,
    input_shape: Sequence[int | None],
    defaults: Mapping[str, Mapping[str, Any]] | None = None,
    variables: Mapping[str, Any] | None = None,
    layers: Mapping[str, Callable[..., Any]] | None = None,
    name: str | None = None,
    *,
    input_dtype: str | None = None,
) -> keras.Model:
    """Builds a Keras model from a list of layers. The list is data: nothing in it is evaluated or imported.

    The types are `conv`, `deconv`, `pool`, `dense`, `lstm`, `activation`, `batch_norm`, `dropout`, `normalize`,
    `reshape`, and the class names in `keras.layers`. A layer is named by its type and index, as in `conv0`, unless it
    has the option `name`.

    Args:
        spec: A list of `[type]` or `[type, {options}]`, or the path of a JSON file that holds one.
        input_shape: The shape of one example, without the batch axis.
        defaults: For each type, options that lie under those of its entries.
        variables: Values for the strings in options that start with `$`.
        layers: Types to add or override: Keras layer classes, or functions `(x, name, **options)` that return a tensor.
        name: The model's name.
        input_dtype: The input's dtype, if not Keras's float type.

    Returns:
        A functional model, built and not yet compiled.

    Example:

    >>> spec = [["conv", {"filters": "$width"}], ["pool"], ["reshape"], ["dense", {"units": 10, "name": "logits"}]]
    >>> model = sequential(spec, (28, 28, 1), defaults={"conv": {"activation": "relu"}}, variables={"width": 8})
    >>> [(layer.name, layer.output.shape[1:]) for layer in model.layers[1:]]
    [('conv0', (28, 28, 8)), ('pool1', (14, 14, 8)), ('reshape2', (1568,)), ('logits', (10,))]
    """
    origin = os.fspath(spec) if isinstance(spec, str | os.PathLike) else "`spec`"
    entries = _read(spec) if isinstance(spec, str | os.PathLike) else spec
    if not isinstance(entries, list | tuple) or not 0 < len(entries) <= _MAX_ENTRIES:
        raise ValueError(f"{origin} must be a list of 1 to {_MAX_ENTRIES} entries. Received: {reprlib.repr(entries)}")
    if not isinstance(input_shape, list | tuple):
        raise ValueError(f"`input_shape` must be a tuple of sizes. Received: input_shape={input_shape!r}")
    shape = [n if n is None else checks.integer(f"input_shape[{i}]", n) for i, n in enumerate(input_shape)]
    builder = _Builder(_mapping("defaults", defaults), _mapping("variables", variables), _mapping("layers", layers))

    x = inputs = keras.Input(shape, dtype=input_dtype)
    for index, entry in enumerate(entries):
        if not (isinstance(entry, list | tuple) and len(entry) in (1, 2) and isinstance(entry[0], str)):
            raise ValueError(
                f"Entry {index} of {origin} must be [type] or [type, {{options}}]. Received: {reprlib.repr(entry)}"
            )
        try:
            x = builder.apply(x, index, *entry)
        except Exception as error:
            shapes = [tensor.shape for tensor in keras.tree.flatten(x)]
            place = f"Entry {index} ({entry[0]!r}) of {origin}, on input {', '.join(map(str, shapes))}"
            raise ValueError(f"{place}: {error}") from error
    return keras.Model(inputs, x, name=name)


def _mapping(argument: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise ValueError(f"`{argument}` must be a dict. Received: {argument}={reprlib.repr(value)}")
    return value or {}


def _read(path: PathLike) -> Json:
    path = existing_file(path)
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError(f"A layer list may have up to {_MAX_FILE_BYTES} bytes, and {path} has more.")
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a layer list in JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Config:
    for key, count in collections.Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is repeated in one object")
    return dict(pairs)


def _is_layer_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, keras.layers.Layer)


class _Builder:
    def __init__(self, defaults: Mapping[str, Any], variables: Mapping[str, Any], layers: Mapping[str, Any]) -> None:
        for kind, maker in layers.items():
            if not _is_layer_class(maker) and (isinstance(maker, type | keras.layers.Layer) or not callable(maker)):
                raise ValueError(
                    f"`layers[{kind!r}]` must be a Keras layer class, or a function (x, name, **options). "
                    f"Received: {maker!r}"
                )
        stock = {kind: maker for kind, maker in vars(keras.layers).items() if _is_layer_class(maker)}
        self.makers = {kind: maker for kind, maker in stock.items() if kind not in _RUNS_CODE} | TYPES | dict(layers)
        self.defaults, self.variables = defaults, variables
        self.names: dict[str, int] = {}
        for kind in defaults:
            if kind not in self.makers:
                raise ValueError(f"`defaults` has the unknown type {kind!r}.{checks.suggestion(kind, self.makers)}")

    def apply(self, x: Nest, index: int, kind: str, given: Json = None) -> Nest:
        if kind not in self.makers:
            if kind in _RUNS_CODE:
                raise ValueError("A list is data, and this type runs code. Pass your own type in `layers`.")
            raise ValueError(
                f"Unknown type.{checks.suggestion(kind, self.makers)} The types are {list(TYPES)}, the class names "
                "in `keras.layers`, and those in `layers`."
            )
        maker = self.makers[kind]
        options = self._options(kind, {} if given is None else given)
        name = options.pop("name", f"{kind}{index}")
        if not isinstance(name, str) or not name:
            raise ValueError(f"`name` must be a string. Received: name={name!r}")
        if self.names.setdefault(name, index) != index:
            raise ValueError(f"The name {name!r} is taken by entry {self.names[name]}.")
        y = maker(name=name, **options)(x) if isinstance(maker, type) else maker(x, name, **options)
        for tensor in keras.tree.flatten(y):
            if not isinstance(tensor, keras.KerasTensor):
                raise ValueError(f"A type must return a Keras tensor. Received: {tensor!r}")
            if any(size is not None and size < 1 for size in tensor.shape):
                raise ValueError(f'Nothing is left: the output is {tensor.shape}. Did you mean `padding` "same"?')
        return y

    def _options(self, kind: str, given: Json) -> Config:
        signature = Signature(self.makers[kind], ALIASES.get(kind, {}))
        own = signature.spell_out(given, "")
        merged = signature.spell_out(self.defaults.get(kind, {}), f" in `defaults[{kind!r}]`") | own
        signature.require(merged)
        options = {key: substitute(value, self.variables) for key, value in merged.items()}
        # A slope from `defaults` may go unused, so that one entry can pick another activation.
        has_slope = self.makers[kind] is TYPES.get(kind) and "negative_slope" in own
        if has_slope and options["negative_slope"] is not None and options.get("activation") != "leaky_relu":
            raise ValueError("`negative_slope` has an effect only if `activation` is 'leaky_relu'.")
        return options
