"""Numbers: a place between two knots, and for whole numbers that recur also an id."""

import math
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from keras_seq._backend.tensorflow import tf
from keras_seq._core import checks, missing
from keras_seq._core.fields import FIRST, MISSING, RARE
from keras_seq._core.types import ArrayLike, Config, Tensor
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._kinds import spelling
from keras_seq.data.field_encoder._kinds.base import ColumnSettings, Kind, LookupTables, Tally, TensorSpec, register
from keras_seq.data.field_encoder._kinds.category import Category, CategoryTally
from keras_seq.data.field_encoder._kinds.counts import MAX_NUMBERS, Counted, NumberCounts, summed
from keras_seq.data.field_encoder._kinds.evidence import Evidence

#: So few values have a knot each, which leaves little for a code to add.
FEW_VALUES = 5
#: Past this share of distinct values among its rows, a column of whole numbers is no code.
MOSTLY_DISTINCT = 0.9

# Capping one count lowers the cap of all, so it is repeated until it has about settled.
_CAPPING_ROUNDS = 20
# A batch is unlike the training data if this share of it lies outside the fitted range, by this share of the range.
_OUTSIDE_SHARE = 0.25
_OUTSIDE_MARGIN = 0.1
_ROWS_TO_JUDGE_BY = 10


@register
class Number(Kind):
    """Gives a number its position among the ids of the `knots`. Beyond the outer ones it stays at theirs."""

    word = "number"
    tag = "knots"
    role = "number"
    # It takes every column that no other kind does. Only all the rows can show that one is a category instead.
    rank = 100

    def __init__(self, name: str, knots: Iterable[float]) -> None:
        super().__init__(name)
        self.knots = rising(knots)
        self.size = FIRST + checks.integer("the number of knots", len(self.knots))
        self._ids = np.arange(FIRST, self.size, dtype=np.float64)

    @classmethod
    def guess(cls, column: ColumnValues) -> bool:
        return True

    @classmethod
    def new_tally(cls, column: ColumnValues, settings: ColumnSettings) -> Tally:
        if settings.is_named:
            return _QuantityTally(column.name, settings)
        return _UndecidedTally(column.name, settings)

    def encode(self, column: ColumnValues) -> np.ndarray:
        numbers = column.once(numbers_of)
        return np.where(np.isnan(numbers), MISSING, np.interp(numbers, self.knots, self._ids))

    def encode_cell(self, cell: object) -> float | None:
        if type(cell) is int and abs(cell) < cells.LARGEST_EXACT:
            cell = float(cell)
        if type(cell) is not float:
            return None
        if math.isnan(cell):
            return MISSING
        return float(np.interp(cell, self.knots, self._ids))

    def complaint(self, column: ColumnValues, codes: np.ndarray) -> str | None:
        numbers = column.once(numbers_of)
        least, greatest = self.knots[[0, -1]]
        margin = _OUTSIDE_MARGIN * (greatest - least)
        is_outside = (numbers < least - margin) | (numbers > greatest + margin)
        if not is_outside.any() or not margin:
            return None
        outside = column.counts[is_outside].sum()
        present = column.counts[~np.isnan(numbers)].sum()
        fitted = f"the range {least:g} to {greatest:g} that it was fitted on"
        code = missing.suspected_code(numbers, column.counts)
        if code is not None and code in numbers[is_outside]:
            return f"Column {column.name!r} often holds {code:g}, far outside {fitted}. Does that stand for missing?"
        if present >= _ROWS_TO_JUDGE_BY and outside > _OUTSIDE_SHARE * present:
            return f"{outside / present:.0%} of column {column.name!r} lies far outside {fitted}. Has its unit changed?"
        return None

    def input_spec(self) -> TensorSpec:
        return tf.TensorSpec((None,), tf.float64)

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        numbers = numbers_tensor(self.column, column)
        inside = tf.clip_by_value(numbers, self.knots[0], self.knots[-1])
        below = tf.searchsorted(self.knots, inside, side="right") - 1
        below = tf.clip_by_value(below, 0, len(self.knots) - 1)
        gaps = np.append(np.diff(self.knots), 1)  # The last only keeps the division at the last knot finite.
        share = (inside - tf.gather(self.knots, below)) / tf.gather(gaps, below)
        positions = tf.cast(FIRST + below, tf.float64) + share
        return tf.where(tf.math.is_nan(numbers), np.float64(MISSING), positions)

    def get_config(self) -> Config:
        return {"knots": self.knots.tolist()}


