"""Reads the encoders of releases 0.1 and 0.2, which keep giving exactly the ids that they gave.

It has the fields that are no longer fitted, and stand-ins for the classes that those releases' pickles name.
"""

import functools
import sys
import types
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._backend.tensorflow import tf
from keras_seq._core.fields import FIRST, MISSING, RARE
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import Column
from keras_seq.data.field_encoder._encoding import Encoding
from keras_seq.data.field_encoder._kinds import Category, Date, Number, Tokens, Vector, base, clock, number, spelling
from keras_seq.data.field_encoder._kinds.base import Kind, LookupTables, TensorSpec, register
from keras_seq.data.field_encoder._kinds.category import looked_up
from keras_seq.data.field_encoder._kinds.counts import Counted, joined, summed
from keras_seq.data.field_encoder._kinds.date import parts_for
from keras_seq.data.field_encoder._kinds.tokens import width_for
from keras_seq.data.field_encoder._settings import Settings

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def upgraded_params(params: Config) -> Config:
    """An older encoder's arguments, as the constructor takes them now."""
    return {"max_tokens": 64, **params, "kinds": params.get("kinds") or "auto"}


class _ExactCategory(Category):
    """Values are compared as they are written. Only a list of them also knows accents, booleans and times."""

    def __init__(
        self, name: str, values: list[str] | pa.Array | None = None, buckets: int | None = None, keeps_case: bool = True
    ) -> None:
        super().__init__(name, values, buckets, keeps_case=True)
        self.tag = "categories" if buckets is None else "hashed"

    def spelled(self, text: pa.Array) -> pa.Array:
        return text

    def spelled_tensor(self, text: Tensor) -> Tensor:
        return text

    @functools.cached_property
    def table(self) -> tuple[pa.Array, np.ndarray]:
        places = np.flatnonzero(_has_other_spellings(self.values))
        known = dict(zip(self.values.take(places).to_pylist(), (places + FIRST).tolist(), strict=True))
        others = {unicodedata.normalize("NFD", word): i for word, i in known.items()}
        others |= {other: known[word] for other, word in _BOOLEANS.items() if word in known}
        others = {"": MISSING} | {word: i for word, i in others.items() if word not in known}
        keys = pa.concat_arrays([self.values, pa.array(list(others), cells.TEXT)])
        return keys, np.concatenate([np.arange(FIRST, self.size), list(others.values())]).astype(np.int32)

    @functools.cached_property
    def _times(self) -> tuple[pa.Array, np.ndarray] | None:
        """If it holds times: the values in their usual spelling, and their ids."""
        if not cells.matches(self.values, spelling.TIME).any():
            return None
        usual = spelling.replaced(self.values, spelling.TIME_RULES)
        firsts = pc.index_in(usual.unique(), usual).to_numpy()
        return usual.take(firsts), (FIRST + firsts).astype(np.int32)

    def encode(self, column: Column) -> np.ndarray:
        ids = super().encode(column)
        is_hashed_code = self.buckets is not None and self.column != self.name
        if is_hashed_code and cells.is_numeric(column.values):
            ids[column.numbers % 1 > 0] = RARE
        return ids

    def ids_of(self, text: pa.Array) -> np.ndarray:
        ids = super().ids_of(text)
        if self._times is not None:
            usual = spelling.replaced(text.filter(ids == RARE), spelling.TIME_RULES)
            ids[ids == RARE] = looked_up(usual, *self._times)
        return ids

    def lookups(self) -> dict[str, tuple[pa.Array, np.ndarray]]:
        if self._times is None:
            return super().lookups()
        return {**super().lookups(), f"{self.digest}_times": self._times}

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        if self.column != self.name and column.dtype == tf.float64:
            return number.code_ids_tensor(self, column, tables)
        return super().encode_tensor(column, tables)

    def ids_of_tensor(self, text: Tensor, tables: LookupTables) -> Tensor:
        ids = super().ids_of_tensor(text, tables)
        if self._times is None:
            return ids
        usual = spelling.replaced_tensor(text, spelling.TIME_RULES)
        return tf.where(ids == RARE, tables[f"{self.digest}_times"].lookup(usual), ids)

    def unknown_text(self, text: pa.Array, counts: np.ndarray) -> Counted:
        words = [_BOOLEANS.get(word) or unicodedata.normalize("NFC", word) for word in text.to_pylist()]
        return super().unknown_text(pa.array(words, cells.TEXT), counts)

    def get_config(self) -> Config:
        config = super().get_config()
        config.pop("keeps_case", None)
        return config

    def digested(self) -> bytes:
        return self.digested_values() if self.buckets is None else super().digested()


