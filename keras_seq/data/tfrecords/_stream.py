"""Reads a plain or gzip file forwards, up to the very byte at which it is damaged."""

import functools
import zlib
from collections.abc import Iterator
from typing import BinaryIO

CHUNK_BYTES = 1 << 16

# A small chunk may inflate to a huge size, so it is inflated in pieces.
_MAX_INFLATED_BYTES = 1 << 20
# Tells zlib to expect gzip's header and trailer.
_GZIP_BITS = 16 + zlib.MAX_WBITS


class ByteStream:
    """A file's decompressed content, read by offset.

    It buffers only bytes that the file really has, so a damaged length cannot make it allocate much.
    """

    def __init__(self, file: BinaryIO, gzip: bool) -> None:
        if gzip:
            self._chunks = _inflate(file)
        else:
            self._chunks = iter(functools.partial(file.read, CHUNK_BYTES), b"")
        self._buffer = bytearray()
        self._buffer_start = 0
        self._keep_from = 0
        #: The number of bytes read so far. After a short read, it is the size of the content.
        self.end = 0
        #: Why decompression stopped early, if it did.
        self.failure: str | None = None

    def skip_and_read(self, offset: int, size: int) -> bytes:
        """As `read`, but lets go of the bytes before `offset`, which must not be asked for again."""
        self._keep_from = offset
        return self.read(offset, size)

    def read(self, offset: int, size: int) -> bytes:
        """Returns `size` bytes, or fewer at the end."""
        if self.end < offset + size:
            self._fill_to(offset + size)
        start = offset - self._buffer_start
        return memoryview(self._buffer)[start : start + size].tobytes()

    def _fill_to(self, end: int) -> None:
        try:
            for chunk in self._chunks:
                self._buffer += chunk
                self.end += len(chunk)
                unwanted = min(self._keep_from, self.end) - self._buffer_start
                del self._buffer[:unwanted]
                self._buffer_start += unwanted
                if self.end >= end:
                    return
        except zlib.error as error:
            self.failure = str(error)


def _inflate(file: BinaryIO) -> Iterator[bytes]:
    """Decompresses a gzip file. Unlike the `gzip` module, it yields everything that comes before any damage."""
    inflater = zlib.decompressobj(_GZIP_BITS)
    while True:
        data = inflater.unused_data or inflater.unconsumed_tail or file.read(CHUNK_BYTES)
        if not data:
            break
        if inflater.eof:  # A file may be several gzip streams, end to end.
            inflater = zlib.decompressobj(_GZIP_BITS)
        before_data = inflater.copy()
        try:
            yield inflater.decompress(data, _MAX_INFLATED_BYTES)
        except zlib.error:
            # A call that fails returns nothing, so the chunk is fed again byte by byte.
            for i in range(len(data)):
                yield before_data.decompress(data[i : i + 1])
            raise
    if not inflater.eof:
        yield inflater.flush()
        raise zlib.error("it is cut short")
