"""Tables in files, which may be larger than memory."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_seq._core.types import ArrayLike, Paths
from keras_seq.data import FieldEncoder, encode_table
from keras_seq.data.field_encoder import _cells as cells
from keras_seq.data.hdf5 import EncodedTable
from keras_seq.data.tables._files import column_names, open_tables
from keras_seq.data.tables._rows import Chunk, Labels, Rows

READ_OPTIONS = ("names", "drop", "sep", "skip_rows", "decimal", "encoding")


def is_paths(X: ArrayLike) -> bool:
    given = X if isinstance(X, list | tuple) and X else [X]
    return all(isinstance(each, str | os.PathLike) for each in given)


class Files:
    """Reads files with the `options` of `encode_table`. What it encodes goes into `folder`."""

    def __init__(self, paths: Paths, options: Mapping[str, Any] | None, folder: Path) -> None:
        self._paths, self._options, self._folder = paths, dict(options or {}), folder
        self._drop = column_names("drop", self._options.pop("drop", ()))
        self._tables = open_tables(paths, **self._options)

    def column(self, name: str, label: str) -> Iterator[Chunk]:
        """Chunks of one column. The `label` tells which rows are only separators, which `encode_table` leaves out."""
        for table in self._tables:
            yield from Rows(table, [name], {"labels": _Unread(label, None)}, [])

    def classes(self, label: str) -> np.ndarray:
        """The first two different labels, sorted. `encode_table` refuses a third."""
        reader, found = Labels(label, None), dict[str | None, str]()
        for chunk in self.column(label, label):
            values = chunk.columns[0][0][:1000]
            for key, word in zip(reader.keys(values), cells.as_text(label, values).to_pylist(), strict=True):
                if key and len(found) < 2:
                    found.setdefault(key, word)
            if len(found) == 2:
                break
        if len(found) < 2:
            raise ValueError(f"A classifier needs two classes. The column {label!r} has only {list(found.values())}.")
        words = list(found.values())
        if {word.lower() for word in words} == {"false", "true"}:
            return np.array([False, True])
        numbers = pd.to_numeric(words, errors="coerce")
        return np.sort(np.array(words, object) if np.isnan(numbers).any() else numbers)

    def groups(self, name: str, label: str) -> np.ndarray:
        """A number for each row's group."""
        parts = []
        for chunk in self.column(name, label):
            ((values, rows),) = chunk.columns
            text = cells.as_text(name, values)
            with chunk.located():
                cells.refuse(cells.is_empty(text), values, rows, lambda _: f"the group {name!r} is missing")
            parts.append(cells.hashes(text)[rows])
        return pd.factorize(np.concatenate(parts))[0]

    def encoded(self, encoder: FieldEncoder, label: str | None, positive: object, weight: str | None) -> EncodedTable:
        """Fits `encoder`, unless it is fitted."""
        path = Path(tempfile.mkdtemp(dir=self._folder), "rows.h5")
        drop = [] if encoder.__sklearn_is_fitted__() else self._drop
        encode_table(
            self._paths, path, label, encoder, positive, drop=drop, weight=weight, verbose=False, **self._options
        )
        return EncodedTable(path)


class _Unread(Labels):
    def read(self, chunk: Chunk, column: object) -> np.ndarray:
        return np.empty(0)
