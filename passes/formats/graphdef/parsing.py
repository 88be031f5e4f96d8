"""Detecting a model file's format from its content, and parsing it."""

import json
import re

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from passes.formats.files import wire
from passes.formats.files.wire import LFS_START
from passes.ir import GraphpassError
from passes.ir.schema import GraphDef, Proto, message_class, pool

MetaGraphDef = message_class("tensorflow.MetaGraphDef")
SavedModel = message_class("tensorflow.SavedModel")


_EXPORT = "Load it with Keras and call model.export(FOLDER) to get a SavedModel"
_ORIGINAL = "Use the SavedModel or the graph that it was made from"
_UNPACK = "Unpack it first"
# What other formats start with, what they are, and what to do.
_FOREIGN = (
    (LFS_START, "a Git LFS pointer", "Run `git lfs pull` to fetch the model"),
    (rb"/annex/objects/", "a git-annex pointer, not the model", "Run `git annex get` to fetch the model"),
    (rb"\x89HDF\r\n", "an HDF5 file, such as Keras's .h5", _EXPORT),
    (rb"....TFL3", "a TensorFlow Lite (TFLite) model", _ORIGINAL),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", "a Keras model (.keras)", _EXPORT),
    (rb"PK\x03\x04.{26}[^\0]{0,200}data\.pkl", "a PyTorch model", "Only TensorFlow models are read"),
    (rb"PK\x03\x04", "a zip archive", f"{_UNPACK}. If it is a Keras model (.keras): {_EXPORT.lower()}"),
    (rb"\x1f\x8b|.{257}ustar", "a gzip or tar archive", _UNPACK),
    (rb"\x80[\x02-\x05]", "a Python pickle", "Only TensorFlow models are read, and nothing is unpickled"),
    (rb"\x93NUMPY", "a NumPy array", "Give a model"),
    (rb"[fv]trt", "a TensorRT plan", _ORIGINAL),
    (rb"(?i)\s*<(!doctype|html|\?xml)", "a web page", "Download the raw file"),
    (rb'\s*\{\s*"', "JSON, such as a TensorFlow.js model or a Keras configuration", _ORIGINAL),
    (rb"model_checkpoint_path:", "a list of checkpoints", "Give the .meta file of one of them"),
)
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1f]")
_TEXT_START = re.compile(r"(?:\s|#[^\n]*+)*+([a-z_]+)\s*[:{<\[]")
_SAMPLE_BYTES = 4096
_ONNX_GRAPH = 7


def parse(data: bytes) -> Proto:
    """A GraphDef, a MetaGraphDef or a SavedModel, binary or text. Errors do not name the file."""
    if not data or data.isspace():
        raise GraphpassError("is empty")
    is_text = not _CONTROL_CHARACTER.search(_decode(data[:_SAMPLE_BYTES]))
    if is_text and (start := _TEXT_START.match(text := _decode(data))):
        for kind in (GraphDef, MetaGraphDef, SavedModel):
            if start[1] in kind.DESCRIPTOR.fields_by_name:
                return _parse_text(text, kind)
    for kind in (GraphDef, MetaGraphDef, SavedModel):
        try:
            if _has_content(message := kind.FromString(data)):
                return message
        except DecodeError:
            continue
    raise GraphpassError(_diagnosis(data, is_text))


def _decode(data: bytes) -> str:
    # A stray byte becomes the escape \xNN, which protobuf's parser turns back into that byte.
    return data.decode(json.detect_encoding(data), errors="backslashreplace")


def _parse_text(text: str, kind: Proto) -> Proto:
    name = kind.DESCRIPTOR.name
    try:
        message = text_format.Merge(text, kind(), descriptor_pool=pool)
        # Only the binary parser limits nesting.
        message = kind.FromString(message.SerializeToString())
    except (RecursionError, DecodeError):
        raise GraphpassError(f"is a text {name} that is nested too deeply") from None
    except (text_format.Error, ValueError, TypeError, OverflowError) as error:
        raise GraphpassError(f"is a truncated or malformed text {name}: {str(error)[:300]}") from None
    if not _has_content(message):
        raise GraphpassError(f"is a text {name} with no nodes, or with a node that lacks its name or op")
    return message


def _has_content(message: Proto) -> bool:
    """Protobuf's parser accepts much that was written as another message."""
    if isinstance(message, SavedModel):
        return any(map(_has_content, message.meta_graphs))
    graph = message.graph_def if isinstance(message, MetaGraphDef) else message
    functions = graph.library.function
    is_named = all(node.name and node.op for node in graph.node) and all(f.signature.name for f in functions)
    return is_named and bool(graph.node or functions)


def _diagnosis(data: bytes, is_text: bool) -> str:
    for pattern, what, advice in _FOREIGN:
        if re.match(pattern, data[:_SAMPLE_BYTES], re.DOTALL):
            return f"is {what}. {advice}"
    if data.endswith(_TABLE_MAGIC):
        return "is a checkpoint, which holds values but no graph. Give its .meta file or its SavedModel"
    numbers, is_whole = wire.top_level_fields(data)
    if data[0] == 0x08 and _ONNX_GRAPH in numbers:
        return f"is an ONNX model. Only TensorFlow models are read. {_ORIGINAL}"
    if not is_text and data[0] in (0x08, 0x0A, 0x12):
        if not is_whole:
            return "is truncated or damaged: it starts like a TensorFlow model but does not parse to its end"
        return "is damaged, nested too deeply or of another kind: it holds no TensorFlow graph"
    return "is not a TensorFlow model: neither a GraphDef, a MetaGraph nor a SavedModel, binary or text"
