"""Finds the files of a table, and opens them."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow.dataset

from keras_seq._core import missing
from keras_seq._core.files import find_files, natural_key, path_list, readable
from keras_seq._core.types import Paths
from keras_seq.data.tables._options import ReadOptions, column_names
from keras_seq.data.tables._parquet import ParquetTable, is_parquet
from keras_seq.data.tables._table import Table
from keras_seq.data.tables._text import TextTable

# What Spark, Hadoop, Dask and Databricks leave beside their output.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_.*)")


def table_files(paths: Paths) -> list[Path]:
    """As `find_files`, but with all the parts of a Parquet folder, and without markers such as `_SUCCESS`."""
    local_paths = [readable(path, recursive=True) for path in path_list(paths)]
    found = []
    for path in local_paths:
        found += _parquet_parts(path) or find_files(path)
    files = [file for file in found if not _MARKER.fullmatch(file.name)]
    if not files:
        raise ValueError(f"`paths` must name at least one table, but holds only a {found[0].name} marker.")
    return files


def _parquet_parts(folder: Path) -> list[Path]:
    """The files in a folder of Parquet files and in its subfolders. Any other path gives an empty list.

    If some files lie at its top, the only subfolders that count are partitions, which are called `key=value`.
    """
    if not folder.is_dir():
        return []
    # With a schema given, no file is opened here.
    files = pyarrow.dataset.dataset(folder, schema=pyarrow.schema([]), format="parquet").files
    parts = sorted(map(Path, files), key=natural_key)
    if any(part.parent.samefile(folder) for part in parts):
        parts = [part for part in parts if part.parent.samefile(folder) or "=" in part.parent.name]
    if not all(map(is_parquet, parts)):
        return []
    return parts


def open_tables(
    paths: Paths,
    names: Sequence[str] | None = None,
    sep: str | None = None,
    skip_rows: int = 0,
    decimal: str = ".",
    encoding: str = "utf-8",
    na_values: missing.NaValues = None,
) -> list[Table]:
    """Opens each file and finds its columns. The arguments are those of `encode_table`."""
    given_names = None
    if names is not None:
        given_names = column_names("names", names)
    options = ReadOptions(given_names, sep, skip_rows, decimal, encoding, missing.checked_na_values(na_values))
    return [_open_table(path, options) for path in table_files(paths)]


def _open_table(path: Path, options: ReadOptions) -> Table:
    if is_parquet(path):
        return ParquetTable(path, options)
    return TextTable(path, options)
