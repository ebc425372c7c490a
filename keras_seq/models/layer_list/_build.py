"""Reads a layer list, and builds a Keras model from it, entry by entry."""

import collections
import json
import os
import reprlib
from collections.abc import Mapping, Sequence

import keras

from keras_seq._core import checks
from keras_seq._core.files import existing_file
from keras_seq._core.types import Config, Json, Nest, PathLike
from keras_seq.models.layer_list._options import LayerMaker, OptionSignature, substitute
from keras_seq.models.layer_list._types import ALIASES, TYPES

_MAX_FILE_BYTES = 1 << 20
_MAX_ENTRIES = 250
# Layers whose options are code, or say where to load code from.
_RUNS_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")


def sequential(
    spec: Sequence[Sequence[Json]] | PathLike,
    input_shape: Sequence[int | None],
    defaults: Mapping[str, Mapping[str, Json]] | None = None,
    variables: Mapping[str, object] | None = None,
    layers: Mapping[str, LayerMaker] | None = None,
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
        defaults: For each type, the options to use where an entry does not give them.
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
    entries: Json = spec
    origin = "`spec`"
    if isinstance(spec, str | os.PathLike):
        entries = _read_json(spec)
        origin = os.fspath(spec)
    if not isinstance(entries, list | tuple) or not 0 < len(entries) <= _MAX_ENTRIES:
        raise ValueError(f"{origin} must be a list of 1 to {_MAX_ENTRIES} entries. Received: {reprlib.repr(entries)}")
    shape = _checked_shape(input_shape)
    builder = _EntryBuilder(
        _checked_mapping("defaults", defaults),
        _checked_mapping("variables", variables),
        _checked_mapping("layers", layers),
    )

    inputs = keras.Input(shape, dtype=input_dtype)
    x = inputs
    for index, entry in enumerate(entries):
        if not _is_entry(entry):
            raise ValueError(
                f"Entry {index} of {origin} must be [type] or [type, {{options}}]. Received: {reprlib.repr(entry)}"
            )
        try:
            x = builder.apply(x, index, *entry)
        except Exception as error:
            shapes = ", ".join(str(tensor.shape) for tensor in keras.tree.flatten(x))
            raise ValueError(f"Entry {index} ({entry[0]!r}) of {origin}, on input {shapes}: {error}") from error
    return keras.Model(inputs, x, name=name)


class _EntryBuilder:
    """Turns the entries of one list into layers. Its arguments are those of `sequential`."""

    def __init__(
        self, defaults: Mapping[str, Json], variables: Mapping[str, object], layers: Mapping[str, LayerMaker]
    ) -> None:
        for kind, maker in layers.items():
            _check_maker(kind, maker)
        self._makers = _keras_layer_classes() | TYPES | dict(layers)
        for kind in defaults:
            if kind not in self._makers:
                raise ValueError(f"`defaults` has the unknown type {kind!r}.{checks.suggestion(kind, self._makers)}")
        self._defaults = defaults
        self._variables = variables
        self._entry_by_name: dict[str, int] = {}

    def apply(self, x: Nest, index: int, kind: str, entry_options: Json = None) -> Nest:
        """Makes the layer of entry number `index`, and returns its output for `x`."""
        maker = self._maker_of(kind)
        options = self._complete_options(kind, {} if entry_options is None else entry_options)
        name = options.pop("name", f"{kind}{index}")
        self._claim_name(name, index)
        if isinstance(maker, type):
            layer = maker(name=name, **options)
            outputs = layer(x)
        else:
            outputs = maker(x, name, **options)
        _check_outputs(outputs)
        return outputs

    def _maker_of(self, kind: str) -> LayerMaker:
        if kind in self._makers:
            return self._makers[kind]
        if kind in _RUNS_CODE:
            raise ValueError("A list is data, and this type runs code. Pass your own type in `layers`.")
        raise ValueError(
            f"Unknown type.{checks.suggestion(kind, self._makers)} The types are {list(TYPES)}, the class names "
            "in `keras.layers`, and those in `layers`."
        )

    def _complete_options(self, kind: str, entry_options: Json) -> Config:
        """An entry's options under their full names, with its type's defaults, and with the variables filled in."""
        maker = self._makers[kind]
        signature = OptionSignature(maker, ALIASES.get(kind, {}))
        own = signature.resolve_aliases(entry_options)
        defaults = signature.resolve_aliases(self._defaults.get(kind, {}), f" in `defaults[{kind!r}]`")
        merged = defaults | own
        signature.check_required(merged)
        options = {key: substitute(value, self._variables) for key, value in merged.items()}

        # A slope from `defaults` may go unused, so that one entry can pick another activation.
        is_built_in = maker is TYPES.get(kind)
        has_own_slope = "negative_slope" in own and options["negative_slope"] is not None
        if is_built_in and has_own_slope and options.get("activation") != "leaky_relu":
            raise ValueError("`negative_slope` has an effect only if `activation` is 'leaky_relu'.")
        return options

    def _claim_name(self, name: object, index: int) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"`name` must be a string. Received: name={name!r}")
        if name in self._entry_by_name:
            raise ValueError(f"The name {name!r} is taken by entry {self._entry_by_name[name]}.")
        self._entry_by_name[name] = index


