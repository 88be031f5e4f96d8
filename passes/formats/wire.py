"""Protobuf's wire format, assembled from pieces so that large tensors are never copied."""

from typing import TypeAlias

Pieces: TypeAlias = list[bytes | memoryview]

_LENGTH_DELIMITED = 2


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field(number: int, content: bytes) -> bytes:
    """A string, bytes or message field whose number is below 16."""
    tag, length = number << 3 | _LENGTH_DELIMITED, len(content)
    return (bytes((tag, length)) if length < 0x80 else bytes((tag,)) + varint(length)) + content


def nested(number: int, pieces: Pieces) -> Pieces:
    """A message field whose content is in pieces."""
    return [varint(number << 3 | _LENGTH_DELIMITED) + varint(size(pieces)), *pieces]


def size(pieces: Pieces) -> int:
    return sum(map(len, pieces))
