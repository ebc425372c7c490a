"""The interface that each file format of tables implements."""

import abc
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.tables._options import ReadOptions


class RowBatch(NamedTuple):
    """Some consecutive rows of a file."""

    columns: pa.RecordBatch
    #: Marks the rows that are bare separators, which is how a spreadsheet saves an empty row.
    is_blank: np.ndarray
    #: The share of the file read so far.
    progress: float


class Table(abc.ABC):
    """One file of rows and named columns.

    Attributes:
        names: The columns' names, with "" for one that has none.
        partition: The columns that come from the names of its folders, with their values.
    """

    #: Whether the format stores types, or every cell is text.
    has_types = False
    names: list[str]

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.options = options
        self.partition: dict[str, str | None] = {}

    @property
    def titles(self) -> list[str]:
        """`names`, in which a nameless column is called as pandas calls it."""
        return [name or f"Unnamed: {place}" for place, name in enumerate(self.names)]

    def find(self, wanted: Sequence[str]) -> list[int]:
        """The positions of these columns, in any letter case."""
        try:
            return cells.find_columns(wanted, self.titles, str(self.path))
        except ValueError as error:
            raise ValueError(f"{error}{self.advice(wanted)}") from None

    @abc.abstractmethod
    def batches(self, places: list[int]) -> Iterator[RowBatch]:
        """Reads the columns at `places`. `na_values` is left to the caller, which knows what each column is for."""

    @abc.abstractmethod
    def place(self, row: int) -> str:
        """The file and the line of data row number `row`, counted from 0."""

    def advice(self, wanted: Sequence[str] = ()) -> str:
        """Sentences to append to an error, on the arguments that the file needs to have the `wanted` columns."""
        return ""

    def check_header(self) -> None:  # noqa: B027
        """Raises if the names seem to be a row of data. It is for callers that ask for no column by name."""
