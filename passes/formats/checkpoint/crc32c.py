"""CRC-32C at gigabytes a second, with NumPy's XOR alone.

A checksum is the remainder of the message by a polynomial P, so it survives subtracting any multiple
of P. One has only six terms: x^209 + x^144 + x^54 + x^39 + x^14 + 1. Squaring over GF(2) doubles its
exponents, so they may count units of any power of two bytes. Subtracting it clears the front of a
message by XORing that into five later places, until 209 units are left.
"""

import numpy as np
from numpy.typing import NDArray

Buffer = bytes | bytearray | memoryview | NDArray[np.uint8]

_DEGREE = 209
_DISTANCES = tuple(_DEGREE - exponent for exponent in (144, 54, 39, 14, 0))
_UNITS = (1024, 256, 64, 16, 4, 1)
_CHUNK_BYTES = 4 << 20
_ALL_ONES = 0xFFFFFFFF


def _byte_remainder(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_BYTE_REMAINDERS = [_byte_remainder(value) for value in range(256)]


def _bytewise(state: int, data: bytes) -> int:
    for byte in data:
        state = _BYTE_REMAINDERS[(state ^ byte) & 0xFF] ^ state >> 8
    return state


def _shorten(message: NDArray[np.uint8], unit: int) -> NDArray[np.uint8]:
    """A tail of at most 209 units with the same remainder. Overwrites `message`."""
    excess = max(len(message) - _DEGREE * unit, 0)
    # No longer than the shortest distance, or a block would have to be added to itself.
    step = _DISTANCES[0] * unit
    for start in range(0, excess, step):
        block = message[start : min(start + step, excess)]
        for distance in _DISTANCES:
            target = message[start + distance * unit :][: len(block)]
            target ^= block
    return message[excess:]


def crc32c(data: Buffer, crc: int = 0) -> int:
    """The checksum of `data`; given the `crc` of earlier bytes, that of both. Copies 4 MB at a time."""
    if len(data) <= 2 * _DEGREE:
        return _bytewise(crc ^ _ALL_ONES, bytes(data)) ^ _ALL_ONES
    view = np.frombuffer(data, np.uint8)
    rest = view[:4] ^ np.frombuffer((crc ^ _ALL_ONES).to_bytes(4, "little"), np.uint8)
    for start in range(4, len(view), _CHUNK_BYTES):
        rest = _shorten(np.concatenate([rest, view[start : start + _CHUNK_BYTES]]), _UNITS[0])
    for unit in _UNITS[1:]:
        rest = _shorten(rest, unit)
    return _bytewise(0, rest.tobytes()) ^ _ALL_ONES


def mask(crc: int) -> int:
    """The scrambled form in which checkpoints store a checksum."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & _ALL_ONES
