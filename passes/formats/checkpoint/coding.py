"""Snappy, and a reader of bytes that never runs past their end."""

Bytes = bytes | memoryview


class DamageError(Exception):
    """The bytes are not what the format says. Whoever catches it knows the file's name."""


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
        raise DamageError("a number has no end")


def uncompress_snappy(data: bytes) -> bytes:
    """Memory follows what the elements produce (22 bytes a byte at most), not what the header claims."""
    cursor = Cursor(data)
    size = cursor.varint()
    output = bytearray()
    while not cursor.at_end:
        high, kind = divmod(cursor.fixed(1), 4)
        if kind == 0:
            output += cursor.take((high if high < 60 else cursor.fixed(high - 59)) + 1)
            continue
        if kind == 1:
            length, distance = 4 + (high & 7), high >> 3 << 8 | cursor.fixed(1)
        else:
            length, distance = high + 1, cursor.fixed(2 if kind == 2 else 4)
        if not 0 < distance <= len(output):
            raise DamageError("a compressed block refers to bytes before its start")
        start = len(output) - distance
        # A copy longer than its distance repeats itself.
        output += (output[start : start + length] * -(-length // distance))[:length]
    if len(output) != size:
        raise DamageError("a compressed block has the wrong size")
    return bytes(output)
