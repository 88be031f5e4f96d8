"""Refresh passes/ir/data from the installed TensorFlow: its protobuf schema and its op list.

Run it after a TensorFlow release adds ops or fields: python scripts/dump_schema.py
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.core.framework import op_def_pb2, variable_pb2
from tensorflow.core.protobuf import (
    fingerprint_pb2,
    queue_runner_pb2,
    saved_model_pb2,
    tensor_bundle_pb2,
    trackable_object_graph_pb2,
)
from tensorflow.core.protobuf.tpu import topology_pb2
from tensorflow.python.client import pywrap_tf_session

DATA = Path(__file__).parents[1] / "passes/ir/data"
ROOTS = (
    saved_model_pb2,
    tensor_bundle_pb2,
    trackable_object_graph_pb2,
    variable_pb2,
    queue_runner_pb2,
    fingerprint_pb2,
    xla_data_pb2,
    topology_pb2,
)


def add_file(file: Any, files: descriptor_pb2.FileDescriptorSet) -> None:
    """A descriptor pool wants each file after its dependencies."""
    if all(known.name != file.name for known in files.file):
        for dependency in file.dependencies:
            add_file(dependency, files)
        file.CopyToProto(files.file.add())


def main() -> None:
    files = descriptor_pb2.FileDescriptorSet()
    for module in ROOTS:
        add_file(module.DESCRIPTOR, files)
    (DATA / "schema.binpb").write_bytes(files.SerializeToString(deterministic=True))

    ops = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    ops.op.sort(key=lambda op: op.name)
    for op in ops.op:
        for part in (op, *op.input_arg, *op.output_arg, *op.attr):
            part.ClearField("description")
        op.ClearField("summary")
    (DATA / "ops.binpb").write_bytes(ops.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
