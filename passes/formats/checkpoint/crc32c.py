"""CRC-32C at about a gigabyte a second, with NumPy's XOR alone.

A checksum is the remainder of the message by a polynomial P, so it survives subtracting any multiple
of P. One has only six terms: x^209 + x^144 + x^54 + x^39 + x^14 + 1. Squaring over GF(2) doubles its
exponents, so they may count units of any power of two bytes. Subtracting it clears the front of a
message by XORing that into five later places, until 209 units are left. Smaller units shorten
that tail in turn, and the remainders of the last bits are looked up.
"""

import functools

import numpy as np
from numpy.typing import NDArray

Buffer = bytes | bytearray | memoryview | NDArray[np.uint8]

_POLYNOMIAL = 0x82F63B78
_DEGREE = 209
_DISTANCES = tuple(_DEGREE - exponent for exponent in (144, 54, 39, 14, 0))
_UNITS = (2048, 1024, 512, 256, 128, 64, 32, 16)
_CHUNK_BYTES = 2 << 20
_ALL_ONES = 0xFFFFFFFF


@functools.cache
def _bit_remainders() -> NDArray[np.uint32]:
    """What each bit of the longest tail adds to the checksum."""
    remainders = [_POLYNOMIAL]
    for _ in range(8 * _DEGREE * _UNITS[-1] - 1):
        remainders.append(remainders[-1] >> 1 ^ (_POLYNOMIAL if remainders[-1] & 1 else 0))
    return np.array(remainders[::-1], np.uint32)


def _remainder(tail: NDArray[np.uint8]) -> int:
    bits, remainders = np.unpackbits(tail, bitorder="little"), _bit_remainders()
    return int(np.bitwise_xor.reduce(remainders[len(remainders) - len(bits) :] * bits))


def _shorten(message: NDArray[np.uint8], unit: int) -> NDArray[np.uint8]:
    """A tail of at most 209 units with the same remainder. Overwrites `message`."""
    excess = len(message) - _DEGREE * unit
    if excess <= 0:
        return message
    # No longer than the shortest distance, or a block would have to be added to itself.
    step = _DISTANCES[0] * unit
    for start in range(0, excess, step):
        block = message[start : min(start + step, excess)]
        for distance in _DISTANCES:
            offset = start + distance * unit
            target = message[offset : offset + len(block)]
            target ^= block
    return message[excess:]


def crc32c(data: Buffer, crc: int = 0) -> int:
    """The checksum of `data`; given the `crc` of earlier bytes, that of both. Copies 2 MB at a time."""
    view = np.frombuffer(data, np.uint8)
    state = crc ^ _ALL_ONES
    # The state is added to the first four bytes; what a shorter message leaves of it is only shifted.
    rest = view[:4] ^ np.frombuffer(state.to_bytes(4, "little")[: len(view)], np.uint8)
    state >>= 8 * len(rest)
    for start in range(4, len(view), _CHUNK_BYTES):
        rest = _shorten(np.concatenate([rest, view[start : start + _CHUNK_BYTES]]), _UNITS[0])
    for unit in _UNITS[1:]:
        rest = _shorten(rest, unit)
    return _remainder(rest) ^ state ^ _ALL_ONES


def mask(crc: int) -> int:
    """The scrambled form in which checkpoints store a checksum."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & _ALL_ONES