@register
class Code(Category):
    """The whole numbers of a column that is also a `Number`, as categories. A fraction counts as unseen."""

    tag = "code"

    def encode(self, column: ColumnValues) -> np.ndarray:
        numbers = column.once(numbers_of)
        is_whole, text = _whole_numbers_as_text(numbers)
        ids = np.where(np.isnan(numbers), MISSING, RARE).astype(np.int32)
        ids[is_whole] = self.ids_of(text)
        return ids

    def encode_cell(self, cell: object) -> int | None:
        if isinstance(cell, str):
            return None
        return super().encode_cell(cell)

    def encode_tensor(self, column: Tensor, tables: LookupTables) -> Tensor:
        return code_ids_tensor(self, numbers_tensor(self.column, column), tables)

    def unknown(self, column: ColumnValues) -> Counted:
        is_whole, text = _whole_numbers_as_text(column.once(numbers_of))
        return self.unknown_text(text, column.counts[is_whole])

    def summary(self) -> str:
        return f"code ({self.describe_size()})"


class _QuantityTally(Tally):
    """Counts a column that is known to hold numbers."""

    def __init__(self, name: str, settings: ColumnSettings) -> None:
        self._name = name
        self._settings = settings
        self.numbers = NumberCounts()

    def check(self, column: ColumnValues) -> None:
        column.once(numbers_of, 'has the kind "number"')

    def add(self, column: ColumnValues) -> None:
        self.numbers.add(column.once(numbers_of, 'has the kind "number"'), column.counts)

    def fields(self) -> list[Kind]:
        values = self.numbers.values
        counts = self.numbers.counts
        most = self._settings.num_bins
        if not len(values):
            return [Number(self._name, [0])]
        code = missing.suspected_code(values, counts)
        if code is None:
            return [Number(self._name, quantile_knots(values, counts, most))]
        # The others' own end is a knot too, so that none of them takes a share of the code's vector.
        is_other = values != code
        knots = quantile_knots(values[is_other], counts[is_other], max(2, most - 1))
        return [Number(self._name, np.sort(np.append(knots, code)))]

    def suspected_code(self) -> float | None:
        values = self.numbers.values
        counts = self.numbers.counts
        code = missing.suspected_code(values, counts)
        if code is None or counts[values == code].sum() > counts.sum() / 2:
            return None
        return code


class _UndecidedTally(Tally):
    """Counts a column both as numbers and as text, for as long as it may be either."""

    def __init__(self, name: str, settings: ColumnSettings, keeps_text: bool = False) -> None:
        self._name = name
        self._settings = settings
        self._keeps_text = keeps_text
        self._evidence = Evidence(name)
        self._quantity = _QuantityTally(name, settings)
        self._text: CategoryTally | None = CategoryTally(name, settings)

    def check(self, column: ColumnValues) -> None:
        if not cells.is_numeric(column.values):
            _ = column.text  # Raises for cells that cannot be text.

    def add(self, column: ColumnValues) -> None:
        if not self._evidence.is_plainly_text:
            self._evidence.add(column)
        if not self._evidence.rows["other"]:
            self._quantity.add(column)
        if self._text is not None and self._may_forget_text(max(len(column.values), self._text.least_size)):
            self._text = None
        if self._text is not None:
            self._text.add(column)

    def _may_forget_text(self, size: int) -> bool:
        """Whether to stop counting the text. That of measurements would take memory in proportion to the rows."""
        are_measurements = self._evidence.is_numeric and self._evidence.rows["fraction"] > 0
        return are_measurements and size > MAX_NUMBERS and not self._keeps_text

    def restarted(self) -> Tally | None:
        if self._text is None and not self._evidence.is_numeric:
            return _UndecidedTally(self._name, self._settings, keeps_text=True)
        return None

    def suspected_code(self) -> float | None:
        if not self._evidence.is_numeric:
            return None
        return self._quantity.suspected_code()

    def fields(self) -> list[Kind]:
        if self._evidence.is_numeric:
            return [*self._quantity.fields(), *self._code_fields()]
        totals = self._text.totals() if self._text else None
        values = totals[0] if totals else None
        self._evidence.check_is_no_spoiled_number(values)
        if self._text is None:
            raise ValueError(
                f"Column {self._name!r} began as numbers, but later holds {self._evidence.example!r}. Name it in "
                '`kinds` as a "category", and fit again.'
            )
        return self._text.fields()

    def _code_fields(self) -> list[Kind]:
        """A second field for a column of whole numbers, which may be ids as well as a quantity. Others get none."""
        has_few_values = len(self._quantity.numbers.values) <= min(self._settings.num_bins, FEW_VALUES)
        if self._text is None or self._evidence.rows["fraction"] or has_few_values:
            return []
        totals = self._text.totals()
        if totals is None:
            return [Code(self._name, buckets=self._settings.hash_buckets).as_part("code")]
        spellings, counts = totals
        numbers, _ = cells.as_numbers(self._name, spellings)
        is_whole, text = _whole_numbers_as_text(numbers)
        values, counts = summed(text, counts[is_whole])
        kept = values.filter(self._settings.gets_id(counts))
        if not len(kept) or len(values) > MOSTLY_DISTINCT * self._evidence.rows["number"]:
            return []
        return [Code(self._name, kept.sort()).as_part("code")]


