"""TensorFlow's protobuf messages, from a private descriptor pool.

Importing any of TensorFlow's own generated modules loads all of it, which takes seconds.
TensorFlow rejects these classes, so messages cross over to it as bytes.
"""

from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Classes made at run time have no static types.
Proto: TypeAlias = Any

DATA = Path(__file__).with_name("data")

pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString((DATA / "schema.binpb").read_bytes()).file:
    pool.Add(_file)


def message_class(full_name: str) -> Proto:
    """The class of a message such as `tensorflow.SavedModel` or `xla.OpSharding`."""
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(full_name))


AttrValue = message_class("tensorflow.AttrValue")
FunctionDef = message_class("tensorflow.FunctionDef")
GraphDef = message_class("tensorflow.GraphDef")
NodeDef = message_class("tensorflow.NodeDef")
OpList = message_class("tensorflow.OpList")
TensorProto = message_class("tensorflow.TensorProto")