base.STORED.update(categories=_ExactCategory, hashed=_ExactCategory)


def _has_other_spellings(text: pa.Array) -> np.ndarray:
    is_boolean = pc.is_in(text, pa.array([*_BOOLEANS, "true", "false"], cells.TEXT))
    return pc.or_(is_boolean, pc.invert(pc.string_is_ascii(text))).to_numpy(zero_copy_only=False)


class _Pieces(Kind):
    """Cuts the number line at `edges`, and gives each piece one of `ids`."""

    word = "number"
    edges: np.ndarray
    ids: np.ndarray

    def encode(self, column: Column) -> np.ndarray:
        numbers = number.numbers_of(column)
        return np.where(np.isnan(numbers), MISSING, self.ids[np.searchsorted(self.edges, numbers, side="right")])

    def input_spec(self) -> TensorSpec:
        return tf.TensorSpec((None,), tf.float64)

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        numbers = number.numbers_tensor(self.column, column)
        clipped = tf.clip_by_value(numbers, -cells.LARGEST, cells.LARGEST)
        # The last edge only keeps the list from being empty.
        pieces = tf.searchsorted(np.append(self.edges, np.inf), clipped, side="right")
        ids = tf.gather(np.append(self.ids, np.int32(MISSING)), pieces)
        return tf.where(tf.math.is_nan(numbers), MISSING, ids)


@register
class _Bins(_Pieces):
    tag = "bins"

    def __init__(self, name: str, edges: Iterable[float]) -> None:
        super().__init__(name)
        self.edges = number.rising(edges)
        self.size = FIRST + len(self.edges) + 1
        self.ids = np.arange(FIRST, self.size, dtype=np.int32)

    def get_config(self) -> Config:
        return {"edges": self.edges.tolist()}


@register
class _Numbers(_Pieces):
    """One id for each of a few numbers. `added` are those that `grow` found."""

    tag = "numbers"

    def __init__(self, name: str, values: Iterable[float], added: Iterable[float] = ()) -> None:
        super().__init__(name)
        self.values = number.rising(values)
        self.added = np.asarray(added, np.float64)
        known = np.append(self.values, self.added)
        self.size = FIRST + len(number.rising(np.sort(known)))
        # Of equal points `unique` keeps the first, so a twin never takes the place of a value.
        points, places = np.unique(np.append(known, _float32_twins(known)), return_index=True)
        # Parsers disagree about a float's last bits. The floor is for TensorFlow, which reads a subnormal as 0.
        slack = np.maximum(4 * np.spacing(np.abs(points)), 1e-300)
        self.edges = np.maximum.accumulate(np.stack([points - slack, points + slack], 1).ravel())
        self.ids = np.full(len(self.edges) + 1, RARE, np.int32)
        self.ids[1::2] = FIRST + places % max(1, len(known))

    def unknown(self, column: Column) -> Counted:
        is_new = self.encode(column) == RARE
        return cells.as_text(column.name, pa.array(number.numbers_of(column)[is_new])), column.counts[is_new]

    def extended(self, values: pa.Array) -> Kind:
        added = np.append(self.added, values.cast(pa.float64()).sort())
        return _Numbers(self.name, self.values, added).replacing(self)

    def get_config(self) -> Config:
        config = {"values": self.values.tolist()}
        if len(self.added):
            config["added"] = self.added.tolist()
        return config


