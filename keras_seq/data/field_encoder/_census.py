"""Counts a table batch by batch, and decides its fields."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues, each_column
from keras_seq.data.field_encoder._encoding import Encoding
from keras_seq.data.field_encoder._frames import are_positions
from keras_seq.data.field_encoder._kinds.base import KINDS, ColumnSettings, Kind, Tally
from keras_seq.data.field_encoder._settings import EncoderSettings

# What pandas, polars and Arrow call a column that a saved index became.
_NAMELESS = re.compile(r"\s*|Unnamed: [0-9]+(\.[0-9]+)?|__index_level_[0-9]+__")
# Thirty draws from sixty whole numbers all differ in one case out of ten thousand.
_MIN_COUNTED_ROWS = 30
# Row numbers span a range of less than so many times their count, also in a sample of a table.
_MAX_NUMBERS_A_ROW = 2


class Census:
    """Counts the values of each column of the training data, batch by batch, and decides the fields from that.

    Args:
        settings: The encoder's arguments.
        names: The columns that may be encoded.
        owner: What errors call the table.

    Attributes:
        names: The columns that `add` takes.
    """

    def __init__(self, settings: EncoderSettings, names: list[str], owner: str) -> None:
        kinds, self._settings = settings.for_columns(names, owner)
        #: The columns that are never left out.
        self._kept = settings.named_columns(names, owner)
        if are_positions(names):  # An array's columns go by position, so it has to keep them all.
            self._kept = set(names)
        self._nameless = [name for name in names if name not in self._kept and _NAMELESS.fullmatch(name)]
        self.names = [name for name in names if name not in self._nameless]
        if not self.names:
            raise ValueError(f"{owner} has no column to encode.")
        self._columns = [_ColumnCensus(name, kinds.get(name), self._settings[name]) for name in self.names]

    def add(self, columns: list[ColumnValues]) -> None:
        """Counts a batch. One that is refused leaves everything as it was."""
        rows = len(columns[0].rows)
        tallies = each_column(_ColumnCensus.checked_tally, self._columns, columns, rows=rows)
        each_column(_ColumnCensus.add, self._columns, columns, tallies, rows=rows)

    def recount(self, batches: Iterable[list[ColumnValues]]) -> None:
        """Counts again the columns that looked numeric for so long that their text was dropped, but are not.

        `batches` must be all that were added. They are read only if there is such a column.
        """
        restarted = {}
        for place, column in enumerate(self._columns):
            if column.tally is None:
                continue
            tally = column.tally.restarted()
            if tally is not None:
                restarted[place] = tally
                column.tally = tally
        if not restarted:
            return
        for columns in batches:
            for place, tally in restarted.items():
                tally.add(columns[place])

    def suspected_codes(self) -> dict[str, float]:
        """By column, a number that seems to stand for a missing value."""
        codes = {column.name: column.tally.suspected_code() for column in self._columns if column.tally}
        return {name: code for name, code in codes.items() if code is not None}

    def encoding(self, na_values: Sequence[str] = ()) -> Encoding:
        """The fields that follow from the batches so far."""
        rows = max(column.counter.rows for column in self._columns)
        field_lists = each_column(_ColumnCensus.fields, self._columns, rows=rows)
        fields_by_column = dict(zip(self.names, field_lists, strict=True))

        left_out = dict.fromkeys(self._nameless, "it has no name")
        for name in self._row_counters(fields_by_column):
            left_out[name] = "it numbers the rows"
        kept = [column for column in self._columns if column.name not in left_out]

        fields = [field for column in kept for field in fields_by_column[column.name]]
        Encoding.check_names(fields)
        for kind in KINDS.values():
            fields = kind.settle(fields, self._settings)
        complete = [column.name for column in kept if not column.has_gaps]
        return Encoding(fields, left_out, complete, na_values)

    def _row_counters(self, fields_by_column: dict[str, list[Kind]]) -> list[str]:
        """The columns to leave out because they only number the rows. It is none if no other would remain."""
        names = []
        for column in self._columns:
            is_number = fields_by_column[column.name][0].role == "number"
            if is_number and column.counter.counts_rows and column.name not in self._kept:
                names.append(column.name)
        if len(names) == len(self._columns):
            return []
        return names


class _ColumnCensus:
    """Counts one column. The first batch that has values in it settles its kind."""

    def __init__(self, name: str, kind: type[Kind] | None, settings: ColumnSettings) -> None:
        self.name = name
        self.tally: Tally | None = None
        self.has_gaps = False
        self.counter = _RowCounter()
        self._kind = kind
        self._holds_lists = False
        self._settings = settings

    def checked_tally(self, column: ColumnValues) -> Tally | None:
        """The tally that is to count this batch, or None if there is nothing to go by yet."""
        tally = self.tally
        if tally is None and _has_values(column):
            kind = self._kind or _guess_kind(column)
            tally = kind.new_tally(column, self._settings)
        if tally is not None:
            tally.check(column)
        return tally

    def add(self, column: ColumnValues, tally: Tally | None) -> None:
        self.tally = tally
        if tally is not None:
            tally.add(column)
        self.has_gaps = self.has_gaps or bool(column.counts[column.is_missing].any())
        self._holds_lists |= column.holds_lists
        self.counter.add(column)

    def fields(self) -> list[Kind]:
        if self.tally is not None:
            return self.tally.fields()
        # The column has had no value, so it gets the fields of an empty tally.
        kind = self._kind or KINDS["tokens" if self._holds_lists else "category"]
        empty = ColumnValues(self.name, pa.array([], cells.TEXT), np.zeros(0, int))
        return kind.new_tally(empty, self._settings).fields()


def _guess_kind(column: ColumnValues) -> type[Kind]:
    """The first kind by rank that takes the column. The last, `Number`, takes any."""
    ranked = sorted(KINDS.values(), key=lambda kind: kind.rank)
    return next(kind for kind in ranked if kind.guess(column))


def _has_values(column: ColumnValues) -> bool:
    """Whether a batch has anything to guess a kind from. The text of an empty list does not count."""
    is_present = ~column.is_missing & (column.counts > 0)
    if is_present.sum() == 1 and not column.holds_lists:
        return column.text[int(is_present.argmax())].as_py() != "[]"
    return bool(is_present.any())


class _RowCounter:
    """Finds whole numbers that never repeat within a batch and leave few out, as row numbers do in any order."""

    def __init__(self) -> None:
        self.rows = 0
        self._is_possible = True
        self._largest_batch = 0
        self._least = np.inf
        self._greatest = -np.inf

    def add(self, column: ColumnValues) -> None:
        self.rows += len(column.rows)
        if not self._is_possible:
            return
        if column.holds_lists or column.counts.max(initial=0) > 1:
            self._is_possible = False
            return
        numbers = column.numbers[column.rows]
        self._is_possible = bool((numbers == np.floor(numbers)).all())
        self._largest_batch = max(self._largest_batch, len(numbers))
        self._least = numbers.min(initial=self._least)
        self._greatest = numbers.max(initial=self._greatest)

    @property
    def counts_rows(self) -> bool:
        is_dense = self._greatest - self._least < _MAX_NUMBERS_A_ROW * self.rows
        return self._is_possible and self._largest_batch >= _MIN_COUNTED_ROWS and bool(is_dense)
