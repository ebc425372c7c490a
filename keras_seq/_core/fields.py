"""What an encoder tells a model about its fields."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_seq._core import checks
from keras_seq._core.types import Config, FieldName

#: The id of a value that is rare, or was not seen in training.
RARE = 0
#: The id of a missing value.
MISSING = 1
#: The ids of a field's own values start here.
FIRST = 2
#: Fills up a list of tokens.
PADDING = -1

#: By name or in a list, each field's number of ids or its `Field`.
FieldSizes = Mapping[Any, "int | Field"] | Sequence["int | Field"]


@dataclasses.dataclass(frozen=True)
class Field:
    """One field of an encoded row, which a model turns into a weighted sum of its ids' vectors.

    Attributes:
        size: The number of ids.
        kind: What its columns hold. `"category"`: an id. `"number"`: a position between two ids, so that 3.25 is three
            quarters of id 3 and a quarter of id 4. `"tokens"`: ids, filled up with -1. `"vector"`: each id's weight.
        width: The number of those columns.
        shares: The field whose vectors it uses, if not its own.
        digests: One for each version of the field's ids, the latest last. Each version only adds to the one before.
    """

    size: int
    kind: str = "category"
    width: int = 1
    shares: FieldName | None = None
    digests: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    def __post_init__(self) -> None:
        checks.integer("size", self.size)
        checks.choice("kind", self.kind, ["category", "number", "tokens", "vector"])
        width = checks.integer("width", self.width)
        checks.choice("width", width, [self._expected_width()])

    def _expected_width(self) -> int:
        if self.kind == "tokens":
            return self.width
        if self.kind == "vector":
            return self.size
        return 1

    def get_config(self) -> Config | int:
        """The field as JSON values. A plain category is just its size."""
        if self == Field(self.size):
            return self.size
        return {**dataclasses.asdict(self), "digests": list(self.digests)}


class Sizes(dict[Any, int]):
    """A dict of the fields' sizes that also carries the fields, so that a model knows whose ids it takes."""

    fields: dict[FieldName, Field]


def sizes_of(fields: Mapping[Any, Field]) -> Sizes:
    """The `field_sizes` to give to a model for these fields."""
    sizes = Sizes((name, field.size) for name, field in fields.items())
    sizes.fields = dict(fields)
    return sizes


def described(field_sizes: object) -> dict[FieldName, Field]:
    """Checks the argument `field_sizes`, and returns its fields by name. Those of a list are named by position."""
    if not isinstance(field_sizes, Mapping | list | tuple | np.ndarray) or len(field_sizes) == 0:
        raise ValueError(f"`field_sizes` must be a non-empty dict or list of sizes. Received: {field_sizes!r}")
    carried = field_sizes.fields if isinstance(field_sizes, Sizes) else {}
    if not isinstance(field_sizes, Mapping):
        field_sizes = dict(enumerate(field_sizes))
    fields: dict[FieldName, Field] = {}
    for name, given in field_sizes.items():
        if isinstance(name, np.generic):
            name = name.item()
        fields[name] = _as_field(name, given, carried.get(name))
    _check_sharing(fields)
    return fields


def _as_field(name: FieldName, given: object, carried: Field | None) -> Field:
    """The field for a `Field`, a config or a size. The one that a `Sizes` carried holds unless its size was changed."""
    if isinstance(given, Field):
        return given
    if isinstance(given, Mapping):
        config = dict(given)
        config["digests"] = tuple(config["digests"])
        return Field(**config)
    if carried is not None and carried.size == given:
        return carried
    return Field(checks.integer(f"field_sizes[{name!r}]", given))


def _check_sharing(fields: dict[FieldName, Field]) -> None:
    for name, field in fields.items():
        if field.shares is None:
            continue
        owner = fields.get(field.shares)
        if owner is None or owner.shares is not None or owner.size != field.size:
            raise ValueError(
                f"The field {name!r} shares the vectors of {field.shares!r}, which must be a field of the same size "
                "that has vectors of its own."
            )


def are_ids(fields: Mapping[Any, Field]) -> bool:
    """Whether a row is one id for each field."""
    return all(field.kind == "category" for field in fields.values())


def width_of(fields: Mapping[Any, Field]) -> int:
    """The number of columns of an encoded row."""
    return sum(field.width for field in fields.values())


def first_columns(fields: Mapping[Any, Field]) -> dict[FieldName, int]:
    """Where each field starts in an encoded row."""
    starts = itertools.accumulate((field.width for field in fields.values()), initial=0)
    return dict(zip(fields, starts, strict=False))


def coarse_ids(field: Field, codes: np.ndarray, bins: int) -> np.ndarray:
    """Whole ids for one column of a field. A number's knots are merged into up to `bins` quantile bins."""
    ids = codes.astype("int64")
    knots = field.size - FIRST
    if field.kind != "number" or knots <= bins:
        return ids
    binned = FIRST + (ids - FIRST) * bins // knots
    return np.where(ids < FIRST, ids, binned)
