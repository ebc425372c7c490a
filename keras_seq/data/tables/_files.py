"""Finds the files of a table, and opens them."""

import codecs
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow.dataset

from keras_seq._core import checks
from keras_seq._core.files import find_files, natural_key, readable
from keras_seq._core.types import Paths
from keras_seq.data.tables._parquet import ParquetTable, is_parquet
from keras_seq.data.tables._text import TextTable

Table = TextTable | ParquetTable

# What Spark, Hadoop, Dask and Databricks leave beside their output.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_.*)")


def table_files(paths: Paths) -> list[Path]:
    """As `find_files`, without markers, and with all the parts of a Parquet folder."""
    given = [readable(path, recursive=True) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    found = [file for path in given for file in _parquet_parts(path) or find_files(path)]
    files = [file for file in found or find_files([]) if not _MARKER.fullmatch(file.name)]
    if not files:
        raise ValueError(f"`paths` must name at least one table, but holds only a {found[0].name} marker.")
    return files


def _parquet_parts(folder: Path) -> list[Path]:
    """Empty unless it is a folder of Parquet files. If some lie at its top, only partitions are looked into."""
    if not folder.is_dir():
        return []
    # With a schema given, no file is opened here.
    files = pyarrow.dataset.dataset(folder, schema=pyarrow.schema([]), format="parquet").files
    parts = sorted(map(Path, files), key=natural_key)
    if any(part.parent.samefile(folder) for part in parts):
        parts = [part for part in parts if part.parent.samefile(folder) or "=" in part.parent.name]
    return parts if all(map(is_parquet, parts)) else []


def open_tables(
    paths: Paths,
    names: Sequence[str] | None = None,
    sep: str | None = None,
    skip_rows: int = 0,
    decimal: str = ".",
    encoding: str = "utf-8",
) -> list[Table]:
    """Takes the arguments of `encode_table`."""
    given = None if names is None else column_names("names", names)
    if sep is not None and not (isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'):
        raise ValueError(f"`sep` must be one ASCII character, such as ';' or '\\t'. Received: sep={sep!r}")
    checks.integer("skip_rows", skip_rows, 0)
    checks.choice("decimal", decimal, [".", ","])
    try:
        codecs.lookup(encoding)
    except (LookupError, TypeError):
        raise ValueError(f"`encoding` must name a text encoding. Received: encoding={encoding!r}") from None
    return [
        ParquetTable(path, given) if is_parquet(path) else TextTable(path, given, sep, skip_rows, decimal, encoding)
        for path in table_files(paths)
    ]


def column_names(argument: str, value: Iterable[object]) -> list[str]:
    if isinstance(value, str):
        return [value]
    if not np.iterable(value):
        raise ValueError(f"`{argument}` must be a list of column names. Received: {argument}={value!r}")
    return [str(name) for name in value]