def quantile_knots(values: np.ndarray, counts: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of the rising values, at even quantiles from the least to the greatest.

    A frequent value's count is capped at one knot's share, so that it cannot take the place of several knots.
    """
    if len(values) <= most:
        return values
    capped = counts.astype(np.float64)
    for _ in range(_CAPPING_ROUNDS):
        capped = np.minimum(counts, capped.sum() / most)
    middles = np.cumsum(capped) - capped / 2
    levels = np.linspace(middles[0], middles[-1], most)
    places = np.interp(levels, middles, np.arange(len(values)))
    return values[np.unique(places.round().astype(int))]


def numbers_of(column: ColumnValues, reason: str = "was fitted on numbers") -> np.ndarray:
    """The values of a column that must be numeric, with NaN for missing, and 1 and 0 for true and false."""
    if not column.is_other.any():
        return column.numbers
    numbers = column.numbers.copy()
    for word, digit in spelling.FLAGS.items():
        numbers[cells.is_among(column.text, [word])] = float(digit)
    column.refuse(
        column.is_other & np.isnan(numbers),
        lambda value: f"Column {column.name!r} {reason}, but holds {value!r}. Write it as a plain number",
    )
    return numbers


def numbers_tensor(name: str, column: Tensor) -> Tensor:
    """A column as float64. float32 is refused, since it has lost digits that `transform` would see."""
    if column.dtype != tf.float64 and not column.dtype.is_integer and not column.dtype.is_bool:
        raise ValueError(f"Column {name!r} must be float64 or integers. Received: {column.dtype.name}")
    return tf.cast(column, tf.float64)


def _whole_numbers_as_text(numbers: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """A mask of the whole numbers, and their digits."""
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) <= cells.LARGEST_EXACT)
    return is_whole, pa.array(numbers[is_whole].astype(np.int64)).cast(cells.TEXT)


def code_ids_tensor(category: Category, numbers: Tensor, tables: LookupTables) -> Tensor:
    """`Code.encode` in TensorFlow ops, with the vocabulary of `category`."""
    is_whole = (numbers == tf.floor(numbers)) & (tf.abs(numbers) <= cells.LARGEST_EXACT)
    integers = tf.cast(tf.where(is_whole, numbers, tf.zeros_like(numbers)), tf.int64)
    text = tf.strings.as_string(integers)
    others = tf.where(tf.math.is_nan(numbers), MISSING, RARE)
    return tf.where(is_whole, category.ids_of_tensor(text, tables), others)


def rising(numbers: ArrayLike) -> np.ndarray:
    """Returns stored numbers as an array, or raises unless they are finite and rise."""
    array = np.asarray(numbers, np.float64)
    if array.ndim != 1 or not np.isfinite(array).all() or (np.diff(array) <= 0).any():
        raise ValueError("expected a list of finite numbers in rising order")
    return array
