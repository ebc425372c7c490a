"""Reads Parquet, with the same methods as `TextTable`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

_BATCH_ROWS = 1 << 14


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


def _partition(path: Path) -> dict[str, str | None]:
    """As text, which a CSV file would give too. A guessed type would drop the zeros of `zip=01234`."""
    folders = {name.partition("=")[0]: name for name in path.parent.parts if "=" in name[1:]}
    hive = pyarrow.dataset.HivePartitioning(pa.schema(dict.fromkeys(folders, pa.string())))
    return pyarrow.dataset.get_partition_keys(hive.parse("/".join([*folders.values(), ""]))) if folders else {}


class ParquetTable:
    """One Parquet file. `names` replaces its column names in order, unless it lists those very names.

    Each folder above it that is called `key=value` gives it one more column.
    """

    def __init__(self, path: Path, names: list[str] | None) -> None:
        self.path = path
        with self._opened() as file:
            # pandas stores a DataFrame's unnamed index as a column.
            self.stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        if names is not None and len(names) != len(self.stored):
            raise ValueError(f"`names` has {len(names)} names, but {path} has {len(self.stored)} columns.")
        self.names = [name.strip() for name in self.stored] if names is None or {*names} == {*self.stored} else names
        self.partition = {key: value for key, value in _partition(path).items() if key not in self.names}
        self.names = [*self.names, *self.partition]

    def batches(self, places: list[int]) -> Iterator[tuple[pa.RecordBatch, float]]:
        wanted, done = [[*self.stored, *self.partition][i] for i in places], 0
        columns = [name for name in wanted if name in self.stored] or self.stored[:1]
        with self._opened() as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=columns):
                done += len(batch)
                for key, value in self.partition.items():
                    batch = batch.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                yield batch.select(wanted), done / max(1, file.metadata.num_rows)

    def place(self, row: int) -> str:
        return f"{self.path}, row {row + 1}"

    def advice(self, wanted: list[str]) -> str:
        return ""

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            # Without these buffer settings a whole row group, which may be the whole file, is read at once.
            with pyarrow.parquet.ParquetFile(
                self.path, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.path} is not a readable Parquet file: {error}") from error