def _float32_twins(values: np.ndarray) -> np.ndarray:
    """For 0.1, what a float32 0.1 becomes as a float64, and the reverse. Other values stand for themselves."""
    is_fraction = values != np.round(values)
    narrow = np.where(is_fraction, values, 0).astype(np.float32)
    widened = narrow.astype(np.float64)
    digits = narrow.astype(str).astype(np.float64)
    return np.select([~is_fraction, values == digits, values == widened], [values, widened, digits], values)


@register
class _UnixDate(Date):
    """Takes every number for a Unix time, even 202403011430."""

    tag = "date"

    def __init__(self, name: str, part: str, unix: bool) -> None:
        super().__init__(name, part, unix)
        self.reading = clock.Reading(compact_formats=())

    def get_config(self) -> Config:
        return {"part": self.part, "unix": self.unix}


class _Record:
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


_PICKLED_FIELDS: dict[str, tuple[type[Kind], tuple[str, ...]]] = {
    "Categories": (_ExactCategory, ("values",)),
    "Hashed": (_ExactCategory, ("buckets",)),
    "Bins": (_Bins, ("edges",)),
    "Numbers": (_Numbers, ("values", "added")),
    "Knots": (Number, ("knots",)),
    "DatePart": (_UnixDate, ("part", "unix")),
    "Vector": (Vector, ("mean", "scale", "separator")),
    "Tokens": (Tokens, ("vocabulary", "width", "separator", "shares")),
}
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
        vars(module).update({name: type(name, (_Record,), {}) for name in names})
        sys.modules[module.__name__] = module
    vars(sys.modules["keras_seq.data.field_encoder._vocabulary"]).update(Settings=_PickledSettings)


_add_stand_ins()


def from_pickle(state: Config) -> tuple[Config, Encoding | None]:
    """The attributes of a pickled encoder without what it had learned, and what it had learned."""
    state = dict(state)
    tallies = state.pop("_tallies", None)
    fields = state.pop("_decided", None)
    if (vocabulary := state.pop("_vocabulary", None)) is not None:
        tallies = vocabulary.tallies
        fields = vocabulary._fields
    state = upgraded_params(state)
    if fields:
        return state, Encoding(base.linked([_field(record) for record in fields]))
    if tallies:
        return state, Encoding(_decided(tallies, Settings.checked(state)))
    return state, None


def _field(record: _Record) -> Kind:
    kind, keys = _PICKLED_FIELDS[type(record).__name__]
    given = vars(record)
    arguments = {key: given[key] for key in keys if key in given}
    if "vocabulary" in arguments:
        arguments["vocabulary"] = _field(arguments["vocabulary"])
    field = kind(record.name, **arguments)
    field.column = given.get("source") or record.name
    field.earlier = given.get("earlier", ())
    return field


def _decided(tallies: list[_Record], settings: Settings) -> list[Kind]:
    """The fields of an encoder that was pickled straight after `partial_fit`, when it had only its counts."""
    fields: list[Kind] = []
    for tally in tallies:
        first, *wholes = getattr(tally, "parts", [tally]) or [None]
        if first is not None:
            fields += _DECIDERS[type(first).__name__](first, settings)
        elif tally.kind == "tokens":
            fields.append(Tokens(tally.name, _ExactCategory(tally.name, []), settings.max_tokens, None))
        else:
            fields.append(_ExactCategory(tally.name, []))
        fields += [_category(whole, settings).as_part("whole") for whole in wholes]
    _, by_column = settings.for_columns([tally.name for tally in tallies], "The pickle")
    return Tokens.settle(fields, by_column)


def _is_numeric(tally: _Record) -> bool:
    are_ids = tally.rows["code"] and not tally.rows["fraction"]
    return tally.numbers is not None and bool(tally.rows["number"]) and not tally.rows["other"] and not are_ids


def _text_totals(tally: _Record) -> Counted:
    if tally.text is None:
        raise ValueError(f"Column {tally.name!r} began as numbers, but later holds text. Fit the encoder again.")
    return summed(*joined([(tally.text.values, tally.text.counts), *tally.text.waiting]))


