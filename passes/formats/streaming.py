"""Reading a binary GraphDef file node by node, with its large constants going straight into arrays.

Parsing the whole message would copy each weight three times, and hold every node twice.
"""

import array
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from passes.formats import wire
from passes.formats.graphdef_reader import read_graph_def
from passes.ir import Array, DType, GraphpassError, Model, Tensor
from passes.ir.schema import AttrValue, GraphDef, NodeDef, Proto

_TINY_BYTES, _LARGE_BYTES = 256, 65_536
_NODE_TAG, _VARINT, _LENGTH_DELIMITED = 0x0A, 0, 2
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
            spans, rest = _split(file, size)
            header = GraphDef.FromString(rest)
            if header.node or not all(each.signature.name for each in header.library.function):
                return None
            return read_graph_def(header, _nodes(file, spans))
    except (DecodeError, GraphpassError):
        return None


def _split(file: BinaryIO, size: int) -> tuple[Sequence[int], bytes]:
    """Where each node starts and ends, and the rest of the message."""
    spans, rest = array.array("q"), []
    for tag, start, end in _fields(file, 0, size):
        if tag == _NODE_TAG:
            spans.extend((start, end))
        else:
            rest.append(_field(tag, _read(file, start, end)))
    return spans, b"".join(rest)


def _nodes(file: BinaryIO, spans: Sequence[int]) -> Iterator[tuple[Proto, Tensor | None]]:
    # A tensor keeps the message that it lies in alive, and each message takes a kilobyte or so.
    tiny_tensors = AttrValue().list.tensor
    for start, end in zip(spans[::2], spans[1::2]):
        large = _large_constant(file, start, end) if end - start > _LARGE_BYTES else None
        node, value = large or (NodeDef.FromString(_read(file, start, end)), None)
        if not (node.name and (op := node.op)):
            raise DecodeError
        held = node.attr.get("value") if op == "Const" and end - start < _TINY_BYTES else None
        if held is not None and held.HasField("tensor"):
            tiny_tensors.append(held.tensor)
            value = Tensor.from_proto(tiny_tensors[-1])
            del node.attr["value"]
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
