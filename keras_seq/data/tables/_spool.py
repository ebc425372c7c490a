"""Keeps parsed chunks on disk between fitting and encoding, because parsing and hashing cost more than all the rest."""

import dataclasses
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from keras_seq.data.tables._rows import Chunk


class Spool:
    """Chunks in a scratch `file`. Add them all, then iterate as often as needed."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.stored: list[tuple[Chunk, list[pa.Schema]]] = []

    def add(self, chunk: Chunk) -> None:
        schemas = []
        np.save(self.file, chunk.rows)
        for target in chunk.targets.values():
            np.save(self.file, target)
        for values, rows in chunk.columns:
            batch = pa.record_batch([values], ["values"])
            schemas.append(batch.schema)
            np.save(self.file, np.frombuffer(batch.serialize(), np.uint8))
            np.save(self.file, rows.astype(np.min_scalar_type(len(values))))
        targets = dict.fromkeys(chunk.targets, np.empty(0))
        self.stored.append((dataclasses.replace(chunk, rows=np.empty(0), columns=[], targets=targets), schemas))

    def __iter__(self) -> Iterator[Chunk]:
        self.file.seek(0)
        for chunk, schemas in self.stored:
            rows = np.load(self.file)
            targets = {key: np.load(self.file) for key in chunk.targets}
            columns = [
                (pa.ipc.read_record_batch(pa.py_buffer(np.load(self.file)), schema).column(0), np.load(self.file))
                for schema in schemas
            ]
            yield dataclasses.replace(chunk, rows=rows, columns=columns, targets=targets)
