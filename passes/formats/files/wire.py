"""Protobuf's wire format, assembled from pieces so that large tensors are never copied."""

from typing import TypeAlias

from passes.ir import GraphpassError

Pieces: TypeAlias = list[bytes | memoryview]

MAX_MESSAGE_BYTES = 2**31 - 1
# How a file starts whose content Git LFS has not fetched.
LFS_START = b"version https://git-lfs"
MAX_VARINT_BYTES = 10

_VARINT, _LENGTH_DELIMITED = 0, 2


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


def check_size(pieces: Pieces, advice: str) -> None:
    if (total := size(pieces)) > MAX_MESSAGE_BYTES:
        raise GraphpassError(
            f"the graph would take {total:,} bytes, over protobuf's limit of 2 GiB. {advice}"
        )


def top_level_fields(data: bytes) -> tuple[set[int], bool]:
    """The numbers of a message's fields as far as they can be read, and whether that is to the end."""
    numbers: set[int] = set()
    position = 0
    while position < len(data):
        tag, position = read_varint(data, position)
        if tag & 7 not in (_VARINT, _LENGTH_DELIMITED) or not tag >> 3:
            return numbers, False
        numbers.add(tag >> 3)
        value, position = read_varint(data, position)
        position += value if tag & 7 == _LENGTH_DELIMITED else 0
    return numbers, position == len(data)


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The number and the position after it, which is past the end if the number is cut short."""
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    number = 0
    for count, byte in enumerate(data[position : position + MAX_VARINT_BYTES]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, position + count + 1
    return 0, len(data) + 1
