"""Fitted fields as JSON. docs/formats.md describes it."""

from collections.abc import Callable

from keras_seq._core import checks
from keras_seq._core.types import Config
from keras_seq.data.field_encoder._fields import Bins, Categories, Field, Hashed, Knots, Numbers
from keras_seq.data.field_encoder._growth import linked
from keras_seq.data.field_encoder._kinds.dates import DatePart
from keras_seq.data.field_encoder._kinds.lists import Tokens, Vector

_KINDS: dict[str, Callable[..., Field]] = {
    kind.kind: kind for kind in (Bins, Numbers, Categories, Hashed, Knots, Tokens, Vector, DatePart)
}


def to_configs(fields: list[Field]) -> list[Config]:
    return [_to_config(field) for field in fields]


def from_configs(configs: list[Config]) -> list[Field]:
    return linked([_from_config(config) for config in configs])


def _to_config(field: Field) -> Config:
    config = {"name": field.name, "kind": field.kind, **field.get_config()}
    if isinstance(field, Tokens) and field.shares is None:
        config["vocabulary"] = _to_config(field.vocabulary)
    if field.source is not None:
        config["column"] = field.source
    if field.earlier:
        config["earlier"] = list(field.earlier)
    return config


def _from_config(config: Config) -> Field:
    options = dict(config)
    source, earlier = options.pop("column", None), tuple(options.pop("earlier", ()))
    if not isinstance(options["name"], str) or not isinstance(source, str | None):
        raise ValueError(f"expected a field's name to be text, found {options['name']!r}")
    kind = checks.choice("kind", options.pop("kind"), _KINDS)
    if kind == Tokens.kind:
        stand_in = {"name": "", "kind": Categories.kind, "values": []}
        vocabulary = options["vocabulary"] if options["shares"] is None else stand_in
        checks.choice("kind", vocabulary["kind"], [Categories.kind, Hashed.kind])
        options["vocabulary"] = _from_config(vocabulary)
    field = _KINDS[kind](**options)
    field.source, field.earlier = source, earlier
    return field
