"""The fitted state of an encoder. `FieldEncoder` applies it to DataFrames, and `encode_table` to chunks of files."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

import numpy as np

from keras_seq._core import missing
from keras_seq._core.types import Config
from keras_seq.data.field_encoder._column import ColumnValues, each_column
from keras_seq.data.field_encoder._kinds import base
from keras_seq.data.field_encoder._kinds.base import Kind
from keras_seq.data.field_encoder._kinds.counts import TextCounts

# float32 holds every whole number up to here.
_MAX_FLOAT_IDS = 1 << 24
# A smaller batch may be empty in some column by chance.
_ROWS_TO_JUDGE_BY = 10


class Encoding:
    """The fitted fields, and what the training data was like.

    Args:
        left_out: The columns of the training data that have no field, and why.
        complete: The columns that had no missing value.
        na_values: Values that are missing in every column.

    Attributes:
        columns: The fields of each raw column. Columns are given to the methods in this order.
        is_in_use: Whether ids have been handed out, so that something may have been trained on them.
    """

    def __init__(
        self,
        fields: list[Kind],
        left_out: Mapping[str, str] | None = None,
        complete: Sequence[str] = (),
        na_values: Sequence[str] = (),
    ) -> None:
        self.check_names(fields)
        self.fields = fields
        self.is_in_use = False
        self.left_out = dict(left_out or {})
        self.complete = list(complete)
        self.na_values = missing.checked_na_values(na_values) or []
        self.columns: dict[str, list[Kind]] = {}
        self.width = 0
        #: Where each field lies in an encoded row.
        self._places = {}
        for field in fields:
            self.columns.setdefault(field.column, []).append(field)
            self._places[field.name] = slice(self.width, self.width + field.width)
            self.width += field.width
        are_ids = all(field.role == "category" for field in fields)
        self.dtype = "int32" if are_ids else "float32"
        largest = max(fields, key=lambda field: field.size)
        if not are_ids and largest.size > _MAX_FLOAT_IDS:
            raise ValueError(
                f"Column {largest.column!r} has {largest.size:,} ids, and beside a number or a list the limit is "
                f"{_MAX_FLOAT_IDS:,}. Pass a smaller `hash_buckets`, or a larger `min_count`."
            )

    @staticmethod
    def check_names(fields: list[Kind]) -> None:
        """Raises unless there is at least one field, and no two have one name."""
        names = [field.name for field in fields]
        if not names:
            raise ValueError("expected one or more fields")
        if len(set(names)) < len(names):
            name = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"Two fields would be named {name!r}. Rename the column of that name.")

    def encode(self, columns: list[ColumnValues], complaints: dict[str, str] | None = None) -> np.ndarray:
        """Encodes a batch into `(rows, width)` codes.

        Args:
            columns: The batch, in the order of `self.columns`.
            complaints: If given, it gains a sentence for each column that is unlike the training data.
        """
        rows = len(columns[0].rows)
        # Transposed, so that each thread writes to a block of its own.
        codes = np.empty((self.width, rows), self.dtype)
        if rows:
            encode_column = functools.partial(self._encode_column, codes=codes, complain=complaints is not None)
            found = each_column(encode_column, columns, rows=rows)
            for column, complaint in zip(columns, found, strict=True):
                if complaint is not None and complaints is not None:
                    complaints.setdefault(column.name, complaint)
        return np.ascontiguousarray(codes.T)

    def _encode_column(self, column: ColumnValues, codes: np.ndarray, complain: bool) -> str | None:
        """Writes a column's fields into `(width, rows)` codes. With `complain`, returns the first complaint, if any."""
        column = column.without(self.na_values)
        complaint = None
        for field in self.columns[column.name]:
            value_codes = field.encode(column)
            row_codes = value_codes.astype(self.dtype).take(column.rows, axis=0)
            codes[self._places[field.name]] = row_codes.T
            if complain and not complaint:
                complaint = self._complaint_if_empty(column) or field.complaint(column, value_codes)
        return complaint

    def column_numbers(self) -> np.ndarray:
        """For each column of an encoded row, the place of its raw column in `columns`."""
        places = {name: place for place, name in enumerate(self.columns)}
        return np.repeat([places[field.column] for field in self.fields], [field.width for field in self.fields])

    def _complaint_if_empty(self, column: ColumnValues) -> str | None:
        can_judge = len(column.rows) >= _ROWS_TO_JUDGE_BY and column.name in self.complete
        if can_judge and not column.counts[~column.is_missing].any():
            return f"Column {column.name!r} is wholly empty, though it had no gaps in the training data."
        return None

    def encode_row(self, row: Sequence[object], read: Callable[[int], ColumnValues]) -> np.ndarray:
        """Encodes one row of Python values. For a cell that a field cannot take, `read` gives its column."""
        codes = np.empty((1, self.width), self.dtype)
        for place, fields in enumerate(self.columns.values()):
            for field in fields:
                code = None if self.na_values else field.encode_cell(row[place])
                if code is None:
                    column = read(place).without(self.na_values)
                    code = field.encode(column)[column.rows[0]]
                codes[0, self._places[field.name]] = code
        return codes

    def grown(self, batches: Iterable[list[ColumnValues]], min_count: int) -> Self:
        """A copy with new ids at the end for the unknown values that occur `min_count` times."""
        unknown = self._count_unknown(batches)
        fields = []
        for field in self.fields:
            values, counts = unknown[field.name].totals()
            new_values = values.filter(counts >= min_count).sort()
            if len(new_values):
                field = field.extended(new_values)
            fields.append(field)
        fields = base.linked(fields)
        for old, field in zip(self.fields, fields, strict=True):
            if field.size > old.size:
                field.earlier = (*old.earlier, old.digest)
        return type(self)(fields, self.left_out, self.complete, self.na_values)

    def _count_unknown(self, batches: Iterable[list[ColumnValues]]) -> dict[str, TextCounts]:
        """Counts the values that have no id, under the name of the field whose vocabulary lacks them."""
        counts = {field.name: TextCounts() for field in self.fields}
        for column in itertools.chain.from_iterable(batches):
            column = column.without(self.na_values)
            for field in self.columns[column.name]:
                field.encode(column)  # Refuses what `transform` would.
                unknown = field.unknown(column)
                if unknown is not None:
                    counts[field.shares or field.name].add(*unknown)
        return counts

    def get_config(self) -> Config:
        return {
            "fields": [base.to_saved(field) for field in self.fields],
            "left_out": dict(self.left_out),
            "complete": list(self.complete),
            "na_values": list(self.na_values),
        }

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Rebuilds an encoding from what `get_config` gave, of which only `fields` is required."""
        fields = base.linked([base.from_saved(saved) for saved in config["fields"]])
        return cls(fields, config.get("left_out"), config.get("complete", ()), config.get("na_values", ()))


def warn_of_complaints(complaints: Iterable[str], owner: object) -> None:
    """Gives one warning for all the columns of `owner` that are unlike the training data."""
    sentences = " ".join(complaints)
    if sentences:
        warnings.warn(f"{owner} is unlike the data that the encoder was fitted on. {sentences}", stacklevel=4)
