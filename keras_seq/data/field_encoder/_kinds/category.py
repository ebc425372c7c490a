"""Categories: one id for each value, or for each hash of one."""

import functools
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks
from keras_seq._core.fields import FIRST, MISSING, RARE
from keras_seq._core.types import Config, Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._kinds import spelling
from keras_seq.data.field_encoder._kinds.base import ColumnSettings, Kind, LookupTables, Tally, register
from keras_seq.data.field_encoder._kinds.counts import Counted, TextCounts, summed

MAX_BUCKETS = 2**31 - 1 - FIRST

# In a smaller batch, all values may be unseen by chance.
_ROWS_TO_JUDGE_BY = 100
# For so few values, a dict is quicker than pyarrow, which hashes the whole vocabulary at each call.
_FEW_VALUES = 128
# Text such as 007 or 1.50, whose zeros are lost if it is read as a number.
_PADDED_NUMBER = r"^-?(0[0-9]+|[0-9]+\.[0-9]+0)$"
# People write Mobile, mobile and MOBILE. Many twins such as aB and ab, or a and A, come from a program.
_GENERATED_CASE = r"^[A-Z]$|^[^ ]*[a-z][0-9]*[A-Z][^ ]*$"
_MIN_GENERATED_TWINS = 10


@register
class Category(Kind):
    """Gives each of `values` an id, or hashes any value into one of `buckets` ids.

    Args:
        values: The known values, as `spelled` writes them.
        keeps_case: Whether values that differ in letter case are different.
    """

    word = "category"

    def __init__(
        self,
        name: str,
        values: list[str] | pa.Array | None = None,
        buckets: int | None = None,
        keeps_case: bool = False,
    ) -> None:
        super().__init__(name)
        if buckets is None and not isinstance(values, list | pa.Array):
            raise ValueError(f"expected a list of categories, found {values!r}")
        self.values = pa.array([] if values is None else values, cells.TEXT)
        self.buckets = check_buckets(buckets)
        self.keeps_case = bool(keeps_case)
        self.size = FIRST + (self.buckets or len(self.values))
        has_gaps = self.values.null_count or cells.is_empty(self.values).any()
        if has_gaps or len(self.values.unique()) < len(self.values):
            raise ValueError("expected distinct categories, none of them empty")

    @classmethod
    def new_tally(cls, column: ColumnValues, settings: ColumnSettings) -> Tally:
        return CategoryTally(column.name, settings)

    def spelled(self, text: pa.Array) -> pa.Array:
        """The one spelling under which each value is looked up or hashed."""
        text = spelling.tidied(text)
        if self.keeps_case:
            return text
        return spelling.lowered(text)

    def spelled_tensor(self, text: Tensor) -> Tensor:
        text = spelling.tidied_tensor(text)
        if self.keeps_case:
            return text
        return spelling.lowered_tensor(text)

    def encode(self, column: ColumnValues) -> np.ndarray:
        check_exact(column)
        ids = self.ids_of(column.text)
        if cells.is_numeric(column.values):
            self._check_no_zeros_were_lost(column, is_unseen=ids == RARE)
        return ids

    def _check_no_zeros_were_lost(self, column: ColumnValues, is_unseen: np.ndarray) -> None:
        """Refuses an unseen number such as 7 if the known text has 007, which the caller has then parsed."""
        if not is_unseen.any() or not len(self._padded_numbers):
            return
        example = self._padded_numbers[0].as_py()
        was_padded = np.isin(column.numbers, self._padded_numbers.cast(pa.float64()))
        column.refuse(
            is_unseen & was_padded,
            lambda value: (
                f"Column {column.name!r} was fitted on text such as {example!r}, but holds the number {value!r}, "
                "which has lost its zeros. Read the column as text"
            ),
        )

    def ids_of(self, text: pa.Array) -> np.ndarray:
        """The id of each string, in any spelling."""
        text = self.spelled(text)
        if self.buckets is not None:
            buckets = (spelling.hashes(text) % np.uint64(self.buckets)).astype(np.int32)
            return np.where(cells.is_empty(text), MISSING, FIRST + buckets)
        has_built_dict = "_ids_by_word" in vars(self)
        if len(text) <= _FEW_VALUES and has_built_dict:
            return np.array([self._ids_by_word.get(word, RARE) for word in text.to_pylist()], np.int32)
        return looked_up(text, *self.table)

    def encode_cell(self, cell: object) -> int | None:
        if cell is None or (type(cell) is float and math.isnan(cell)):
            return MISSING
        if type(cell) is float and cell.is_integer() and abs(cell) <= cells.LARGEST_EXACT:
            cell = int(cell)
        if type(cell) not in (str, int) or self.buckets is not None:
            return None
        word = str(cell)
        if not self.keeps_case and word.isascii() and ":" not in word:
            word = word.lower()
        return self._ids_by_word.get(word)

    def complaint(self, column: ColumnValues, codes: np.ndarray) -> str | None:
        is_whole_column = self.name == self.column
        if not is_whole_column or not len(self.values) or len(column.rows) < _ROWS_TO_JUDGE_BY:
            return None
        is_unseen = codes == RARE
        has_known_values = column.counts[codes >= FIRST].any()
        if has_known_values or column.counts[is_unseen].sum() < _ROWS_TO_JUDGE_BY:
            return None
        return (
            f"The encoder knows none of the values of column {column.name!r}, so all get the id 0. Are they spelled as "
            "in the training data?"
        )

    @functools.cached_property
    def table(self) -> tuple[pa.Array, np.ndarray]:
        """Every spelled text that has an id, and that id."""
        keys = pa.concat_arrays([pa.array([""], cells.TEXT), self.values])
        return keys, np.arange(MISSING, self.size, dtype=np.int32)

    @functools.cached_property
    def _ids_by_word(self) -> dict[str, int]:
        keys, ids = self.table
        return dict(zip(keys.to_pylist(), ids.tolist(), strict=True))

    @functools.cached_property
    def _padded_numbers(self) -> pa.Array:
        return self.values.filter(cells.matches(self.values, _PADDED_NUMBER))

    def lookups(self) -> dict[str, tuple[pa.Array, np.ndarray]]:
        if self.buckets is not None:
            return {}
        return {self.digest: self.table}

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        return self.ids_of_tensor(spelling.text_tensor(self.column, column), tables)

    def ids_of_tensor(self, text: Tensor, tables: LookupTables) -> Tensor:
        text = self.spelled_tensor(text)
        if self.buckets is None:
            return tables[self.digest].lookup(text)
        buckets = spelling.hashes_tensor(text) % tf.constant(np.uint64(self.buckets))
        return tf.where(text == "", MISSING, FIRST + tf.cast(buckets, tf.int32))

    def unknown(self, column: ColumnValues) -> Counted | None:
        return self.unknown_text(column.text, column.counts)

    def unknown_text(self, text: pa.Array, counts: np.ndarray) -> Counted:
        """The strings that have no id, as `spelled` writes them, with their counts."""
        is_new = self.ids_of(text) == RARE
        return self.spelled(text.filter(is_new)), counts[is_new]

    def extended(self, values: pa.Array) -> "Category":
        return self.rebuilt(pa.concat_arrays([self.values, values]))

    def rebuilt(self, values: pa.Array | None = None, buckets: int | None = None) -> "Category":
        """The same field with other values, or hashed."""
        keeps_case = self.keeps_case and buckets is None
        return type(self)(self.name, values, buckets, keeps_case).replacing(self)

    def get_config(self) -> Config:
        if self.buckets is not None:
            return {"buckets": self.buckets}
        return {"values": self.values.to_pylist(), "keeps_case": self.keeps_case}

    def digested(self) -> bytes:
        if self.buckets is not None:
            return super().digested()
        return self.digested_values() + bytes([self.keeps_case])

    def digested_values(self) -> bytes:
        data, starts = cells.characters(self.values)
        return starts.astype("<i8").tobytes() + data.tobytes()

    def summary(self) -> str:
        return f"category ({self.describe_size()})"

    def describe_size(self) -> str:
        if self.buckets is not None:
            return f"{self.buckets:,} hashed ids"
        return f"{len(self.values):,} values"


