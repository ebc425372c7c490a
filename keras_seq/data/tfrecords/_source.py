"""Reads indexed TFRecords in the order of a pass."""

import contextlib
import functools
import itertools
import os
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from keras_seq._core.types import Nest, Tensor
from keras_seq.data._loading.source import Source, index_blocks
from keras_seq.data.tfrecords._frames import HEADER, Stream
from keras_seq.data.tfrecords._index import Index, stamp
from keras_seq.data.tfrecords._schema import Field, decode

# Changing any of these changes the shuffled order of gzip files, and so the course of a resumed run.
_BUFFER_RECORDS = 10_000
_BUFFER_BYTES = 1 << 27
_INTERLEAVED_FILES = 16
_RUN_RECORDS = 64


class RecordSource(Source):
    def __init__(self, index: Index, fields: list[Field], label: str | None) -> None:
        self.index, self.fields, self.label = index, fields, label
        self.size = index.size
        self.columns = [("string", ())]
        self.example_bytes = int(index.lengths.mean()) + 64

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        if not any(self.index.gzip):
            for rows in index_blocks(self.size, rng, start, step):
                yield [self._gather(rows)]
            return
        records = self._in_order(start) if rng is None else itertools.islice(self._shuffled(rng), start, None)
        while block := list(itertools.islice(records, step)):
            yield [np.array(block, object)]

    def decode(self, *columns: Tensor) -> Nest:
        batch = decode(self.fields, columns[0])
        if self.label is None:
            return batch
        y = batch.pop(self.label)
        return (next(iter(batch.values())) if len(batch) == 1 else batch), y

    def digest(self) -> int:
        """Of the records, which the scan has read already, and of what is decoded from them."""
        fields = [(field.name, field.dtype, field.shape, str(field.fill)) for field in self.fields]
        return zlib.crc32(repr([self.label, fields]).encode(), self.index.digest)

    def check_labels(self, num_classes: int) -> None:
        field = next((field for field in self.fields if field.name == self.label), None)
        if field is None or field.shape not in [(), (1,)] or field.seen.stored != "int64":
            return
        found = dict(field.seen.extremes)
        if not field.full:
            found[field.fill.item()] = f"the {self.size - field.seen.records} records that have no {field.name!r}"
        for value, place in found.items():
            if not 0 <= value < num_classes:
                raise ValueError(
                    f"Labels must be whole numbers from 0 to {num_classes - 1} for a model with {num_classes} classes. "
                    f"The label is {value} in {place}."
                )

    @contextlib.contextmanager
    def _open(self, i: int) -> Iterator[BinaryIO]:
        path = self.index.files[i]
        with path.open("rb", buffering=0) as file:
            # The checksums were verified by the scan, so they hold only for the file as it was then.
            if stamp(os.fstat(file.fileno())) != self.index.stamps[i]:
                raise ValueError(f"{path} has changed since it was indexed. Call `tfrecord_dataset` again.")
            yield file

    def _gather(self, rows: np.ndarray) -> np.ndarray:
        index, records = self.index, np.empty(len(rows), object)
        order = np.argsort(rows)
        rows = rows[order]
        owners = np.searchsorted(index.firsts, rows, side="right") - 1
        starts, lengths = (index.offsets[rows] + HEADER).tolist(), index.lengths[rows].tolist()
        found: list[bytes] = []
        for a, b in itertools.pairwise([0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(rows)]):
            with self._open(owners[a]) as file:
                found += _cut(functools.partial(_read_at, file), starts[a:b], lengths[a:b])
        records[order] = np.array(found, object)
        return records

    def _runs(self, i: int, start: int = 0) -> Iterator[list[bytes]]:
        """One file's records, a few at a time, leaving out those numbered below `start`."""
        index, stop = self.index, self.index.firsts[i + 1]
        with self._open(i) as file:
            stream = Stream(file, index.gzip[i])
            for first in range(max(start, index.firsts[i]), stop, _RUN_RECORDS):
                rows = slice(first, min(first + _RUN_RECORDS, stop))
                yield _cut(stream.skip_and_read, (index.offsets[rows] + HEADER).tolist(), index.lengths[rows].tolist())

    def _in_order(self, start: int) -> Iterator[bytes]:
        first = int(np.searchsorted(self.index.firsts, start, side="right")) - 1
        for i in range(first, len(self.index.files)):
            for run in self._runs(i, start):
                yield from run

    def _shuffled(self, rng: np.random.RandomState) -> Iterator[bytes]:
        """Mixes several files through a buffer, in which each new record displaces a random one."""
        capacity = max(2, min(_BUFFER_RECORDS, _BUFFER_BYTES // (self.example_bytes or 1)))
        run_counts = -(-np.diff(self.index.firsts) // _RUN_RECORDS)
        files = rng.permutation(len(run_counts))
        buffer: list[bytes] = []
        for first in range(0, len(files), _INTERLEAVED_FILES):
            group = files[first : first + _INTERLEAVED_FILES]
            readers = {i: self._runs(i) for i in group.tolist()}
            for i in rng.permutation(np.repeat(group, run_counts[group])).tolist():
                run, room = next(readers[i]), capacity - len(buffer)
                buffer += run[:room]
                if run := run[room:]:
                    for record, slot in zip(run, rng.randint(capacity, size=len(run)).tolist(), strict=True):
                        yield buffer[slot]
                        buffer[slot] = record
        for slot in rng.permutation(len(buffer)).tolist():
            yield buffer[slot]


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _cut(read: Callable[[int, int], bytes], starts: list[int], lengths: list[int]) -> list[bytes]:
    """The payloads at rising offsets. Where they lie close together, one long read beats many short ones."""
    base, span = starts[0], starts[-1] + lengths[-1] - starts[0]
    if span > 4 * (sum(lengths) + 256 * len(lengths)):
        return list(map(read, starts, lengths))
    data = read(base, span)
    return [data[start - base : start - base + length] for start, length in zip(starts, lengths, strict=True)]
