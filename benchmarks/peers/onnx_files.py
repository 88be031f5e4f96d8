"""ONNX files of the zoo: half precision inside, and with the large weights left out.

A weight that is left out names the checkpoint tensor that it is a transposition of, and the batch
norm scales that tf2onnx folded into it. That gives what tf2onnx wrote, to within float32's rounding.
"""

import itertools
import json
import lzma
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.zoo.exported import Exported
from benchmarks.zoo.recipes import Floats
from passes.formats.checkpoint import Checkpoint

_LARGEST_KEPT = 4096


def light_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.onnx.xz"


def _replace_nodes(graph: Any, nodes: list[Any]) -> None:
    replacement = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(replacement.node)


def replace_erfc(graph: Any) -> None:
    """tf2onnx passes TensorFlow's Erfc through, although ONNX has only Erf."""
    nodes = []
    for node in graph.node:
        if node.op_type == "Erfc":
            erf, one = f"{node.name}/erf", f"{node.name}/one"
            graph.initializer.append(numpy_helper.from_array(np.array(1, np.float32), one))
            nodes += [
                helper.make_node("Erf", node.input, [erf]),
                helper.make_node("Sub", [one, erf], node.output),
            ]
        else:
            nodes.append(node)
    _replace_nodes(graph, nodes)


def _remake(source: Floats, axes: Sequence[int], scales: Sequence[float]) -> Floats:
    factors = np.array(scales, np.float32)[:, None]
    return source.transpose(axes).reshape(len(factors), -1) * factors


def _origins(values: Floats, sources: dict[str, Floats]) -> Iterator[tuple[str, Sequence[int], list[float]]]:
    """Each source, transposition and scale of the first axis that together give `values`."""
    rows = values.reshape(len(values), -1).astype(np.float64)
    for name, source in sources.items():
        for axes in itertools.permutations(range(source.ndim)) if source.size == values.size else ():
            transposed = source.transpose(axes)
            # No scale changes a ratio within a row, and this rejects nearly all candidates at once.
            if not np.isclose(rows[0, 0] * transposed.flat[1], rows[0, 1] * transposed.flat[0], 1e-5, 0):
                continue
            unscaled = transposed.reshape(rows.shape).astype(np.float64)
            scales = ((rows * unscaled).sum(1) / np.square(unscaled).sum(1)).astype(np.float32)
            shortest = [1.0] if (scales == 1).all() else [float(str(scale)) for scale in scales]
            if np.allclose(_remake(source, axes, shortest).ravel(), values.ravel(), 1e-6, 0):
                yield name, axes, shortest


def leave_out_weights(graph: Any, checkpoint: Checkpoint) -> None:
    """A large initializer that has no origin in the checkpoint stays."""
    sources = {name: value for name, value in checkpoint.items() if value.size > _LARGEST_KEPT}
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.ndim > 1 and values[0].size > 1 and (origin := next(_origins(values, sources), None)):
            tensor.ClearField("raw_data")
            tensor.doc_string = json.dumps(origin)


def to_half(graph: Any) -> None:
    """Compute in float16, with float32 inputs and outputs: a strongly typed network has no FP16 flag."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT and tensor.doc_string:
            tensor.data_type = TensorProto.FLOAT16
        elif tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name)
            )
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
    graph.ClearField("value_info")

    inputs, outputs = (
        {
            port.name: f"{port.name}/half"
            for port in ports
            if port.type.tensor_type.elem_type == TensorProto.FLOAT
        }
        for ports in (graph.input, graph.output)
    )
    inner = inputs | outputs
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [inner.get(name, name) for name in names]
    before = [helper.make_node("Cast", [name], [inner[name]], to=TensorProto.FLOAT16) for name in inputs]
    after = [helper.make_node("Cast", [inner[name]], [name], to=TensorProto.FLOAT) for name in outputs]
    _replace_nodes(graph, [*before, *graph.node, *after])


def lighten(full: Path, model: Exported, folder: Path) -> None:
    """Turn what tf2onnx wrote into a light file in `folder`."""
    proto = onnx.load(full)
    replace_erfc(proto.graph)
    leave_out_weights(proto.graph, Checkpoint(model.checkpoint))
    to_half(proto.graph)
    folder.mkdir(parents=True, exist_ok=True)
    light_file(folder, model.name).write_bytes(lzma.compress(proto.SerializeToString()))


def load(folder: Path, model: Exported, batch: int) -> bytes:
    """The serialized ONNX model, with its weights, for a static batch."""
    proto = onnx.load_from_string(lzma.decompress(light_file(folder, model.name).read_bytes()))
    checkpoint = Checkpoint(model.checkpoint)
    for tensor in proto.graph.initializer:
        if tensor.doc_string:
            name, axes, scales = json.loads(tensor.doc_string)
            tensor.raw_data = _remake(checkpoint[name], axes, scales).astype(np.float16).tobytes()
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = batch
    return bytes(proto.SerializeToString())
