"""Finds the records in a TFRecord file, and the next good one after damage.

A record is its length (8 bytes), that length's checksum (4), the payload, and the payload's checksum (4).
"""

import functools
import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import google_crc32c

HEADER = 12
FRAME = 16
MAX_RECORD_BYTES = 1 << 28

_CHUNK = 1 << 16
_MAX_INFLATED = 1 << 20
_GZIP_BITS = 16 + zlib.MAX_WBITS
# A length within the limit ends in four zeros. Nine zeros, the commonest false start, are never a header.
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0{9})...[\0-\x10]\0{4}....)", re.DOTALL)


class Damage(NamedTuple):
    """A stretch that cannot be read, and how many records it is known to have held."""

    offset: int
    problem: str
    lost: int


def checksum(data: bytes) -> bytes:
    """The CRC-32C, rotated and offset as a TFRecord stores it."""
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def is_gzip(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        start = file.read(HEADER)
    # A plain record's length can begin with gzip's signature.
    return start.startswith(b"\x1f\x8b\x08") and _length(start) is None


def starts_with_record(path: Path) -> bool:
    with path.open("rb", buffering=0) as file:
        return _length(Stream(file, is_gzip(path)).read(0, HEADER)) is not None


class Stream:
    """A file's content, decompressed, read forwards. It holds only what was really there and is not yet released."""

    def __init__(self, file: BinaryIO, gzip: bool) -> None:
        self.chunks = _inflate(file) if gzip else iter(functools.partial(file.read, _CHUNK), b"")
        self.buffer = bytearray()
        self.start = self.end = self.floor = 0
        #: Why decompression stopped early, if it did.
        self.failure: str | None = None

    def skip_and_read(self, offset: int, size: int) -> bytes:
        """Reads, and promises that nothing before `offset` will be asked for again."""
        self.floor = offset
        return self.read(offset, size)

    def read(self, offset: int, size: int) -> bytes:
        """Returns `size` bytes, or fewer at the end."""
        try:
            while self.end < offset + size and (chunk := next(self.chunks, None)) is not None:
                self.buffer += chunk
                self.end += len(chunk)
                unwanted = min(self.floor, self.end) - self.start
                del self.buffer[:unwanted]
                self.start += unwanted
        except zlib.error as error:
            self.failure = str(error)
        return memoryview(self.buffer)[offset - self.start : offset - self.start + size].tobytes()


def _inflate(file: BinaryIO) -> Iterator[bytes]:
    """Unlike the `gzip` module, yields everything that comes before the damage."""
    inflater = zlib.decompressobj(_GZIP_BITS)
    while data := inflater.unused_data or inflater.unconsumed_tail or file.read(_CHUNK):
        if inflater.eof:
            inflater = zlib.decompressobj(_GZIP_BITS)
        before = inflater.copy()
        try:
            yield inflater.decompress(data, _MAX_INFLATED)
        except zlib.error:
            for i in range(len(data)):
                yield before.decompress(data[i : i + 1])
            raise
    if not inflater.eof:
        yield inflater.flush()
        raise zlib.error("it is cut short")


def scan(path: Path, gzip: bool) -> Generator[tuple[int, bytes] | Damage, None, None]:
    """Yields in order a file's damage, and its intact records' offsets and payloads. Every checksum is verified."""
    with path.open("rb", buffering=0) as file:
        stream, offset = Stream(file, gzip), 0
        while head := stream.skip_and_read(offset, HEADER):
            length = _length(head)
            if length is not None and length > MAX_RECORD_BYTES:
                yield Damage(offset, f"its length, {length} bytes, is over the limit of {MAX_RECORD_BYTES}", 1)
                offset = _search(stream, offset + HEADER, offset)
            elif length is not None and (payload := _payload(stream, offset, length)) is not None:
                yield offset, payload
                offset += length + FRAME
            else:
                yield Damage(offset, _diagnose(stream, offset, length), 1)
                offset = _recover(stream, offset, length)
        if stream.failure:
            yield Damage(stream.end, f"the gzip stream cannot be read past this point ({stream.failure})", 0)


@functools.lru_cache(1 << 12)
def _length(head: bytes) -> int | None:
    """The length in a header, or None unless the header is whole and intact."""
    return int.from_bytes(head[:8], "little") if checksum(head[:8]) == head[8:] else None


def _payload(stream: Stream, offset: int, length: int) -> bytes | None:
    """The payload of the record at `offset`, if it is intact at this length."""
    body = stream.read(offset + HEADER, length + 4)
    payload = body[:length]
    return payload if checksum(payload) == body[length:] else None


def _diagnose(stream: Stream, offset: int, length: int | None) -> str:
    needed = HEADER if length is None else length + FRAME
    if stream.end < offset + needed:
        return f"it is cut short, with {stream.end - offset} of {needed} bytes"
    if length is not None:
        return "its data does not match its checksum"
    hint = ", so this may not be a plain or gzip TFRecord file" if offset == 0 else ""
    return f"its length does not match its checksum{hint}"


def _recover(stream: Stream, offset: int, length: int | None) -> int:
    """Where the record after a damaged one starts.

    Searching comes last, because a payload may itself contain records, and those are not part of the data set.
    """
    body = offset + HEADER
    if length is None:
        for size in _message_sizes(stream, body):
            if _payload(stream, offset, size) is not None:
                return body + size + 4
        return _search(stream, offset + 1, offset)
    end = offset + length + FRAME
    if _length(stream.read(end, HEADER)) is not None or end == stream.end:
        return end
    # Either the next record is damaged too, or this one lost bytes and the next starts early.
    return _search(stream, body, end)


def _message_sizes(stream: Stream, start: int) -> Iterator[int]:
    """The sizes that a payload may have by its own account: an `Example` has one field, a `SequenceExample` two."""
    size = 0
    for _ in range(2):
        field = re.match(rb"[\x0a\x12]([\x80-\xff]{0,3}[\0-\x7f])", stream.read(start + size, 5))
        if field is None:
            return
        size += field.end() + sum((byte & 0x7F) << 7 * i for i, byte in enumerate(field[1]))
        if size > MAX_RECORD_BYTES:
            return
        yield size


def _search(stream: Stream, start: int, claimed_end: int) -> int:
    """The next intact header. One before `claimed_end` counts only if its chain of records leads out of there."""
    dead_end = start
    while len(block := stream.skip_and_read(start, _CHUNK)) >= HEADER:
        for match in _POSSIBLE_HEADER.finditer(block):
            found = position = start + match.start()
            if found < dead_end or _length(block[match.start() : match.start() + HEADER]) is None:
                continue
            while position < claimed_end and (length := _length(stream.read(position, HEADER))) is not None:
                position += min(length, MAX_RECORD_BYTES) + FRAME
            if position >= claimed_end or position == stream.end:
                return found
            dead_end = position
        start += len(block) - HEADER + 1
    return stream.end
