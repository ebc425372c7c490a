"""What an encoder tells a model about its fields."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_seq._core import checks
from keras_seq._core.types import Config, FieldName

#: The ids that every field has. Those of its own values start at `FIRST`.
RARE, MISSING, FIRST = 0, 1, 2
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
        checks.choice("width", checks.integer("width", self.width), [self._expected_width()])

    def _expected_width(self) -> int:
        return {"tokens": self.width, "vector": self.size}.get(self.kind, 1)

    def get_config(self) -> Config | int:
        return self.size if self == Field(self.size) else {**dataclasses.asdict(self), "digests": list(self.digests)}


class Sizes(dict[Any, int]):
    """A dict of the fields' sizes that also carries the fields, so that a model knows whose ids it takes."""

    fields: dict[FieldName, Field]


def sizes_of(fields: Mapping[Any, Field]) -> Sizes:
    sizes = Sizes((name, field.size) for name, field in fields.items())
    sizes.fields = dict(fields)
    return sizes


def described(field_sizes: object) -> dict[FieldName, Field]:
    """Checks a `FieldSizes`, in which a field may also be its config. A list's fields are named by their positions."""
    if not isinstance(field_sizes, Mapping | list | tuple | np.ndarray) or len(field_sizes) == 0:
        raise ValueError(f"`field_sizes` must be a non-empty dict or list of sizes. Received: {field_sizes!r}")
    carried = field_sizes.fields if isinstance(field_sizes, Sizes) else {}
    fields: dict[FieldName, Field] = {}
    for key, given in field_sizes.items() if isinstance(field_sizes, Mapping) else enumerate(field_sizes):
        name = key.item() if isinstance(key, np.generic) else key
        if isinstance(given, Field):
            fields[name] = given
        elif isinstance(given, Mapping):
            fields[name] = Field(**{**given, "digests": tuple(given["digests"])})
        elif name in carried and carried[name].size == given:
            fields[name] = carried[name]
        else:
            fields[name] = Field(checks.integer(f"field_sizes[{name!r}]", given))
    for name, field in fields.items():
        owner = field if field.shares is None else fields.get(field.shares)
        if owner is None or owner.shares is not None or owner.size != field.size:
            raise ValueError(
                f"The field {name!r} shares the vectors of {field.shares!r}, which must be a field of the same size "
                "that has vectors of its own."
            )
    return fields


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
    return np.where(ids < FIRST, ids, FIRST + (ids - FIRST) * bins // knots)
