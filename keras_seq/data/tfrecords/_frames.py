"""Finds the records in a TFRecord file, and the next good one after damage.

A record is its length (8 bytes), that length's checksum (4), the payload, and the payload's checksum (4).
"""

import functools
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from keras_seq.data.tfrecords._stream import CHUNK_BYTES, ByteStream

_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 4
HEADER_BYTES = _LENGTH_BYTES + _CHECKSUM_BYTES
#: What a record takes besides its payload.
FRAME_BYTES = HEADER_BYTES + _CHECKSUM_BYTES
MAX_RECORD_BYTES = 1 << 28

_CHECKSUM_OFFSET = 0xA282EAD8  # From the TFRecord format.
_GZIP_SIGNATURE = b"\x1f\x8b\x08"
# A length within the limit ends in four zeros. Nine zeros, the commonest false start, are never a header.
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0{9})...[\0-\x10]\0{4}....)", re.DOTALL)
# The protobuf tag of field 1 or 2, and then that field's length as a varint.
_FIELD_START = re.compile(rb"[\x0a\x12](?P<length>[\x80-\xff]{0,3}[\0-\x7f])")
_MAX_FIELD_START_BYTES = 5
# An `Example` has one field, and a `SequenceExample` has two.
_MAX_FIELDS = 2


class Damage(NamedTuple):
    """A part of a file that cannot be read."""

    offset: int
    problem: str
    #: The number of records that it is known to have held.
    lost: int


def checksum(data: bytes) -> bytes:
    """The CRC-32C, rotated and offset as a TFRecord stores it."""
    crc = google_crc32c.value(data)
    rotated = crc >> 15 | crc << 17
    return ((rotated + _CHECKSUM_OFFSET) & 0xFFFFFFFF).to_bytes(_CHECKSUM_BYTES, "little")


def is_gzip(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        start = file.read(HEADER_BYTES)
    # A plain record's length can begin with gzip's signature.
    return start.startswith(_GZIP_SIGNATURE) and _length_in(start) is None


def starts_with_record(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        stream = ByteStream(file, is_gzip(path))
        return _length_at(stream, 0) is not None


def scan(path: Path, gzip: bool) -> Generator[tuple[int, bytes] | Damage, None, None]:
    """Yields `(offset, payload)` for each intact record, and a `Damage` for each other. Every checksum is verified."""
    with path.open("rb", buffering=0) as file:
        stream = ByteStream(file, gzip)
        offset = 0
        while header := stream.skip_and_read(offset, HEADER_BYTES):
            length = _length_in(header)
            if length is None:
                yield Damage(offset, _describe_bad_header(stream, offset), lost=1)
                offset = _next_after_bad_header(stream, offset)
                continue
            if length > MAX_RECORD_BYTES:
                yield Damage(offset, f"its length, {length} bytes, is over the limit of {MAX_RECORD_BYTES}", lost=1)
                offset = _search_header(stream, offset + HEADER_BYTES, claimed_end=offset)
                continue
            payload = _intact_payload(stream, offset, length)
            if payload is None:
                yield Damage(offset, _describe_bad_payload(stream, offset, length), lost=1)
                offset = _next_after_bad_payload(stream, offset, length)
                continue
            yield offset, payload
            offset += length + FRAME_BYTES
        if stream.failure:
            yield Damage(stream.end, f"the gzip stream cannot be read past this point ({stream.failure})", lost=0)


@functools.lru_cache(1 << 12)  # Lengths repeat, and so do their headers.
def _length_in(header: bytes) -> int | None:
    """The length in a header, or None unless the header is whole and intact."""
    length = header[:_LENGTH_BYTES]
    if checksum(length) != header[_LENGTH_BYTES:]:
        return None
    return int.from_bytes(length, "little")


def _length_at(stream: ByteStream, offset: int) -> int | None:
    return _length_in(stream.read(offset, HEADER_BYTES))


def _intact_payload(stream: ByteStream, offset: int, length: int) -> bytes | None:
    """The payload of the record at `offset`, or None unless it matches its checksum at this length."""
    body = stream.read(offset + HEADER_BYTES, length + _CHECKSUM_BYTES)
    payload = body[:length]
    if checksum(payload) != body[length:]:
        return None
    return payload


def _describe_bad_header(stream: ByteStream, offset: int) -> str:
    available = stream.end - offset
    if available < HEADER_BYTES:
        return f"it is cut short, with {available} of {HEADER_BYTES} bytes"
    if offset == 0:
        return "its length does not match its checksum, so this may not be a plain or gzip TFRecord file"
    return "its length does not match its checksum"


def _describe_bad_payload(stream: ByteStream, offset: int, length: int) -> str:
    available = stream.end - offset
    if available < length + FRAME_BYTES:
        return f"it is cut short, with {available} of {length + FRAME_BYTES} bytes"
    return "its data does not match its checksum"


def _next_after_bad_header(stream: ByteStream, offset: int) -> int:
    """Where the next record starts, when this one's length is lost.

    Searching comes last, because a payload may itself contain records, and those are not part of the data set.
    """
    for length in _possible_lengths(stream, offset + HEADER_BYTES):
        if _intact_payload(stream, offset, length) is not None:
            return offset + length + FRAME_BYTES
    return _search_header(stream, offset + 1, claimed_end=offset)


def _next_after_bad_payload(stream: ByteStream, offset: int, length: int) -> int:
    """Where the next record starts, when this one's header is intact."""
    end = offset + length + FRAME_BYTES
    if _length_at(stream, end) is not None or end == stream.end:
        return end
    # Either the next record is damaged too, or this one lost bytes and the next starts early.
    return _search_header(stream, offset + HEADER_BYTES, claimed_end=end)


def _possible_lengths(stream: ByteStream, payload_start: int) -> Iterator[int]:
    """The lengths that a payload may have, going by the lengths of its protobuf fields."""
    length = 0
    for _ in range(_MAX_FIELDS):
        field = _FIELD_START.match(stream.read(payload_start + length, _MAX_FIELD_START_BYTES))
        if field is None:
            return
        length += field.end() + _decode_varint(field["length"])
        if length > MAX_RECORD_BYTES:
            return
        yield length


def _decode_varint(data: bytes) -> int:
    """Each byte holds seven bits of the number, the lowest first."""
    return sum((byte & 0x7F) << (7 * i) for i, byte in enumerate(data))


def _search_header(stream: ByteStream, start: int, claimed_end: int) -> int:
    """The offset of the next intact header from `start` on, or else of the end.

    A header before `claimed_end`, where the damaged record says that it ends, may be part of that record's payload. It
    counts only if the records that follow it reach `claimed_end` or the end of the file.
    """
    rejected_until = start
    while True:
        block = stream.skip_and_read(start, CHUNK_BYTES)
        if len(block) < HEADER_BYTES:
            return stream.end
        for match in _POSSIBLE_HEADER.finditer(block):
            candidate = start + match.start()
            header = block[match.start() : match.start() + HEADER_BYTES]
            if candidate < rejected_until or _length_in(header) is None:
                continue
            reached = _follow_records(stream, candidate, claimed_end)
            if reached >= claimed_end or reached == stream.end:
                return candidate
            rejected_until = reached
        # Blocks overlap, since a header may lie across their border.
        start += len(block) - HEADER_BYTES + 1


def _follow_records(stream: ByteStream, offset: int, limit: int) -> int:
    """Steps from header to header, and returns the first offset that has none or is at least `limit`."""
    while offset < limit:
        length = _length_at(stream, offset)
        if length is None:
            break
        offset += min(length, MAX_RECORD_BYTES) + FRAME_BYTES
    return offset
