"""Stands in for the modules and classes that the pickles of releases 0.1 and 0.2 name, which are gone."""

import sys
import types
from typing import Any, NamedTuple


class PickledObject:
    """An object in an older pickle. It has that object's attributes and its class's name, and no methods."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The pickled {type(self).__name__} has no {name}.")


class _PickledSettings(NamedTuple):
    min_count: int
    num_bins: int
    categorical: list[str]
    hash_buckets: int | None
    kinds: object = None
    max_tokens: int = 64


_PICKLED_MODULES = {
    "_fields": ["Bins", "Categories", "Hashed", "Numbers"],
    "_field_tally": ["Tally", "_NumberCounts", "_TextCounts"],
    "field_encoder._fields": ["Bins", "Categories", "Hashed", "Knots", "Numbers"],
    "field_encoder._tally": ["Tally", "_NumberCounts", "_TextCounts"],
    "field_encoder._vocabulary": ["Vocabulary"],
    "field_encoder._kinds.dates": ["DatePart"],
    "field_encoder._kinds.lists": ["Tokens", "Vector"],
    "field_encoder._kinds.tallies": ["KindTally", "TokenTally", "_Dates", "_Numbers", "_Scalars", "_Vectors"],
}


def _add_stand_ins() -> None:
    """Unpickling looks in `sys.modules` first, so the modules that are gone need no files."""
    for path, names in _PICKLED_MODULES.items():
        module = types.ModuleType(f"keras_seq.data.{path}")
        vars(module).update({name: type(name, (PickledObject,), {}) for name in names})
        sys.modules[module.__name__] = module
    vars(sys.modules["keras_seq.data.field_encoder._vocabulary"]).update(Settings=_PickledSettings)


_add_stand_ins()
