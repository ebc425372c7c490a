"""One column of a batch of rows, as its distinct values."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_seq._core import missing
from keras_seq.data.field_encoder import _cells as cells

T = TypeVar("T")

_ROWS_WORTH_THREADS = 20_000
_MAX_THREADS = 8


class ColumnValues:
    """One column of a batch, dictionary-encoded, so that each distinct value is parsed and encoded only once.

    Its properties have an entry for each of `values`. Indexing one with `rows` gives an entry for each row.

    Attributes:
        values: The distinct raw values. Some may occur in no row.
        rows: Each row's index among them.
    """

    def __init__(self, name: str, values: pa.Array, rows: np.ndarray) -> None:
        self.name = name
        self.values = values
        self.rows = rows
        self._results: dict[Hashable, Any] = {}

    @classmethod
    def read(cls, name: str, column: pd.Series | pa.Array | pa.ChunkedArray) -> Self:
        return cls(name, *cells.distinct(name, column))

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """Returns `function(self, *arguments)`, and caches it for the column's other fields."""
        key = (function, arguments)
        if key not in self._results:
            self._results[key] = function(self, *arguments)
        return self._results[key]

    @property
    def counts(self) -> np.ndarray:
        """The number of rows that hold each value."""
        return self.once(_counts)

    @property
    def text(self) -> pa.Array:
        """Each value as trimmed text, with "" for a null."""
        return self.once(_text)

    @property
    def numbers(self) -> np.ndarray:
        """Each value as float64, with NaN for one that is missing or no number."""
        return self.once(_numbers)[0]

    @property
    def is_other(self) -> np.ndarray:
        """Marks the values that are neither numbers nor missing."""
        return self.once(_numbers)[1]

    @property
    def is_missing(self) -> np.ndarray:
        return self.once(_is_missing)

    @property
    def holds_lists(self) -> bool:
        return cells.is_list(self.values.type)

    def first_row_of(self, value_number: int | np.integer) -> int:
        """The first row that holds one of `values`."""
        return int((self.rows == value_number).argmax())

    def without(self, na_values: Sequence[str]) -> "ColumnValues":
        """The same column, in which these values are missing."""
        if not na_values:
            return self
        return ColumnValues(self.name, cells.without(self.values, na_values), self.rows)

    def refuse(self, is_bad: np.ndarray, message: Callable[[object], str]) -> None:
        """Raises `BadCell` for the first row, if any, whose value is marked. `message` is given that value."""
        if not is_bad.any():
            return
        is_bad_row = is_bad[self.rows]
        if is_bad_row.any():
            row = int(is_bad_row.argmax())
            value = self.values[int(self.rows[row])].as_py()
            raise cells.BadCell(message(value), row)


def _counts(column: ColumnValues) -> np.ndarray:
    return np.bincount(column.rows, minlength=len(column.values))


def _text(column: ColumnValues) -> pa.Array:
    return cells.as_text(column.name, column.values)


def _numbers(column: ColumnValues) -> tuple[np.ndarray, np.ndarray]:
    return cells.as_numbers(column.name, column.values)


def _is_missing(column: ColumnValues) -> np.ndarray:
    if column.holds_lists:
        return pc.list_value_length(column.values).fill_null(0).to_numpy() == 0
    if cells.is_numeric(column.values) or cells.is_temporal(column.values):
        return column.values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    return cells.is_among(column.text, missing.WORDS)


def each_column(function: Callable[..., T], *arguments: Iterable[object], rows: int) -> list[T]:
    """`map`, in threads if the columns are long: pyarrow and NumPy release the interpreter's lock."""
    if rows < _ROWS_WORTH_THREADS:
        return list(map(function, *arguments))
    with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as pool:
        return list(pool.map(function, *arguments))