def _read_json(path: PathLike) -> Json:
    path = existing_file(path)
    with path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise ValueError(f"A layer list may have up to {_MAX_FILE_BYTES} bytes, and {path} has more.")
    try:
        return json.loads(content, object_pairs_hook=_dict_of_unique_keys)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a layer list in JSON: {error}") from None


def _dict_of_unique_keys(pairs: list[tuple[str, Json]]) -> Config:
    """Refuses a repeated key, of which `json` would silently keep the last value."""
    counts = collections.Counter(key for key, _ in pairs)
    for key, count in counts.items():
        if count > 1:
            raise ValueError(f"the key {key!r} is repeated in one object")
    return dict(pairs)


def _checked_shape(input_shape: object) -> list[int | None]:
    if not isinstance(input_shape, list | tuple):
        raise ValueError(f"`input_shape` must be a tuple of sizes. Received: input_shape={input_shape!r}")
    shape = list(input_shape)
    for axis, size in enumerate(input_shape):
        if size is not None:
            shape[axis] = checks.integer(f"input_shape[{axis}]", size)
    return shape


def _checked_mapping(argument: str, value: object) -> Mapping[str, Json]:
    if not isinstance(value, Mapping | None):
        raise ValueError(f"`{argument}` must be a dict. Received: {argument}={reprlib.repr(value)}")
    return value or {}


def _is_entry(entry: Json) -> bool:
    """Whether it has the form `[type]` or `[type, options]`."""
    return isinstance(entry, list | tuple) and len(entry) in (1, 2) and isinstance(entry[0], str)


def _is_layer_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, keras.layers.Layer)


def _keras_layer_classes() -> dict[str, LayerMaker]:
    """The classes of `keras.layers` that a list may name."""
    members = vars(keras.layers).items()
    return {name: value for name, value in members if _is_layer_class(value) and name not in _RUNS_CODE}


def _check_maker(kind: str, maker: object) -> None:
    is_function = callable(maker) and not isinstance(maker, type | keras.layers.Layer)
    if not is_function and not _is_layer_class(maker):
        raise ValueError(
            f"`layers[{kind!r}]` must be a Keras layer class, or a function (x, name, **options). Received: {maker!r}"
        )


def _check_outputs(outputs: Nest) -> None:
    for tensor in keras.tree.flatten(outputs):
        if not isinstance(tensor, keras.KerasTensor):
            raise ValueError(f"A type must return a Keras tensor. Received: {tensor!r}")
        if any(size is not None and size < 1 for size in tensor.shape):
            raise ValueError(f'Nothing is left: the output is {tensor.shape}. Did you mean `padding` "same"?')