class CategoryTally(Tally):
    """Counts a column's text, until it has more values than `hash_buckets`."""

    def __init__(self, name: str, settings: ColumnSettings) -> None:
        self._name = name
        self._settings = settings
        self._counts: TextCounts | None = TextCounts()

    @property
    def least_size(self) -> int:
        """A lower bound on the number of distinct values that it holds."""
        return 0 if self._counts is None else self._counts.least_size

    def check(self, column: ColumnValues) -> None:
        check_exact(column)
        _ = column.text  # Raises for cells that cannot be text.

    def add(self, column: ColumnValues) -> None:
        self.add_text(column.text, column.counts)

    def add_text(self, text: pa.Array, counts: np.ndarray) -> None:
        if self._counts is None:
            return
        self._counts.add(spelling.tidied(text), counts)
        if self._is_too_many(self._counts.least_size):
            self._counts = None

    def totals(self) -> Counted | None:
        """The values in their own letter case and their counts, or None if they are to be hashed."""
        if self._counts is None:
            return None
        values, counts = self._counts.totals()
        if self._is_too_many(len(values)):
            return None
        return values, counts

    def fields(self) -> list[Kind]:
        return [self.category()]

    def category(self) -> Category:
        totals = self.totals()
        if totals is None:
            return Category(self._name, buckets=self._settings.hash_buckets)
        values, counts = totals
        lowered = spelling.lowered(values)
        keeps_case = False
        if not lowered.equals(values):
            keeps_case = self._case_matters(values, lowered)
            if not keeps_case:
                values, counts = summed(lowered, counts)
        kept = values.filter(self._settings.gets_id(counts))
        return Category(self._name, kept.sort(), keeps_case=keeps_case)

    def _case_matters(self, values: pa.Array, lowered: pa.Array) -> bool:
        """Whether twins, which are values that differ only in letter case, are to stay apart."""
        groups = lowered.dictionary_encode().indices.to_numpy()
        twins = values.filter(np.bincount(groups)[groups] > 1)
        if self._settings.is_exact:
            return len(twins) > 0
        return bool(cells.matches(twins, _GENERATED_CASE).sum() >= _MIN_GENERATED_TWINS)

    def _is_too_many(self, size: int) -> bool:
        return self._settings.hash_buckets is not None and size > self._settings.hash_buckets


def looked_up(text: pa.Array, keys: pa.Array, ids: np.ndarray) -> np.ndarray:
    """The id of each string among `keys`, or `RARE` for one that is not there."""
    places = pc.index_in(text, keys).fill_null(-1).to_numpy()
    return np.append(ids, np.int32(RARE))[places]


def check_buckets(buckets: int | None) -> int | None:
    """Checks the argument `hash_buckets`."""
    if buckets is None:
        return None
    if checks.integer("hash_buckets", buckets) > MAX_BUCKETS:
        raise ValueError(f"`hash_buckets` must be at most {MAX_BUCKETS}. Received: hash_buckets={buckets}")
    return int(buckets)


def check_exact(column: ColumnValues) -> None:
    """Refuses floats that are too large to tell neighbouring ids apart."""
    if not pa.types.is_floating(column.values.type):
        return
    sizes = np.abs(column.values.to_numpy(zero_copy_only=False))
    column.refuse(
        (sizes > cells.LARGEST_EXACT) & np.isfinite(sizes),
        lambda value: (
            f"Column {column.name!r} is categorical, but holds the float {value!r}, which has lost its last digits. "
            "Read the column as text"
        ),
    )
