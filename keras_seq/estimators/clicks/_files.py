"""Tables in files, which may be larger than memory."""

import dataclasses
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from keras_seq._core.types import ArrayLike, Paths
from keras_seq.data import FieldEncoder
from keras_seq.data.field_encoder._column import ColumnValues
from keras_seq.data.field_encoder._encoder import adopt, encoding_of, settings_of
from keras_seq.data.field_encoder._kinds import spelling
from keras_seq.data.field_encoder._kinds.date import instants_of
from keras_seq.data.hdf5 import EncodedTable
from keras_seq.data.tables import _format
from keras_seq.data.tables._chunks import Chunk, Chunks, Target
from keras_seq.data.tables._files import open_tables
from keras_seq.data.tables._options import column_names
from keras_seq.data.tables._stream import encoded_chunks
from keras_seq.data.tables._table import Table
from keras_seq.data.tables._targets import Amounts, Labels

READ_OPTIONS = ("names", "drop", "sep", "skip_rows", "decimal", "encoding", "na_values")

_BLOCK_ROWS = 1 << 16


@dataclasses.dataclass(frozen=True)
class EncodedFiles:
    """What one pass over the files gives.

    Attributes:
        table: The encoded rows and their labels, on disk.
        classes: The two labels, sorted.
        labels: Each row's place in `classes`.
        times: Numbers that order the rows in time, if a column was named.
        groups: A number for each row's group, if a column was named.
    """

    table: EncodedTable
    classes: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None
    groups: np.ndarray | None


def is_paths(X: ArrayLike) -> bool:
    """Returns whether `X` is a path, or a list of paths."""
    if isinstance(X, list | tuple) and X:
        return all(isinstance(each, str | os.PathLike) for each in X)
    return isinstance(X, str | os.PathLike)


def encode_files(
    paths: Paths,
    read_options: Mapping[str, Any] | None,
    encoder: FieldEncoder,
    folder: Path,
    *,
    label: str,
    classes: np.ndarray | None = None,
    weight: str | None = None,
    time: str | None = None,
    groups: str | None = None,
) -> EncodedFiles:
    """Reads labelled files once, into a table in `folder`. It fits `encoder`, unless that is fitted.

    Args:
        read_options: Arguments of `encode_table`, from `READ_OPTIONS`.
        label, weight, time, groups: Names of columns. The last two are features too, unless they are dropped.
        classes: The two labels, if they are known.
    """
    tables, drop = _opened(paths, read_options, encoder)
    known_classes = [] if classes is None else classes.tolist()
    reader = Labels(label, *known_classes)
    targets: dict[str, Target] = {"labels": reader}
    if weight is not None:
        targets["weights"] = Amounts("weight", weight)
    if groups is not None:
        targets["groups"] = _Groups(groups)
    carried = [] if time is None else [time]

    path = Path(tempfile.mkdtemp(dir=folder), "rows.h5")
    parts: dict[str, list[np.ndarray]] = {key: [] for key in [*targets, "times"]}
    with (
        encoded_chunks(tables, encoder, targets, drop=drop, carried=carried, scratch=folder) as (encoding, chunks),
        h5py.File(path, "w") as file,
    ):
        _format.create(file, {field.name: field.describe() for field in encoding.fields}, {"labels": "u1"})
        for chunk, rows in chunks:
            _format.append(file, {"ids": rows})
            for key, values in chunk.targets.items():
                parts[key].append(values)
            if time is not None:
                with chunk.located():
                    parts["times"].append(instants_of(chunk.columns[-1], encoding.fields, None))
        arrays = {key: np.concatenate(values) for key, values in parts.items() if values}
        labels = arrays["labels"]
        if classes is None:
            classes, labels = _sorted_classes(reader, labels)
        _format.append(file, {"labels": labels})
        _format.finish(file)

    weights = arrays.get("weights", np.ones(len(labels), "float32"))
    group_numbers = None
    if groups is not None:
        group_numbers, _ = pd.factorize(arrays["groups"])
    return EncodedFiles(EncodedTable(path), classes, labels, weights, arrays.get("times"), group_numbers)


def encoded_blocks(paths: Paths, read_options: Mapping[str, Any] | None, encoder: FieldEncoder) -> Iterator[np.ndarray]:
    """Yields the files' rows in order, in blocks, encoded by a fitted `encoder`. Nothing is written."""
    tables, _ = _opened(paths, read_options, encoder)
    with encoded_chunks(tables, encoder, {}) as (_, chunks):
        for _, rows in chunks:
            for start in range(0, len(rows), _BLOCK_ROWS):
                yield rows[start : start + _BLOCK_ROWS]


def grow_from_files(paths: Paths, read_options: Mapping[str, Any] | None, encoder: FieldEncoder) -> None:
    """Gives the files' new values ids in `encoder`, as `encoder.grow` does, in one pass."""
    tables, _ = _opened(paths, read_options, encoder)
    # Encoding the chunks refuses a bad cell with its file and line. What it warns of, the next pass will say again.
    with warnings.catch_warnings(action="ignore"), encoded_chunks(tables, encoder, {}) as (encoding, chunks):
        batches = (chunk.columns for chunk, _ in chunks)
        grown = encoding.grown(batches, settings_of(encoder).min_count_to_grow)
    adopt(encoder, grown)


def times_in_blocks(
    paths: Paths, read_options: Mapping[str, Any] | None, encoder: FieldEncoder, name: str, label: str
) -> Iterator[np.ndarray]:
    """Reads one column of dates alone, some rows at a time, so that a caller can stop early."""
    tables, _ = _opened(paths, read_options, encoder)
    for table in tables:
        for chunk in Chunks(table, [name], {"labels": Labels(label)}):
            with chunk.located():
                yield instants_of(chunk.columns[0], encoding_of(encoder).fields, None)


def _opened(
    paths: Paths, read_options: Mapping[str, Any] | None, encoder: FieldEncoder
) -> tuple[list[Table], list[str]]:
    """Opens the files, and returns them with the columns to drop. A fitted encoder reads only its own anyway."""
    options = dict(read_options or {})
    drop = column_names("drop", options.pop("drop", ()))
    if encoder.__sklearn_is_fitted__():
        drop = []
    return open_tables(paths, **options), drop


def _sorted_classes(reader: Labels, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted classes, in the type that pandas would give them, and the labels numbered to match."""
    words = [reader.found[number] for number in sorted(reader.found)]
    if len(words) < 2:
        raise ValueError(f"A classifier needs two classes. The column {reader.name!r} has only {words}.")
    classes = np.array(words, object)
    numbers = pd.to_numeric(words, errors="coerce")
    if all(word.lower() in spelling.FLAGS for word in words):
        classes = np.array([word.lower() == "true" for word in words])
    elif not np.isnan(numbers).any():
        classes = numbers
    if classes[0] > classes[1]:
        return classes[::-1].copy(), 1 - labels
    return classes, labels


class _Groups:
    """Reads a column of groups as hashes, so that no list of them has to be kept."""

    def __init__(self, name: str) -> None:
        self.name = name

    def read(self, column: ColumnValues, chunk: Chunk) -> np.ndarray:
        is_empty = column.text.to_numpy(zero_copy_only=False) == ""
        column.refuse(is_empty, lambda _: f"the group {self.name!r} is missing")
        return spelling.hashes(column.text)[column.rows]
