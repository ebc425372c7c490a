"""Turns one file into chunks of columns and targets, and knows where in the file each row came from."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np
import pyarrow as pa

from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.field_encoder._column import ColumnValues, each_column
from keras_seq.data.tables._table import RowBatch, Table

# Each chunk costs a pass over the vocabulary, so chunks are as large as memory comfortably allows.
CHUNK_BYTES = 96 << 20
CHUNK_ROWS = 1 << 19


@dataclasses.dataclass
class Chunk:
    """Many consecutive rows of a file."""

    table: Table
    #: The number of each row in its file, from 0.
    rows: np.ndarray
    columns: list[ColumnValues]
    #: What each `Target` made of its column.
    targets: dict[str, np.ndarray]
    #: The share of the file read so far.
    progress: float

    def place(self, row: int) -> str:
        """The file and the line of one of its rows, for an error message."""
        return self.table.place(int(self.rows[row]))

    @contextlib.contextmanager
    def located(self) -> Iterator[None]:
        """A context that turns a `BadCell` into an error that names the file and the line."""
        try:
            yield
        except cells.BadCell as error:
            advice = self.table.advice()
            raise ValueError(f"{self.place(error.row)}: {error.message}.{advice}") from None


class Target(Protocol):
    """Reads a column that is no feature, such as the label, as one number for each row."""

    name: str

    def read(self, column: ColumnValues, chunk: Chunk) -> np.ndarray: ...


class Chunks:
    """Iterates over the chunks of one file. The constructor checks that the file has all the columns.

    Args:
        table: The file.
        features: The names of a chunk's first `columns`, in which `na_values` count as missing.
        targets: The readers of a chunk's `targets`.
        carried: The names of its further `columns`.
    """

    def __init__(
        self, table: Table, features: list[str], targets: Mapping[str, Target], carried: Sequence[str] = ()
    ) -> None:
        self._table = table
        self._features = features
        self._targets = targets
        others = [*carried, *(target.name for target in targets.values())]
        self._names = features + others
        self._places = table.find(features)
        for name in others:  # One by one, since any of these may be a feature too.
            self._places += table.find([name])

    def __iter__(self) -> Iterator[Chunk]:
        pieces = self._pieces()
        first_row = 0
        # Parsing keeps only one core busy, so the next piece is parsed while this one is in use.
        with ThreadPoolExecutor(1) as parser:
            ahead = parser.submit(next, pieces, None)
            while (piece := ahead.result()) is not None:
                ahead = parser.submit(next, pieces, None)
                chunk = self._chunk(piece, first_row)
                first_row += sum(len(batch.columns) for batch in piece)
                del piece  # Frees the raw text while the chunk is in use.
                if chunk is not None:
                    yield chunk

    def _pieces(self) -> Iterator[list[RowBatch]]:
        """Gathers the file's batches into lists that are each large enough for a chunk."""
        piece: list[RowBatch] = []
        rows = 0
        size = 0
        for batch in self._table.batches(self._places):
            piece.append(batch)
            rows += len(batch.columns)
            size += batch.columns.get_total_buffer_size()
            if rows >= CHUNK_ROWS or size >= CHUNK_BYTES:
                yield piece
                piece = []
                rows = 0
                size = 0
        if rows:
            yield piece

    def _chunk(self, piece: list[RowBatch], first_row: int) -> Chunk | None:
        """The chunk of some batches, or None if all their rows are blank."""
        whole = pa.Table.from_batches([batch.columns for batch in piece])
        rows = first_row + np.arange(len(whole))
        is_blank = np.concatenate([batch.is_blank for batch in piece])
        # Without labels, a row of bare separators may be an example that is to get a prediction.
        if self._targets and is_blank.any():
            whole = whole.filter(~is_blank)
            rows = rows[~is_blank]
        if not len(rows):
            return None
        try:
            columns = each_column(ColumnValues.read, self._names, whole.columns, rows=len(rows))
        except ValueError as error:
            raise ValueError(f"{self._table.path}: {error}") from None

        first_target = len(columns) - len(self._targets)
        chunk = Chunk(self._table, rows, columns[:first_target], {}, piece[-1].progress)
        na_values = self._table.options.na_values or ()
        for place in range(len(self._features)):
            chunk.columns[place] = columns[place].without(na_values)
        with chunk.located():
            for (key, target), column in zip(self._targets.items(), columns[first_target:], strict=True):
                chunk.targets[key] = target.read(column, chunk)
        return chunk
