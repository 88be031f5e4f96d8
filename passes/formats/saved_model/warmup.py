"""TF Serving's warm-up requests. It refuses to load a model if one of them fails."""

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from passes.formats.checkpoint.coding import Cursor, DamageError, crc32c, mask
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import ShapeAttr
from passes.ir.schema import Proto, TensorProto
from passes.ir.shape import fits

WARMUP_FILE = Path("assets.extra/tf_serving_warmup_requests")

# Field numbers of TF Serving's messages, which are not part of TensorFlow's schema.
_CLASSIFY, _REGRESS, _MULTI_INFERENCE, _PREDICT, _PREDICT_STREAMED = 2, 3, 4, 6, 7
_REQUEST, _TASK, _MODEL_SPEC, _SIGNATURE_NAME, _INPUTS, _OUTPUT_FILTER = 1, 1, 1, 3, 2, 3
_KEY, _VALUE = 1, 2

# The new SignatureDef of each signature that has changed; None for one that is gone.
Changes = Mapping[str, Proto | None]


def changed_signatures(before: Mapping[str, Proto], after: Mapping[str, Proto]) -> Changes:
    return {key: after.get(key) for key, old in before.items() if after.get(key) != old}


def filter_requests(records: bytes, changes: Changes) -> bytes:
    """A TFRecord file without the requests that would now fail. A damaged file stays as it is."""
    try:
        return b"".join(record for record, log in read_records(records) if _is_served(log, changes))
    except (DamageError, DecodeError, UnicodeDecodeError):
        return records


def read_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each record with its framing, and its content."""
    cursor = Cursor(data)
    while not cursor.at_end:
        start, length = cursor.position, cursor.take(8)
        if cursor.fixed(4) != mask(crc32c(length)):
            raise DamageError("it is no TFRecord file")
        content = cursor.take(struct.unpack("<Q", length)[0])
        cursor.take(4)
        yield data[start : cursor.position], content


def _is_served(log: bytes, changes: Changes) -> bool:
    predictions = [*_fields(log, _PREDICT, _REQUEST), *_fields(log, _PREDICT_STREAMED, _REQUEST)]
    others = [*_fields(log, _CLASSIFY, _REQUEST), *_fields(log, _REGRESS, _REQUEST)]
    for request in (*predictions, *others, *_fields(log, _MULTI_INFERENCE, _REQUEST, _TASK)):
        key = b"".join(_fields(request, _MODEL_SPEC, _SIGNATURE_NAME)).decode() or DEFAULT_KEY
        if key in changes:
            definition = changes[key]
            if definition is None or (request in predictions and not _fits(request, definition)):
                return False
    return True


def _fits(request: bytes, definition: Proto) -> bool:
    entries = _fields(request, _INPUTS)
    tensors = {b"".join(_fields(each, _KEY)).decode(): b"".join(_fields(each, _VALUE)) for each in entries}
    if tensors.keys() != set(definition.inputs):
        return False
    for key, tensor in tensors.items():
        proto = TensorProto.FromString(tensor)
        sizes = [dim.size for dim in proto.tensor_shape.dim]
        declared = ShapeAttr.from_proto(definition.inputs[key].tensor_shape).dims
        if proto.dtype != definition.inputs[key].dtype or (
            declared is not None and not fits(sizes, declared)
        ):
            return False
    return all(key.decode() in definition.outputs for key in _fields(request, _OUTPUT_FILTER))


def _fields(message: bytes, *path: int) -> list[bytes]:
    """The strings or messages at a path of field numbers."""
    found = [message]
    for number in path:
        parsed: list[Proto] = [UnknownFieldSet(Empty.FromString(each)) for each in found]
        found = [
            f.data for each in parsed for f in each if f.field_number == number and type(f.data) is bytes
        ]
    return found
