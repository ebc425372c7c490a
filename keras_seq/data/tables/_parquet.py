"""Reads Parquet."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from keras_seq.data.tables._options import ReadOptions
from keras_seq.data.tables._table import RowBatch, Table

_BATCH_ROWS = 1 << 14


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


def _partition(path: Path) -> dict[str, str | None]:
    """The keys and values of the `key=value` folders above a file.

    The values are text, as a CSV file would give them. A guessed type would drop the zeros of `zip=01234`.
    """
    folders = {name.partition("=")[0]: name for name in path.parent.parts if "=" in name[1:]}
    if not folders:
        return {}
    hive = pyarrow.dataset.HivePartitioning(pa.schema(dict.fromkeys(folders, pa.string())))
    expression = hive.parse("/".join(folders.values()) + "/")
    return pyarrow.dataset.get_partition_keys(expression)


class ParquetTable(Table):
    """One Parquet file. `names` replaces its column names in order, unless it lists those very names.

    Each folder above it that is called `key=value` gives it one more column.
    """

    has_types = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        with self._opened() as file:
            # pandas stores a DataFrame's unnamed index as a column.
            self._stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        names = options.names
        if names is not None and len(names) != len(self._stored):
            raise ValueError(f"`names` has {len(names)} names, but {path} has {len(self._stored)} columns.")
        if names is None or set(names) == set(self._stored):
            names = [name.strip() for name in self._stored]
        self.partition = {key: value for key, value in _partition(path).items() if key not in names}
        self.names = [*names, *self.partition]

    def batches(self, places: list[int]) -> Iterator[RowBatch]:
        available = [*self._stored, *self.partition]
        wanted = [available[place] for place in places]
        stored = [name for name in dict.fromkeys(wanted) if name in self._stored]
        if not stored:  # Some column has to be read, to count the rows.
            stored = self._stored[:1]
        done = 0
        with self._opened() as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=stored):
                done += len(batch)
                for key, value in self.partition.items():
                    batch = batch.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                progress = done / max(1, file.metadata.num_rows)
                yield RowBatch(batch.select(wanted), is_blank=np.zeros(len(batch), bool), progress=progress)

    def place(self, row: int) -> str:
        return f"{self.path}, row {row + 1}"

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pyarrow.parquet.ParquetFile(
                self.path,
                # Without these two a whole row group, which may be the whole file, is read at once.
                pre_buffer=False,
                buffer_size=1 << 16,
                page_checksum_verification=True,
                # In nanoseconds, Spark's 9999-12-31 would wrap round to another date.
                coerce_int96_timestamp_unit="us",
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.path} is not a readable Parquet file: {error}") from error
