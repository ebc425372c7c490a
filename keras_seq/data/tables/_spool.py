"""Keeps parsed chunks on disk between fitting and encoding, because parsing and hashing cost more than all the rest."""

import dataclasses
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.tables._chunks import Chunk


class Spool:
    """Chunks in a scratch `file`. Add them all, then iterate as often as needed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        # Each chunk without its arrays, and for each of its columns a schema that has its name and type.
        self._outlines: list[tuple[Chunk, list[pa.Schema]]] = []

    def add(self, chunk: Chunk) -> None:
        np.save(self._file, chunk.rows)
        for target in chunk.targets.values():
            np.save(self._file, target)
        schemas = []
        for column in chunk.columns:
            batch = pa.record_batch([column.values], [column.name])
            schemas.append(batch.schema)
            np.save(self._file, np.frombuffer(batch.serialize(), np.uint8))
            smallest_dtype = np.min_scalar_type(len(column.values))
            np.save(self._file, column.rows.astype(smallest_dtype))
        targets = dict.fromkeys(chunk.targets, np.empty(0))
        outline = dataclasses.replace(chunk, rows=np.empty(0), columns=[], targets=targets)
        self._outlines.append((outline, schemas))

    def __iter__(self) -> Iterator[Chunk]:
        self._file.seek(0)
        for outline, schemas in self._outlines:
            rows = np.load(self._file)
            targets = {key: np.load(self._file) for key in outline.targets}
            columns = [self._next_column(schema) for schema in schemas]
            yield dataclasses.replace(outline, rows=rows, columns=columns, targets=targets)

    def _next_column(self, schema: pa.Schema) -> ColumnValues:
        serialized = pa.py_buffer(np.load(self._file))
        batch = pa.ipc.read_record_batch(serialized, schema)
        rows = np.load(self._file)
        return ColumnValues(schema.names[0], batch.column(0), rows)
