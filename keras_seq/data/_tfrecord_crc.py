"""The masked CRC-32C that guards a TFRecord.

`zlib.crc32` has another polynomial, and TensorFlow offers this one only inside a reader that stops at the first damage.
"""

import functools
from collections.abc import Sequence

import numpy as np

_POLYNOMIAL = 0x82F63B78
_ONES = 0xFFFFFFFF
# These bytes take a register from zero to all ones, where the checksum starts. Zeros before them change nothing.
_LEAD = bytes.fromhex("54641f64")
_FOLD = 16
_SHORT_BYTES = 1024


def checksum(data: bytes) -> int:
    """The checksum of one string, as it is stored."""
    if len(data) > _SHORT_BYTES:
        return checksums([data])[0]
    table, register = _byte_table(), _ONES
    for byte in data:
        register = table[(register ^ byte) & 0xFF] ^ (register >> 8)
    register ^= _ONES
    return ((register >> 15 | register << 17) + 0xA282EAD8) & _ONES


def checksums(strings: Sequence[bytes]) -> list[int]:
    """The checksums of many strings at once.

    A CRC is linear, so every run of 16 words can be folded into one, side by side in NumPy, and those again.
    """
    lengths = np.array([len(string) for string in strings], np.int64)
    if lengths.sum() <= _SHORT_BYTES:
        return [checksum(string) for string in strings]
    counts = -(-(lengths + len(_LEAD)) // (4 * _FOLD))
    leads = [_LEAD.rjust(size, b"\0") for size in (counts * 4 * _FOLD - lengths).tolist()]
    padded = b"".join([part for pair in zip(leads, strings, strict=True) for part in pair])
    words, level = _fold(np.frombuffer(padded, "<u4"), 0), 1
    while len(words) > len(strings):
        gaps = -counts % _FOLD
        spaced = np.zeros(len(words) + gaps.sum(), "<u4")
        spaced[np.arange(len(words)) + np.repeat(np.cumsum(gaps), counts)] = words
        words, counts, level = _fold(spaced, level), (counts + gaps) // _FOLD, level + 1
    registers = ~_advance(words, 0)
    return ((registers >> 15 | registers << 17) + np.uint32(0xA282EAD8)).tolist()


def _fold(words: np.ndarray, level: int) -> np.ndarray:
    runs = words.reshape(-1, _FOLD)
    registers = runs[:, 0]
    for i in range(1, _FOLD):
        registers = _advance(registers, level) ^ runs[:, i]
    return registers


def _advance(registers: np.ndarray, level: int) -> np.ndarray:
    """The registers after `16**level` words of zeros."""
    low, high = _tables(level)
    return low.take(registers & 0xFFFF) ^ high.take(registers >> 16)


@functools.cache
def _tables(level: int) -> np.ndarray:
    halves = np.arange(1 << 16, dtype=np.uint32)
    registers = np.stack([halves, halves << 16])
    if level == 0:
        return _shift_bits(registers, 32)
    for _ in range(_FOLD):
        registers = _advance(registers, level - 1)
    return registers


@functools.cache
def _byte_table() -> list[int]:
    return _shift_bits(np.arange(256, dtype=np.uint32), 8).tolist()


def _shift_bits(registers: np.ndarray, bits: int) -> np.ndarray:
    for _ in range(bits):
        registers = (registers >> 1) ^ ((registers & 1) * np.uint32(_POLYNOMIAL))
    return registers
