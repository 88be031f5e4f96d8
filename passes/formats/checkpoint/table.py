"""The sorted table, in LevelDB's format, that is a checkpoint's index."""

import struct
from collections.abc import Iterator, Mapping

from passes.formats.checkpoint.coding import Cursor, DamageError, crc32c, mask, uncompress_snappy
from passes.formats.files.wire import varint

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)

_HANDLES_BYTES = 40
_FOOTER_BYTES = _HANDLES_BYTES + len(MAGIC)
_PLAIN, _SNAPPY = b"\0", b"\1"
_BLOCK_BYTES = 256 << 10
_RESTART_INTERVAL = 16


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Every key and value, in order, with checksums verified. Raises DamageError."""
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise DamageError("it is truncated, or not a checkpoint's index")
    footer = Cursor(data, len(data) - _FOOTER_BYTES)
    _metadata, index = (footer.varint(), footer.varint()), (footer.varint(), footer.varint())
    table: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _block_entries(_read_block(data, *index)):
        cursor = Cursor(handle)
        offset, size = cursor.varint(), cursor.varint()
        if offset < end:
            raise DamageError("its blocks overlap")
        end = offset + size
        for key, value in _block_entries(_read_block(data, offset, size)):
            if table and key <= next(reversed(table)):
                raise DamageError("its keys are out of order")
            table[key] = value
    return table


def _read_block(data: bytes, offset: int, size: int) -> bytes:
    cursor = Cursor(data, offset)
    block, compression = cursor.take(size), cursor.take(1)
    if cursor.fixed(4) != mask(crc32c(block + compression)):
        raise DamageError("a block fails its checksum")
    if compression not in (_PLAIN, _SNAPPY):
        raise DamageError(f"a block has unknown compression {compression[0]}")
    return uncompress_snappy(block) if compression == _SNAPPY else block


def _block_entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    if end < 0:
        raise DamageError("a block is too short")
    cursor = Cursor(block[:end])
    key = b""
    # Shared prefixes could otherwise make a small block expand quadratically.
    allowance = 4 * _RESTART_INTERVAL * len(block)
    while not cursor.at_end:
        shared, own, value_size = cursor.varint(), cursor.varint(), cursor.varint()
        allowance -= shared
        if shared > len(key) or allowance < 0:
            raise DamageError("a key is malformed")
        key = key[:shared] + cursor.take(own)
        yield key, cursor.take(value_size)


def _shared_length(first: bytes, second: bytes) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second)) if a != b)
    return next(differences, min(len(first), len(second)))


class _Block:
    def __init__(self, restart_interval: int) -> None:
        self._restart_interval = restart_interval
        self._body = bytearray()
        self._restarts = [0]
        self._run = 0
        self._last_key = b""

    def add(self, key: bytes, value: bytes) -> None:
        if self._run == self._restart_interval:
            self._restarts.append(len(self._body))
            self._run = 0
        shared = _shared_length(self._last_key, key) if self._run else 0
        self._body += varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:] + value
        self._run += 1
        self._last_key = key

    @property
    def is_full(self) -> bool:
        return len(self._body) + 4 * len(self._restarts) + 4 >= _BLOCK_BYTES

    def append_to(self, table: bytearray) -> bytes:
        """Returns the handle by which the block is found."""
        count = len(self._restarts)
        block = self._body + struct.pack(f"<{count + 1}I", *self._restarts, count)
        handle = varint(len(table)) + varint(len(block))
        table += block + _PLAIN + struct.pack("<I", mask(crc32c(block + _PLAIN)))
        return handle


def _short_successor(key: bytes) -> bytes:
    rest = key.lstrip(b"\xff")
    return key[: len(key) - len(rest)] + bytes([rest[0] + 1]) if rest else key


def write_table(entries: Mapping[bytes, bytes]) -> bytes:
    """Up to one block (some 4,000 tensors), the output is byte for byte TensorFlow's."""
    table = bytearray()
    index, block = _Block(1), _Block(_RESTART_INTERVAL)
    keys = sorted(entries)
    for key in keys:
        block.add(key, entries[key])
        if key == keys[-1] or block.is_full:
            index.add(_short_successor(key) if key == keys[-1] else key, block.append_to(table))
            block = _Block(_RESTART_INTERVAL)
    handles = _Block(1).append_to(table) + index.append_to(table)
    return bytes(table) + handles.ljust(_HANDLES_BYTES, b"\0") + MAGIC
