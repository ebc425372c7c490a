"""The kinds of field that releases 0.1 and 0.2 fitted. They are only loaded now, and keep giving the same ids."""

import functools
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._backend.tensorflow import tf
from keras_seq._core.fields import FIRST, MISSING, RARE
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._kinds import Category, Date, base, clock, number, spelling
from keras_seq.data.field_encoder._kinds.base import Kind, LookupTables, TensorSpec, register
from keras_seq.data.field_encoder._kinds.category import looked_up
from keras_seq.data.field_encoder._kinds.counts import Counted

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class ExactCategory(Category):
    """A category whose values are compared as they are written.

    Unless it is hashed, it also knows other spellings of its accents, booleans and times.
    """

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
        aliases = {"": MISSING, **_other_spellings(known)}
        keys = pa.concat_arrays([self.values, pa.array(list(aliases), cells.TEXT)])
        ids = np.concatenate([np.arange(FIRST, self.size), list(aliases.values())])
        return keys, ids.astype(np.int32)

    @functools.cached_property
    def _times(self) -> tuple[pa.Array, np.ndarray] | None:
        """If it holds times: the values in their usual spelling, and their ids."""
        if not cells.matches(self.values, spelling.TIME).any():
            return None
        usual = spelling.replaced(self.values, spelling.TIME_RULES)
        firsts = pc.index_in(usual.unique(), usual).to_numpy()
        return usual.take(firsts), (FIRST + firsts).astype(np.int32)

    def encode(self, column: ColumnValues) -> np.ndarray:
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
        if self.buckets is None:
            return self.digested_values()
        return super().digested()


base.STORED.update(categories=ExactCategory, hashed=ExactCategory)


def _other_spellings(known: dict[str, int]) -> dict[str, int]:
    """The ids of known words under their decomposed accents, and of booleans in other letter case."""
    others = {unicodedata.normalize("NFD", word): i for word, i in known.items()}
    others |= {other: known[word] for other, word in _BOOLEANS.items() if word in known}
    return {word: i for word, i in others.items() if word not in known}


def _has_other_spellings(text: pa.Array) -> np.ndarray:
    is_boolean = pc.is_in(text, pa.array([*_BOOLEANS, "true", "false"], cells.TEXT))
    return pc.or_(is_boolean, pc.invert(pc.string_is_ascii(text))).to_numpy(zero_copy_only=False)


class _NumberRanges(Kind):
    """Cuts the number line at `edges`, and gives each piece one of `ids`."""

    word = "number"
    edges: np.ndarray
    ids: np.ndarray

    def encode(self, column: ColumnValues) -> np.ndarray:
        numbers = number.numbers_of(column)
        pieces = np.searchsorted(self.edges, numbers, side="right")
        return np.where(np.isnan(numbers), MISSING, self.ids[pieces])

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
class Bins(_NumberRanges):
    """One id for each bin between the `edges`."""

    tag = "bins"

    def __init__(self, name: str, edges: Iterable[float]) -> None:
        super().__init__(name)
        self.edges = number.rising(edges)
        self.size = FIRST + len(self.edges) + 1
        self.ids = np.arange(FIRST, self.size, dtype=np.int32)

    def get_config(self) -> Config:
        return {"edges": self.edges.tolist()}


@register
class ListedNumbers(_NumberRanges):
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
        # Each point has a narrow piece around it, and the pieces in between are unseen values.
        self.edges = np.maximum.accumulate(np.stack([points - slack, points + slack], 1).ravel())
        self.ids = np.full(len(self.edges) + 1, RARE, np.int32)
        self.ids[1::2] = FIRST + places % max(1, len(known))

    def unknown(self, column: ColumnValues) -> Counted:
        is_new = self.encode(column) == RARE
        new_numbers = pa.array(number.numbers_of(column)[is_new])
        return cells.as_text(column.name, new_numbers), column.counts[is_new]

    def extended(self, values: pa.Array) -> Kind:
        added = np.append(self.added, values.cast(pa.float64()).sort())
        return ListedNumbers(self.name, self.values, added).replacing(self)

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
class UnixDate(Date):
    """A part of a date that takes every number for a Unix time, even 202403011430."""

    tag = "date"

    def __init__(self, name: str, part: str, unix: bool) -> None:
        super().__init__(name, part, unix)
        self.style = clock.DateStyle(compact_formats=())

    def get_config(self) -> Config:
        return {"part": self.part, "unix": self.unix}
