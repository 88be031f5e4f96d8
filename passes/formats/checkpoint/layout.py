"""How a checkpoint names its files and its slices, and how tensors lie in a shard."""

import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from passes.formats.checkpoint.coding import Buffer, Cursor, DamageError, crc32c, mask
from passes.formats.files.wire import varint
from passes.ir.dtypes import DType
from passes.ir.schema import message_class

BundleEntry = message_class("tensorflow.BundleEntryProto")
BundleHeader = message_class("tensorflow.BundleHeaderProto")

VERSION = 1
HEADER_KEY = b""
SLICE_KEY_PREFIX = b"\0"

Extents = Sequence[tuple[int, int]]
"""A slice: the start and length in each dimension. A length of -1 is the whole dimension."""


def index_path(prefix: Path) -> Path:
    return Path(f"{prefix}.index")


def shard_path(prefix: Path, shard: int, shards: int) -> Path:
    return Path(f"{prefix}.data-{shard:05d}-of-{shards:05d}")


def name_key(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _ordered_signed(value: int) -> bytes:
    """Big-endian, under a header of as many ones as there are bytes, so that bytes sort as numbers do."""
    size = (value if value >= 0 else ~value).bit_length() // 7 + 1
    header = ((1 << size) - 1) << 7 * size
    return (value % (1 << 8 * size) ^ header).to_bytes(size)


def slice_key(name: str, extents: Extents) -> bytes:
    """The key under which one slice of a partitioned tensor is stored."""
    escaped = b"".join({0: b"\0\xff", 0xFF: b"\xff\0"}.get(byte, bytes([byte])) for byte in name_key(name))
    rank = bytes([1, len(extents)]) if extents else b"\0"
    bounds = b"".join(_ordered_signed(number) for extent in extents for number in extent)
    return SLICE_KEY_PREFIX + escaped + b"\0\1" + rank + bounds


def _lengths_crc(lengths: Sequence[int]) -> int:
    return crc32c(b"".join(length.to_bytes(4 if length < 2**32 else 8, "little") for length in lengths))


def encode_strings(strings: Sequence[bytes]) -> tuple[bytes, int]:
    """The lengths, their checksum, then the characters; and the checksum of it all."""
    lengths = [len(string) for string in strings]
    crc = _lengths_crc(lengths)
    rest = struct.pack("<I", mask(crc)) + b"".join(strings)
    return b"".join(map(varint, lengths)) + rest, crc32c(rest, crc)


def _decode_strings(data: memoryview, count: int) -> tuple[list[bytes], int]:
    cursor = Cursor(data)
    lengths = [cursor.varint() for _ in range(count)]
    if cursor.position + 4 + sum(lengths) != len(data):
        raise DamageError("the lengths of its strings do not add up")
    crc = crc32c(data[cursor.position :], _lengths_crc(lengths))
    cursor.take(4)
    return [cursor.take(length) for length in lengths], crc


def _decode_variants(data: memoryview, count: int) -> tuple[list[bytes], int]:
    cursor = Cursor(data)
    elements, crc = [], 0
    for _ in range(count):
        elements.append(cursor.take(cursor.varint()))
        crc = crc32c(struct.pack("<Q", len(elements[-1])) + elements[-1] + cursor.take(4), crc)
    return elements, crc


def verify(data: Buffer, entry: Any) -> list[bytes]:
    """Check an entry's bytes against its checksum. Returns the elements of strings and variants."""
    elements: list[bytes] = []
    if entry.dtype in (DType.STRING, DType.VARIANT):
        decode = _decode_strings if entry.dtype == DType.STRING else _decode_variants
        elements, crc = decode(memoryview(data), math.prod(shape_of(entry)))  # type: ignore[arg-type]
    else:
        crc = crc32c(data)
    if mask(crc) != entry.crc32c:
        raise DamageError("it fails its checksum")
    return elements


def shape_of(entry: Any) -> tuple[int, ...]:
    return tuple(dimension.size for dimension in entry.shape.dim)


def extents_of(piece: Any) -> Extents:
    return [(extent.start, extent.length if extent.HasField("length") else -1) for extent in piece.extent]


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Little-endian and row-major; a view wherever the array is so already."""
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