def _category(tally: _Record, settings: Settings) -> Category:
    if tally.hashed:
        return _ExactCategory(tally.name, buckets=tally.hash_buckets)
    values, counts = _text_totals(tally)
    if tally.hash_buckets is not None and len(values) > tally.hash_buckets:
        return _ExactCategory(tally.name, buckets=tally.hash_buckets)
    if cells.matches(values, spelling.TIME).any():  # Of several spellings of one time, the first stands for all.
        table = pa.table({"usual": spelling.replaced(values, spelling.TIME_RULES), "value": values, "count": counts})
        totals = table.group_by("usual", use_threads=False).aggregate([("value", "min"), ("count", "sum")])
        values = totals["value_min"].combine_chunks()
        counts = totals["count_sum"].to_numpy()
    return _ExactCategory(tally.name, values.filter(counts >= settings.min_count).sort())


def _one_id(tally: _Record, settings: Settings) -> list[Kind]:
    if not _is_numeric(tally):
        return [_category(tally, settings)]
    values = tally.numbers.values
    counts = tally.numbers.counts
    if len(values) <= settings.num_bins and not tally.numbers.dropped_bits:
        return [_Numbers(tally.name, values[counts >= settings.min_count])]
    return [_Bins(tally.name, _quantile_edges(values, counts, settings))]


def _quantile_edges(values: np.ndarray, counts: np.ndarray, settings: Settings) -> np.ndarray:
    """Edges for bins of equal weight, in which a value that would fill several bins weighs as much as one."""
    most = min(settings.num_bins, len(values))
    largest = np.sort(counts)[::-1][:most]
    rest = counts.sum() - np.cumsum(largest) + largest
    for bins in range(most, 0, -1):
        weight = (rest[:bins] / np.arange(bins, 0, -1)).min()
        if weight >= settings.min_count:
            break
    capped = np.minimum(counts, weight)
    cuts = np.flatnonzero(np.diff((np.cumsum(capped) - capped / 2) // weight))
    return np.unique(np.maximum(values[cuts] / 2 + values[cuts + 1] / 2, np.nextafter(values[cuts], np.inf)))


def _knots(tally: _Record, settings: Settings) -> list[Kind]:
    knots = number.quantile_knots(tally.numbers.values, tally.numbers.counts, settings.num_bins)
    return [Number(tally.name, knots if len(knots) else [0])]


def _scalars(tally: _Record, settings: Settings) -> list[Kind]:
    if not _is_numeric(tally):
        return [_category(tally, settings)]
    fields = _knots(tally, settings)
    has_few_values = len(tally.numbers.values) <= min(settings.num_bins, number.FEW_VALUES)
    if tally.rows["fraction"] or has_few_values or (tally.text is None and not tally.hashed):
        return fields
    code = _category(tally, settings)
    is_listed = code.buckets is None
    is_mostly_distinct = is_listed and len(_text_totals(tally)[0]) > number.MOSTLY_DISTINCT * tally.rows["number"]
    if code.size == FIRST or is_mostly_distinct:
        return fields
    return [*fields, code.as_part("code")]


def _dates(tally: _Record, settings: Settings) -> list[Kind]:
    days = max(0, tally.last - tally.first) / clock.DAY
    parts = parts_for(days, tally.has_hours, {"hour": 0, "weekday": 0, "day": 59, "month": 365})
    return [_UnixDate(tally.name, part, tally.unix).as_part(part) for part in parts]


def _vectors(tally: _Record, settings: Settings) -> list[Kind]:
    return [Vector.from_sums(tally.name, tally.origin, tally.sums, tally.separator)]


def _tokens(tally: _Record, settings: Settings) -> list[Kind]:
    width = width_for(tally.longest, tally.max_tokens)
    return [Tokens(tally.name, _category(tally.tokens, settings), width, tally.separator)]


_DECIDERS = {
    "Tally": _one_id,
    "_Numbers": _knots,
    "_Scalars": _scalars,
    "_Dates": _dates,
    "_Vectors": _vectors,
    "TokenTally": _tokens,
}
