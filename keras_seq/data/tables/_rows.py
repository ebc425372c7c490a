"""The reader as the command line still calls it. It goes once that uses `read_frame`."""

from collections.abc import Iterator
from typing import Any

from keras_seq.data.tables._chunks import Chunks
from keras_seq.data.tables._table import Table

Chunk = Any


def Rows(table: Table, fields: list[str], targets: dict, unused: list[int]) -> Iterator[Chunk]:
    chunk: Chunk
    for chunk in Chunks(table, fields, targets):
        chunk.columns = [(column.values, column.rows) for column in chunk.columns]
        yield chunk


def find(table: Table, wanted: list[str]) -> list[int]:
    return table.find(wanted)
