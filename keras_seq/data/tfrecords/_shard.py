"""One TFRecord file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from keras_seq.data.tfrecords import _frames as frames


class Shard:
    """A TFRecord file as it was when it was scanned."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._stamp = _stamp(self.path.stat())
        self.is_gzip = frames.is_gzip(self.path)

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Opens the file, unless it has changed. Only the scan verifies the checksums."""
        with self.path.open("rb", buffering=0) as file:
            if _stamp(os.fstat(file.fileno())) != self._stamp:
                raise ValueError(f"{self.path} has changed since it was indexed. Call `tfrecord_dataset` again.")
            yield file

    def describe_offset(self, offset: int) -> str:
        if self.is_gzip:
            return f"offset {offset} of the decompressed data"
        return f"offset {offset}"


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
