"""Vocabularies that two fields share, and vocabularies that grow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core.fields import RARE
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._fields import Categories, Field, Hashed, Numbers, numbers_of
from keras_seq.data.field_encoder._kinds.lists import Items, Tokens
from keras_seq.data.field_encoder._tally import Tally

# Tokens are taken for a column's values if there are this many, and the two sets have this share in common.
_MIN_SHARED, _OVERLAP = 30, 0.7


def shared(fields: list[Field], owners: dict[str, str], free: set[str]) -> list[Field]:
    """The fields, with one vocabulary for each list of tokens and its owner.

    Args:
        owners: By the name of a column of tokens, that of the column whose values they are.
        free: Columns that get an owner if their tokens plainly are one column's values.
    """
    by_name = {field.name: field for field in fields}
    for tokens in (field for field in fields if isinstance(field, Tokens)):
        name = owners.get(tokens.name) or (_likely_owner(tokens, fields) if tokens.name in free else None)
        if name is None:
            continue
        owner, own = by_name[name], tokens.vocabulary
        if isinstance(owner, Categories) and isinstance(own, Categories):
            by_name[name] = _like(owner, Categories(name, pa.concat_arrays([owner.values, own.values]).unique().sort()))
        elif isinstance(own, Hashed):
            by_name[name] = _like(owner, Hashed(name, own.buckets))
        by_name[tokens.name] = Tokens(tokens.name, own, tokens.width, tokens.separator, name)
    return linked(list(by_name.values()))


def _likely_owner(tokens: Tokens, fields: list[Field]) -> str | None:
    if not isinstance(tokens.vocabulary, Categories) or len(values := tokens.vocabulary.values) < _MIN_SHARED:
        return None
    found = []
    for field in fields:
        if isinstance(field, Categories) and field.column != tokens.name:
            common = pc.sum(pc.is_in(values, field.values)).as_py()
            found += [field.name] if common >= _OVERLAP * (len(values) + len(field.values) - common) else []
    return found[0] if len(found) == 1 else None


def linked(fields: list[Field]) -> list[Field]:
    """The fields, in which each list of tokens that has an owner looks its tokens up there."""
    by_name, result = {field.name: field for field in fields}, []
    for field in fields:
        if isinstance(field, Tokens) and field.shares is not None:
            owner = by_name[field.shares]
            if not isinstance(owner, Categories | Hashed):
                raise ValueError(f"expected {field.shares!r} to be a category")
            if owner is not field.vocabulary:
                field = _like(field, Tokens(field.name, owner, field.width, field.separator, field.shares))
        result.append(field)
    return result


def grown(fields: list[Field], columns: dict[str, cells.Column], min_count: int) -> list[Field]:
    """The fields, with new ids at the end for the unknown values that occur `min_count` times in `columns`."""
    unknown = {field.name: Tally(field.name, True, None) for field in fields}
    for field in fields:
        values, rows = columns[field.column]
        field.encode(values, rows)  # Refuses what `transform` would.
        vocabulary, counts = field, np.bincount(rows, minlength=len(values))
        if isinstance(field, Tokens):
            items = Items(field.column, values, field.separator)
            vocabulary, values, rows = field.vocabulary, items.values, items.codes
            counts = np.bincount(rows, counts[items.owners], len(values)).astype(np.int64)
        if isinstance(vocabulary, Categories | Numbers):
            new = vocabulary.encode(values, rows) == RARE
            values = pa.array(numbers_of(field.column, values, rows)) if isinstance(field, Numbers) else values
            unknown[field.shares or field.name].add_counts(values.filter(new), counts[new])
    result = linked([_extended(field, unknown[field.name].categories(min_count)) for field in fields])
    for old, field in zip(fields, result, strict=True):
        if field.size > old.size:
            field.earlier = (*old.earlier, old.digest)
    return result


def _extended(field: Field, new: Field) -> Field:
    if not isinstance(new, Categories) or not len(new.values):
        return field
    if isinstance(field, Numbers):
        added = np.append(field.added, new.values.cast(pa.float64()).sort())
        return _like(field, Numbers(field.name, field.values, added))
    if isinstance(field, Tokens) and isinstance(longer := _extended(field.vocabulary, new), Categories):
        return _like(field, Tokens(field.name, longer, field.width, field.separator))
    if isinstance(field, Categories):
        return _like(field, Categories(field.name, pa.concat_arrays([field.values, new.values])))
    return field


def _like(old: Field, new: Field) -> Field:
    new.source, new.earlier = old.source, old.earlier
    return new
