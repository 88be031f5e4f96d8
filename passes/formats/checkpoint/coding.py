"""Checksums, Snappy and a bounds-checked reader of bytes."""

import cramjam
import google_crc32c
import numpy as np
from numpy.typing import NDArray

Bytes = bytes | memoryview
Buffer = Bytes | bytearray | NDArray[np.uint8]

# Snappy's densest element turns 3 bytes into 64.
_MAX_SNAPPY_RATIO = 22


class DamageError(Exception):
    """Corrupt data. The caller adds the file's name."""


class Cursor:
    def __init__(self, data: Bytes, position: int = 0) -> None:
        self._data = data
        self.position = position

    @property
    def at_end(self) -> bool:
        return self.position >= len(self._data)

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self._data):
            raise DamageError("a record runs past its end")
        return bytes(self._data[start : self.position])

    def fixed(self, count: int) -> int:
        return int.from_bytes(self.take(count), "little")

    def varint(self) -> int:
        value = 0
        for index, byte in enumerate(self._data[self.position : self.position + 10]):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                self.position += index + 1
                return value
        raise DamageError("a varint has no end")


def crc32c(data: Buffer, crc: int = 0) -> int:
    """The checksum of `data`, continued from the `crc` of earlier bytes."""
    # Older releases of the library take an array without a copy, but refuse a memoryview.
    return int(google_crc32c.extend(crc, np.frombuffer(data, np.uint8)))


def mask(crc: int) -> int:
    """The masked form in which checkpoints store a checksum."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def uncompress_snappy(data: bytes) -> bytes:
    # The library allocates whatever size the header claims.
    if Cursor(data).varint() > _MAX_SNAPPY_RATIO * len(data):
        raise DamageError("a compressed block has the wrong size")
    try:
        return bytes(cramjam.snappy.decompress_raw(data))
    except cramjam.DecompressionError as error:
        raise DamageError(str(error)) from None
