"""Reads indexed TFRecords in the order of a pass."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from keras_seq.data._loader import Source, index_blocks
from keras_seq.data._tfrecord_frames import HEADER, Stream
from keras_seq.data._tfrecord_index import Index, stamp
from keras_seq.data._tfrecord_schema import Field, decode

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

    def decode(self, *columns: Any) -> Any:
        batch = decode(self.fields, columns[0])
        if self.label is None:
            return batch
        y = batch.pop(self.label)
        return (next(iter(batch.values())) if len(batch) == 1 else batch), y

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
            first, span = starts[a], starts[b - 1] + lengths[b - 1] - starts[a]
            with self._open(owners[a]) as file:
                if span <= 4 * (sum(lengths[a:b]) + 256 * (b - a)):  # One long read beats many short ones.
                    file.seek(first)
                    data = file.read(span)
                    found += [data[s - first : s - first + n] for s, n in zip(starts[a:b], lengths[a:b], strict=True)]
                else:
                    for start, length in zip(starts[a:b], lengths[a:b], strict=True):
                        file.seek(start)
                        found.append(file.read(length))
        records[order] = np.array(found, object)
        return records

    def _runs(self, i: int, start: int = 0) -> Iterator[list[bytes]]:
        """One file's records, a few at a time, leaving out those numbered below `start`."""
        index, stop = self.index, self.index.firsts[i + 1]
        with self._open(i) as file:
            stream = Stream(file, index.gzip[i])
            for first in range(max(start, index.firsts[i]), stop, _RUN_RECORDS):
                rows, run = slice(first, min(first + _RUN_RECORDS, stop)), []
                starts, lengths = (index.offsets[rows] + HEADER).tolist(), index.lengths[rows].tolist()
                base, span = starts[0], starts[-1] + lengths[-1] - starts[0]
                if span <= 1 << 20:
                    stream.release(base)
                    data = stream.read(base, span)
                    run = [data[s - base : s - base + n] for s, n in zip(starts, lengths, strict=True)]
                else:
                    for offset, length in zip(starts, lengths, strict=True):
                        stream.release(offset)
                        run.append(stream.read(offset, length))
                yield run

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
