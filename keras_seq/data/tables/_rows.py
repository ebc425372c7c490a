"""Turns one file into chunks of feature columns and targets, and knows where in the file each row came from."""

import contextlib
import dataclasses
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.tables._files import Table

# Each chunk costs a pass over the vocabulary, so chunks are as large as memory comfortably allows.
CHUNK_BYTES = 96 << 20
CHUNK_ROWS = 1 << 19


@dataclasses.dataclass
class Chunk:
    table: Table
    #: The number of each row in its file, from 0.
    rows: np.ndarray
    columns: list[cells.Column]
    #: The `labels` and the `weights`, as far as there are any.
    targets: dict[str, np.ndarray]
    #: The share of the file read so far.
    progress: float

    @contextlib.contextmanager
    def located(self) -> Iterator[None]:
        """Adds the file and the line to a fault in one of the cells."""
        try:
            yield
        except cells.BadCell as error:
            raise ValueError(f"{self.table.place(int(self.rows[error.row]))}: {error.message}.") from None


class Labels:
    """Reads a label column as 0 and 1, and holds all the files to the same two values."""

    dtype = "u1"

    def __init__(self, name: str, positive: object) -> None:
        self.name, self.given = name, positive
        self.positive, self.negative = "1", None if positive is not None else "0"
        self.first_negative: tuple[object, Table, int] | None = None
        if positive is not None:
            if not pd.api.types.is_scalar(positive) or not (keys := self.keys(pa.array([str(positive)])))[0]:
                raise ValueError(f"`positive` must be one value of the label. Received: positive={positive!r}")
            self.positive = keys[0]

    def read(self, chunk: Chunk, column: pa.ChunkedArray) -> np.ndarray:
        values, rows = cells.distinct(self.name, column)
        # Values come in order of appearance, so a wrong column shows itself among the first.
        keys = np.array(self.keys(values[:1000]) + [None] * (len(values) - 1000), object)
        others = np.flatnonzero((keys != self.positive) & (keys != ""))
        if self.negative is None and len(others):
            i = int(others[0])
            self.negative = keys[i]
            self.first_negative = values[i].as_py(), chunk.table, int(chunk.rows[(rows == i).argmax()])
        with chunk.located():
            cells.refuse((keys != self.positive) & (keys != self.negative), values, rows, self._complaint)
        return (keys == self.positive).astype(np.uint8)[rows]

    def keys(self, values: pa.Array) -> list[str | None]:
        """One spelling for each label, and "" for a missing one."""
        numbers = cells.as_numbers(self.name, values)[0].tolist()
        words = [cells.folded(word) for word in cells.as_text(self.name, values).to_pylist()]
        return [
            f"{number:.17g}" if number == number else {"true": "1", "false": "0"}.get(word, word)
            for number, word in zip(numbers, words, strict=True)
        ]

    def _complaint(self, value: object) -> str:
        if pd.isna(value) or not str(value).strip():
            return f"the label {self.name!r} is empty. Every row needs one, so remove any row of units or totals"
        if self.first_negative is None:
            return (
                f"the label {self.name!r} must be 0 or 1, found {value!r}. For other labels, pass the one that counts "
                "as 1 as `positive`; for rates between 0 and 1, pass soft_labels=True"
            )
        negative, table, row = self.first_negative
        return (
            f"the label {self.name!r} must be positive={self.given!r} or one other value, but is {value!r} here and "
            f"{negative!r} at {table.place(row)}"
        )


class Amounts:
    """Reads a column of numbers from 0 to `most`: weights, or labels that are rates."""

    dtype = "<f4"

    def __init__(self, role: str, name: str, most: float = float(np.finfo("float32").max)) -> None:
        self.role, self.name, self.most = role, name, most

    def read(self, chunk: Chunk, column: pa.ChunkedArray) -> np.ndarray:
        values, rows = cells.distinct(self.name, column)
        numbers = cells.as_numbers(self.name, values)[0]
        rule = f"the {self.role} {self.name!r} must be a number " + (
            "from 0 to 1" if self.most == 1 else "of 0 or more"
        )
        with chunk.located():
            valid = (numbers >= 0) & (numbers <= self.most)
            cells.refuse(~valid, values, rows, lambda value: f"{rule}, found {value!r}")
        return numbers.astype(np.float32)[rows]


#: What reads the `labels` and the `weights`.
Targets = dict[str, Labels | Amounts]


class Rows:
    """The chosen columns of one file. Making it checks that they are all there."""

    def __init__(self, table: Table, fields: list[str], targets: Targets, must_be_empty: list[int]) -> None:
        self.table, self.targets, self.must_be_empty = table, targets, must_be_empty
        self.fields, self.count = fields, len(fields)
        self.places = find(table, fields + [target.name for target in targets.values()])

    def __iter__(self) -> Iterator[Chunk]:
        pieces = self._pieces()
        # Parsing keeps only one core busy, so the next piece is parsed while this one is in use.
        with ThreadPoolExecutor(1) as parser:
            ahead = parser.submit(next, pieces, None)
            while (piece := ahead.result()) is not None:
                ahead = parser.submit(next, pieces, None)
                yield from self._chunk(*piece)

    def _pieces(self) -> Iterator[tuple[pa.Table, int, float]]:
        batches: list[pa.RecordBatch] = []
        first = rows = size = 0
        for batch, _, progress in self.table.batches(self.places + self.must_be_empty):
            batches.append(batch)
            rows, size = rows + len(batch), size + batch.get_total_buffer_size()
            if rows and (rows >= CHUNK_ROWS or size >= CHUNK_BYTES):
                yield pa.Table.from_batches(batches), first, progress
                batches, first, rows, size = [], first + rows, 0, 0
        if rows:
            yield pa.Table.from_batches(batches), first, 1.0

    def _chunk(self, table: pa.Table, first: int, progress: float) -> Iterator[Chunk]:
        rows = np.arange(first, first + len(table))
        if self.targets and (unlabelled := np.flatnonzero(_blank(table.column(self.count)))).size:
            # Spreadsheets save an empty row as bare separators. Without labels such a row may be an example.
            empty = np.all([_blank(column) for column in table.take(unlabelled).columns], axis=0)
            keep = np.delete(np.arange(len(table)), unlabelled[empty])
            table, rows = table.take(keep), rows[keep]
        if not len(rows):
            return
        try:
            columns = cells.all_distinct(self.fields, table.columns[: self.count])
        except ValueError as error:
            raise ValueError(f"{self.table.path}: {error}") from None
        chunk = Chunk(self.table, rows, columns, {}, progress)
        for place, column in zip(self.must_be_empty, table.columns[len(self.places) :], strict=True):
            if not (blank := _blank(column)).all():
                raise ValueError(
                    f"{self.table.place(int(rows[blank.argmin()]))}: column {place + 1} has a value but no name. "
                    "Name it, or leave it out with drop=['']."
                )
        for place, (key, target) in enumerate(self.targets.items(), self.count):
            chunk.targets[key] = target.read(chunk, table.column(place))
        yield chunk


def find(table: Table, wanted: list[str]) -> list[int]:
    try:
        return cells.find_columns(wanted, table.names, str(table.path))
    except ValueError as error:
        raise ValueError(f"{error}{table.advice(wanted)}") from None


def _blank(column: pa.ChunkedArray) -> np.ndarray:
    values, rows = cells.distinct("", column)
    if cells.is_list(values.type):
        return values.is_null().to_numpy(zero_copy_only=False)
    return cells.is_empty(cells.as_text("", values))[rows]
