"""From the IR to a serialized GraphDef. The same model always gives the same bytes."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from passes.formats.files import wire
from passes.formats.graphdef import attachments
from passes.formats.graphdef.reader import RESOURCE_ID
from passes.ir import DType, Function, Graph, Model, Node, Tensor, Value
from passes.ir.attrs import encode_attr
from passes.ir.collector import collector_paused
from passes.ir.schema import FunctionDef, GraphDef, Proto
from passes.ir.semantics import ARG, CONTROL_RET, RETVAL, function_has_effects

# Larger tensors go out as views of their arrays.
_STREAMED_BYTES = 65_536
_COLOCATION_PREFIX = b"loc:@"

# Field numbers of TensorFlow's messages.
_GRAPH_NODE, _GRAPH_LIBRARY, _LIBRARY_FUNCTION, _FUNCTION_NODE = 1, 2, 1, 3
_NODE_NAME, _NODE_OP, _NODE_INPUT, _NODE_DEVICE, _NODE_ATTR = 1, 2, 3, 4, 5
_ENTRY_KEY, _ENTRY_VALUE, _ATTR_TENSOR, _TENSOR_CONTENT = 1, 2, 8, 4
_ATTR_LIST, _LIST_STRING = 1, 2


def graph_def_pieces(
    model: Model, *, embed_attachments: bool = True, added_attrs: Mapping[Node, Mapping[str, Any]] = {}
) -> wire.Pieces:
    """The serialized GraphDef, to be written piece after piece. Only the file gets the `added_attrs`."""
    with collector_paused():
        pieces: wire.Pieces = []
        for node in written_order(model.graph):
            pieces += _node(_GRAPH_NODE, node, _graph_reference, embed_attachments, added_attrs.get(node))
        library: wire.Pieces = []
        for function in model.functions.values():
            library += wire.nested(_LIBRARY_FUNCTION, _function(function, embed_attachments))
        for template in model.templates.values():
            library.append(wire.field(_LIBRARY_FUNCTION, template.SerializeToString(deterministic=True)))
    if library:
        pieces += wire.nested(_GRAPH_LIBRARY, library)
    # A parser merges the header's part of the library into the part above.
    return [*pieces, model.header.SerializeToString(deterministic=True)]


def graph_def_bytes(model: Model) -> bytes:
    return b"".join(graph_def_pieces(model))


def to_graph_def(model: Model) -> Proto:
    """The model as a message of `passes.ir.schema`; TensorFlow takes `graph_def_bytes` instead."""
    return GraphDef.FromString(graph_def_bytes(model))


def written_order(graph: Graph) -> list[Node]:
    return graph.sorted_nodes() if graph.version else list(graph)


def _graph_reference(value: Value) -> str:
    return value.name if value.index else value.node.name


def _body_reference(value: Value) -> str:
    node = value.node
    if node.op == ARG:
        return node.name
    if value.port is not None:
        return f"{node.name}:{value.port}"
    if (definition := node.definition) is not None:
        if len(definition.outputs) == 1:
            return f"{node.name}:{definition.outputs[0].name}:{value.index}"
        return f"{node.name}:{definition.output_ports(node.attrs)[value.index]}"
    return f"{node.name}:{node.graph.model.functions[node.op].result_nodes[value.index].attrs['name']}:0"


def _node(
    number: int,
    node: Node,
    reference: Callable[[Value], str],
    embed_attachments: bool,
    added: Mapping[str, Any] | None = None,
) -> wire.Pieces:
    fields = [wire.field(_NODE_NAME, node.name.encode()), wire.field(_NODE_OP, node.written_op.encode())]
    fields += [wire.field(_NODE_INPUT, reference(value).encode()) for value in node.inputs]
    fields += [wire.field(_NODE_INPUT, b"^" + source.name.encode()) for source in node.control_inputs]
    if node.device:
        fields.append(wire.field(_NODE_DEVICE, node.device.encode()))
    streamed: wire.Pieces = []
    for key, value in sorted(({**node.attrs, **added} if added else node.attrs).items()):
        if key == "_class" and node.graph.version and not (value := _valid_colocations(node.graph, value)):
            continue
        if type(value) is Tensor and _is_streamed(value):
            streamed += _streamed_attr(key, value)
        elif type(value) in (DType, bool, int, str):
            fields.append(_common_attr(key, value))
        else:
            fields.append(_attr(key, value))
    if embed_attachments and attachments.NAMES_ATTR in node.attrs:
        streamed += _streamed_list(attachments.DATA_ATTR, attachments.embedded(node))
    if streamed:
        return wire.nested(number, [b"".join(fields), *streamed, node.extra])
    return [wire.field(number, b"".join(fields) + node.extra)]


def _valid_colocations(graph: Graph, groups: Any) -> Any:
    """TensorFlow refuses a graph that colocates with a node which is gone."""
    if type(groups) is not tuple or not all(type(group) is bytes for group in groups):
        return groups
    return tuple(
        group
        for group in groups
        if not group.startswith(_COLOCATION_PREFIX)
        or group.removeprefix(_COLOCATION_PREFIX).decode(errors="surrogateescape") in graph
    )


def _attr(key: str, value: Any) -> bytes:
    encoded = encode_attr(value).SerializeToString(deterministic=True)
    return wire.field(_NODE_ATTR, wire.field(_ENTRY_KEY, key.encode()) + wire.field(_ENTRY_VALUE, encoded))


_common_attr = functools.lru_cache(maxsize=4096, typed=True)(_attr)


def _is_streamed(tensor: Tensor) -> bool:
    if tensor.nbytes < _STREAMED_BYTES or tensor.dtype is DType.STRING:
        return False
    if tensor.proto is not None:
        fields = {field.name for field, _ in tensor.proto.ListFields()}
        return fields == {"dtype", "tensor_shape", "tensor_content"}
    return not tensor.is_splat


def _streamed_attr(key: str, tensor: Tensor) -> wire.Pieces:
    content = [tensor.header().SerializeToString(), *wire.nested(_TENSOR_CONTENT, [tensor.buffer()])]
    return _streamed_entry(key, wire.nested(_ATTR_TENSOR, content))


def _streamed_list(key: str, items: Iterable[bytes | memoryview]) -> wire.Pieces:
    strings = [piece for item in items for piece in wire.nested(_LIST_STRING, [memoryview(item).cast("B")])]
    return _streamed_entry(key, wire.nested(_ATTR_LIST, strings))


def _streamed_entry(key: str, value: wire.Pieces) -> wire.Pieces:
    return wire.nested(_NODE_ATTR, [wire.field(_ENTRY_KEY, key.encode()), *wire.nested(_ENTRY_VALUE, value)])


def _function(function: Function, embed_attachments: bool) -> wire.Pieces:
    pieces: wire.Pieces = [_function_header(function).SerializeToString(deterministic=True)]
    for node in written_order(function):
        if node.op not in (ARG, RETVAL, CONTROL_RET):
            pieces += _node(_FUNCTION_NODE, node, _body_reference, embed_attachments)
    return pieces


def _function_header(function: Function) -> Proto:
    proto = FunctionDef.FromString(function.extra)
    signature = proto.signature
    signature.name = function.name
    for key, value in function.attrs.items():
        proto.attr[key].CopyFrom(encode_attr(value))

    del signature.input_arg[:], signature.output_arg[:]
    for position, node in enumerate(function.argument_nodes):
        signature.input_arg.add(name=node.name, type=node.attrs["T"]).MergeFromString(node.extra)
        for key, value in node.attrs.items():
            if key == RESOURCE_ID:
                proto.resource_arg_unique_id[position] = value
            elif key != "T":
                proto.arg_attr[position].attr[key].CopyFrom(encode_attr(value))
    for node in function.result_nodes:
        signature.output_arg.add(name=node.attrs["name"], type=node.attrs["T"]).MergeFromString(node.extra)
        proto.ret[node.attrs["name"]] = _body_reference(node.inputs[0])

    if function.version:
        signature.is_stateful = function_has_effects(function.model, function.name)
        del signature.control_output[:]
        proto.control_ret.clear()
        for name in sorted(node.name for node in function.control_ret.control_inputs if node.op != ARG):
            signature.control_output.append(name)
            proto.control_ret[name] = name
    return proto
