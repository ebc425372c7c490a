"""Reads indexed TFRecords in the order of a pass."""

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from keras_seq._core.types import Nest, Tensor
from keras_seq.data._loading.source import Source, index_blocks, locate
from keras_seq.data.tfrecords._decoding import decode_batch
from keras_seq.data.tfrecords._feature import Feature
from keras_seq.data.tfrecords._frames import HEADER_BYTES
from keras_seq.data.tfrecords._index import RecordIndex
from keras_seq.data.tfrecords._stream import ByteStream

# Changing any of these changes the shuffled order of gzip files, and so the course of a resumed run.
_BUFFER_RECORDS = 10_000
_BUFFER_BYTES = 1 << 27
_INTERLEAVED_FILES = 16
_CHUNK_RECORDS = 64
_RECORD_OVERHEAD_BYTES = 64

# One long read beats many short ones, unless it takes in over so many times their bytes, at this cost for each call.
_MAX_SPAN_RATIO = 4
_READ_COST_BYTES = 256


class RecordSource(Source):
    """Yields serialized records, and decodes them in the `tf.data` pipeline.

    Plain files are read at any offset. Gzip files can only be read forwards, so they are shuffled through a buffer.
    """

    example_bytes: int

    def __init__(self, index: RecordIndex, features: dict[str, Feature], label: str | None) -> None:
        self._index = index
        self._features = features
        self._label = label
        self.size = index.size
        self.columns = [("string", ())]
        self.example_bytes = int(index.lengths.mean()) + _RECORD_OVERHEAD_BYTES

    def read(self, rng: np.random.RandomState | None, start: int, step: int) -> Iterator[list[np.ndarray]]:
        can_seek = not any(shard.is_gzip for shard in self._index.shards)
        if can_seek:
            for numbers in index_blocks(self.size, rng, start, step):
                yield [self._gather(numbers)]
            return
        if rng is None:
            records = self._stream_in_order(start)
        else:
            records = itertools.islice(self._stream_shuffled(rng), start, None)
        while block := list(itertools.islice(records, step)):
            yield [np.array(block, object)]

    def decode(self, *columns: Tensor) -> Nest:
        batch = decode_batch(self._features.values(), columns[0])
        if self._label is None:
            return batch
        y = batch.pop(self._label)
        if len(batch) == 1:
            (x,) = batch.values()
            return x, y
        return batch, y

    def digest(self) -> int:
        """Combines the digest of the records, which the scan has made already, with how they are decoded."""
        decoding = [(each.name, each.dtype, each.shape, str(each.fill)) for each in self._features.values()]
        return zlib.crc32(repr([self._label, decoding]).encode(), self._index.digest)

    def check_labels(self, num_classes: int) -> None:
        if self._label is None:
            return
        label = self._features[self._label]
        is_one_integer = label.shape in [(), (1,)] and label.stats.stored_dtype == "int64"
        if not is_one_integer:
            return
        places = dict(label.stats.extremes)
        if not label.is_full:
            places[label.fill.item()] = f"the {self.size - label.stats.records} records that have no {label.name!r}"
        for value, place in places.items():
            if not 0 <= value < num_classes:
                raise ValueError(
                    f"Labels must be whole numbers from 0 to {num_classes - 1} for a model with {num_classes} classes. "
                    f"The label is {value} in {place}."
                )

    def _gather(self, numbers: np.ndarray) -> np.ndarray:
        """The records with these numbers. Each shard is opened once, and read from front to back."""
        order = np.argsort(numbers)
        rising = numbers[order]
        starts, lengths = self._payload_spans(rising)
        shard_numbers, _ = locate(self._index.firsts, rising)
        shard_changes = np.flatnonzero(np.diff(shard_numbers)) + 1

        payloads: list[bytes] = []
        for first, end in itertools.pairwise([0, *shard_changes.tolist(), len(rising)]):
            with self._index.shards[shard_numbers[first]].open() as file:
                payloads += _read_payloads(functools.partial(_read_at, file), starts[first:end], lengths[first:end])
        records = np.empty(len(numbers), object)
        records[order] = np.array(payloads, object)
        return records

    def _payload_spans(self, records: np.ndarray | slice) -> tuple[list[int], list[int]]:
        """The offsets at which the payloads of these records start, and their lengths."""
        starts = self._index.offsets[records] + HEADER_BYTES
        return starts.tolist(), self._index.lengths[records].tolist()

    def _stream_shard(self, shard_number: int, start: int = 0) -> Iterator[list[bytes]]:
        """Yields a shard's records in chunks, leaving out those numbered below `start`."""
        shard = self._index.shards[shard_number]
        start = max(start, self._index.firsts[shard_number])
        stop = self._index.firsts[shard_number + 1]
        with shard.open() as file:
            stream = ByteStream(file, shard.is_gzip)
            for first in range(start, stop, _CHUNK_RECORDS):
                starts, lengths = self._payload_spans(slice(first, min(first + _CHUNK_RECORDS, stop)))
                yield _read_payloads(stream.skip_and_read, starts, lengths)

    def _stream_in_order(self, start: int) -> Iterator[bytes]:
        first_shard = int(np.searchsorted(self._index.firsts, start, side="right")) - 1
        for shard_number in range(first_shard, len(self._index.shards)):
            for chunk in self._stream_shard(shard_number, start):
                yield from chunk

    def _stream_shuffled(self, rng: np.random.RandomState) -> Iterator[bytes]:
        """Shuffles through a buffer, in which each new record displaces a random one."""
        capacity = max(2, min(_BUFFER_RECORDS, _BUFFER_BYTES // self.example_bytes))
        buffer: list[bytes] = []
        for chunk in self._interleaved_chunks(rng):
            room = capacity - len(buffer)
            buffer += chunk[:room]
            overflow = chunk[room:]
            if not overflow:
                continue
            slots = rng.randint(capacity, size=len(overflow))
            for record, slot in zip(overflow, slots.tolist(), strict=True):
                yield buffer[slot]
                buffer[slot] = record
        for slot in rng.permutation(len(buffer)).tolist():
            yield buffer[slot]

    def _interleaved_chunks(self, rng: np.random.RandomState) -> Iterator[list[bytes]]:
        """Opens the shards in random groups, and yields the chunks of each group's shards in random turns."""
        chunk_counts = (np.diff(self._index.firsts) + _CHUNK_RECORDS - 1) // _CHUNK_RECORDS
        shard_order = rng.permutation(len(chunk_counts))
        for first in range(0, len(shard_order), _INTERLEAVED_FILES):
            group = shard_order[first : first + _INTERLEAVED_FILES]
            readers = {number: self._stream_shard(number) for number in group.tolist()}
            turns = rng.permutation(np.repeat(group, chunk_counts[group]))
            for number in turns.tolist():
                yield next(readers[number])


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _read_payloads(read: Callable[[int, int], bytes], starts: list[int], lengths: list[int]) -> list[bytes]:
    """Reads the payloads at rising offsets, in one call if they lie close together."""
    base = starts[0]
    span = starts[-1] + lengths[-1] - base
    cost_of_single_reads = sum(lengths) + _READ_COST_BYTES * len(lengths)
    if span > _MAX_SPAN_RATIO * cost_of_single_reads:
        return list(map(read, starts, lengths))
    data = read(base, span)
    return [data[start - base : start - base + length] for start, length in zip(starts, lengths, strict=True)]
