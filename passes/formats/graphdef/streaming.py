"""Reading a binary GraphDef file by nodes and functions, with large constants going straight into arrays.

Parsing the whole message would copy each weight three times, and hold every node twice.
"""

import array
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from passes.formats.files import wire
from passes.formats.graphdef.reader import read_graph_def
from passes.ir import Array, DType, GraphpassError, Model, Tensor
from passes.ir.schema import FunctionDef, GraphDef, NodeDef, Proto

_LARGE_BYTES = 65_536
_NODE_TAG, _LIBRARY_TAG, _FUNCTION_TAG = 0x0A, 0x12, 0x0A
_VARINT, _LENGTH_DELIMITED = 0, 2
# The fields that lead from a NodeDef to a tensor's content.
_TO_CONTENT = (5, 2, 8, 4)
# Stands in for the content, to show where the parser would have put it.
_MARK = b"content"


def read_streamed(path: Path) -> Model | None:
    """None unless it is a sound binary GraphDef; the parser then reads it, or says what is wrong."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > wire.MAX_MESSAGE_BYTES or file.peek(1)[:1] != bytes([_NODE_TAG]):
                return None
            nodes, functions, rest = _split(file, size)
            header = GraphDef.FromString(rest)
            if header.node or header.library.function:
                return None
            return read_graph_def(header, _nodes(file, nodes), _Functions(file, functions))
    except (DecodeError, GraphpassError):
        return None


def _split(file: BinaryIO, size: int) -> tuple[Sequence[int], Sequence[int], bytes]:
    """Where each node and each function starts and ends, and the rest of the message."""
    nodes, functions, rest = array.array("q"), array.array("q"), []
    for tag, start, end in _fields(file, 0, size):
        if tag == _NODE_TAG:
            nodes.extend((start, end))
        elif tag == _LIBRARY_TAG:
            library = []
            for inner_tag, first, last in _fields(file, start, end):
                if inner_tag == _FUNCTION_TAG:
                    functions.extend((first, last))
                else:
                    library.append(_field(inner_tag, _read(file, first, last)))
            rest.append(_field(tag, b"".join(library)))
        else:
            rest.append(_field(tag, _read(file, start, end)))
    return nodes, functions, b"".join(rest)


class _Functions(Sequence[Proto]):
    """Each is parsed when it is asked for, and not kept."""

    def __init__(self, file: BinaryIO, spans: Sequence[int]) -> None:
        self._file, self._spans = file, spans

    def __len__(self) -> int:
        return len(self._spans) // 2

    def __getitem__(self, position: Any) -> Proto:
        start, end = self._spans[2 * position], self._spans[2 * position + 1]
        function = FunctionDef.FromString(_read(self._file, start, end))
        if not function.signature.name:
            raise DecodeError
        return function


def _nodes(file: BinaryIO, spans: Sequence[int]) -> Iterator[tuple[Proto, Tensor | None]]:
    for start, end in zip(spans[::2], spans[1::2]):
        large = _large_constant(file, start, end) if end - start > _LARGE_BYTES else None
        node, value = large or (NodeDef.FromString(_read(file, start, end)), None)
        if not (node.name and node.op):
            raise DecodeError
        yield node, value


def _large_constant(file: BinaryIO, start: int, end: int) -> tuple[Proto, Tensor] | None:
    """The node and its value, if that is plain numbers and the tensor holds nothing else."""
    contents: list[tuple[int, int]] = []
    node = NodeDef.FromString(_marked(file, start, end, _TO_CONTENT, contents))
    if len(contents) != 1 or "value" not in node.attr or node.attr["value"].tensor.tensor_content != _MARK:
        return None
    (start, end), proto = contents[0], node.attr["value"].tensor
    proto.ClearField("tensor_content")
    described = Tensor.from_proto(proto)
    dtype, shape = described.dtype, described.shape
    is_plain = dtype is not DType.STRING and min(shape, default=0) > 0 and len(shape) <= 32
    if not is_plain or described.nbytes != end - start or described.header() != proto:
        return None
    values: Array = np.empty(shape, dtype.numpy)
    file.seek(start)
    if file.readinto(values.reshape(-1).view(np.uint8)) != end - start:  # type: ignore[attr-defined]
        raise DecodeError
    return node, Tensor.of(values, dtype)


def _marked(
    file: BinaryIO, start: int, end: int, path: Sequence[int], contents: list[tuple[int, int]]
) -> bytes:
    """The message, with a mark for each large field at the end of the path. `contents` gets their spans."""
    if not path:
        contents.append((start, end))
        return _MARK
    pieces = []
    for tag, first, last in _fields(file, start, end):
        is_on_path = tag == path[0] << 3 | _LENGTH_DELIMITED and last - first >= _LARGE_BYTES
        content = _marked(file, first, last, path[1:], contents) if is_on_path else _read(file, first, last)
        pieces.append(_field(tag, content))
    return b"".join(pieces)


def _fields(file: BinaryIO, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The tag of each field of a message, and where its content starts and ends."""
    while position < end:
        head = _read(file, position, position + 2 * wire.MAX_VARINT_BYTES)
        tag, after_tag = wire.read_varint(head, 0)
        length, after_length = wire.read_varint(head, after_tag)
        is_varint = tag & 7 == _VARINT
        start = position + (after_tag if is_varint else after_length)
        position += after_length + (0 if is_varint else length)
        if tag & 7 not in (_VARINT, _LENGTH_DELIMITED) or after_length > len(head) or position > end:
            raise DecodeError
        yield tag, start, position


def _field(tag: int, content: bytes) -> bytes:
    return wire.varint(tag) + (b"" if tag & 7 == _VARINT else wire.varint(len(content))) + content


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
