"""From a GraphDef message to the IR."""

import functools
import sys
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from passes.ir import DType, Function, Graph, GraphpassError, Model, Node, Tensor, Value
from passes.ir.attrs import RawAttr, decode_attr
from passes.ir.collector import collector_paused
from passes.ir.opdefs import HINT_TYPES, OpDef, find_op
from passes.ir.schema import Proto
from passes.ir.semantics import ARG, CONTROL_RET, RETVAL

_NODE_FIELDS = ("name", "op", "input", "device", "attr")
_NO_TYPES: Mapping[str, str] = {}
# Where an argument keeps its entry of the function's `resource_arg_unique_id`.
RESOURCE_ID = "resource_arg_unique_id"


_Signatures = Callable[[str], OpDef | None]


def read_graph_def(
    proto: Proto,
    nodes: Iterable[tuple[Proto, Tensor | None]] | None = None,
    functions: Sequence[Proto] | None = None,
) -> Model:
    """Build a model with no interface yet. It keeps the message's tensors, so do not change them.

    `nodes` and `functions` stand in for the message's own; each node comes with its attribute `value` if
    that was read apart.
    """
    model = Model()
    model.header = without(proto, ("node", "library"))
    if proto.HasField("library"):
        model.header.library.CopyFrom(without(proto.library, ("function",)))
    with collector_paused():
        functions = proto.library.function if functions is None else functions
        signatures = _signatures_of(functions)
        for definition in functions:
            name = definition.signature.name
            try:
                if _is_template(definition):
                    model.templates[name] = definition
                else:
                    model.functions[name] = _read_function(model, definition, signatures)
            except GraphpassError as error:
                raise GraphpassError(f"function {name!r}: {error}") from None
        _read_main_graph(model.graph, nodes or ((node, None) for node in proto.node), signatures)
    return model


def without(proto: Proto, names: Container[str]) -> Proto:
    """A copy of a message that lacks some fields, made without copying those."""
    if len(UnknownFieldSet(proto)):
        copy = type(proto)()
        copy.CopyFrom(proto)
        for descriptor, _ in proto.ListFields():
            if descriptor.name in names:
                copy.ClearField(descriptor.name)
        return type(proto).FromString(copy.SerializeToString())
    return type(proto)(
        **{field.name: value for field, value in proto.ListFields() if field.name not in names}
    )


def _signatures_of(functions: Sequence[Proto]) -> _Signatures:
    """Finds the signature of a function that a node has as its op, which few do."""

    @functools.cache
    def positions() -> dict[str, int]:
        return {each.signature.name: position for position, each in enumerate(functions)}

    @functools.cache
    def signature(name: str) -> OpDef | None:
        return OpDef(functions[positions()[name]].signature) if name in positions() else None

    return signature


def _is_template(definition: Proto) -> bool:
    signature = definition.signature
    return bool(signature.attr) or not all(arg.type for arg in (*signature.input_arg, *signature.output_arg))


def _read_attrs(attrs: Proto, declared: Mapping[str, str] = _NO_TYPES) -> dict[str, Any]:
    values = {}
    for key in map(sys.intern, sorted(attrs)):
        values[key] = value = decode_attr(attrs[key], key in declared)
        # TensorFlow reads, and sometimes writes, no value at all for an empty list.
        if type(value) is RawAttr and not value.serialized:
            values[key] = () if declared.get(key, HINT_TYPES.get(key, "")).startswith("list") else value
    return values


def _read_node(graph: Graph, proto: Proto, signatures: _Signatures, value: Tensor | None = None) -> Node:
    op = sys.intern(proto.op)
    definition = find_op(op) or signatures(op)
    attrs = _read_attrs(proto.attr, definition.attr_types if definition else _NO_TYPES)
    if value is not None:
        attrs["value"] = value
    try:
        types = definition.output_types(attrs) if definition else None
    except GraphpassError as error:
        raise GraphpassError(f"node {proto.name!r}: {error}") from None
    node = graph.insert(Node(graph, proto.name, op, attrs, types or (), proto.device))
    if (
        proto.HasField("experimental_debug_info")
        or proto.HasField("experimental_type")
        or len(UnknownFieldSet(proto))
    ):
        node.extra = without(proto, _NODE_FIELDS).SerializeToString(deterministic=True)
    return node


def _read_main_graph(
    graph: Graph, protos: Iterable[tuple[Proto, Tensor | None]], signatures: _Signatures
) -> None:
    unconnected = [(_read_node(graph, proto, signatures, value), proto.input[:]) for proto, value in protos]
    # Each list of names is dropped once used, to make room for the edges.
    unconnected.reverse()
    while unconnected:
        node, names = unconnected.pop()
        try:
            node.connect(
                [graph.value(name) for name in names if name[:1] != "^"],
                [graph.node(name[1:]) for name in names if name[:1] == "^"],
            )
        except GraphpassError as error:
            raise GraphpassError(f"an input of node {node.name!r} is missing: {error}") from None
    graph.sorted_nodes()


def _read_function(model: Model, proto: Proto, signatures: _Signatures) -> Function:
    function = Function(model, proto.signature.name)
    function.attrs = _read_attrs(proto.attr)
    function.extra = without(proto, ("node_def", "ret", "attr", "arg_attr", RESOURCE_ID)).SerializeToString(
        deterministic=True
    )
    for position, arg in enumerate(proto.signature.input_arg):
        attrs = _read_attrs(proto.arg_attr[position].attr) if position in proto.arg_attr else {}
        attrs["T"] = DType(arg.type)
        if position in proto.resource_arg_unique_id:
            attrs[RESOURCE_ID] = proto.resource_arg_unique_id[position]
        node = function.insert(Node(function, arg.name, ARG, attrs, [attrs["T"]]))
        node.extra = without(arg, ("name", "type")).SerializeToString(deterministic=True)
        function.argument_nodes.append(node)

    nodes = [_read_node(function, each, signatures) for each in proto.node_def]
    for node in nodes:
        if node.op in (ARG, RETVAL, CONTROL_RET):
            raise GraphpassError(f"node {node.name!r} is an {node.op}, which a function's body cannot hold")
        if find_op(node.op) is None and (signature := signatures(node.op)) is not None:
            for value, port in zip(node.outputs, signature.output_ports(node.attrs)):
                value.port = port
    for node, each in zip(nodes, proto.node_def):
        names = each.input[:]
        try:
            node.connect(
                [value for name in names if name[:1] != "^" for value in _body_values(function, name)],
                [function.node(name[1:]) for name in names if name[:1] == "^"],
            )
        except GraphpassError as error:
            raise GraphpassError(f"an input of node {node.name!r} is missing: {error}") from None

    for arg in proto.signature.output_arg:
        values = _body_values(function, proto.ret[arg.name]) if arg.name in proto.ret else []
        if len(values) != 1:
            raise GraphpassError(f"its result {arg.name!r} is not one tensor")
        name = function.unique_name(f"{RETVAL}/{arg.name}")
        node = function.insert(Node(function, name, RETVAL, {"T": DType(arg.type), "name": arg.name}, ()))
        node.extra = without(arg, ("name", "type")).SerializeToString(deterministic=True)
        node.connect(values)
        function.result_nodes.append(node)
    function.control_ret.connect(
        (), [function.node(proto.control_ret[key]) for key in sorted(proto.control_ret)]
    )
    function.sorted_nodes()
    return function


def _body_values(function: Function, reference: str) -> list[Value]:
    """Resolve `argument`, `node:output:index`, or `node:output`, which stands for a whole list."""
    name, _, port = reference.partition(":")
    node = function.node(name)
    if node.op == ARG:
        return node.outputs
    definition = node.definition
    if definition is not None and port == definition.first_port and node.outputs:
        return node.outputs[:1]
    is_known = definition is not None and (bool(node.outputs) or not definition.outputs)
    if definition is not None and is_known and node.outputs and node.output.port is None:
        ports: list[str | None] = list(definition.output_ports(node.attrs))
    else:
        ports, is_known = [value.port for value in node.outputs], False
    if port in ports:
        return [node.outputs[ports.index(port)]]
    if listed := [value for value, each in zip(node.outputs, ports) if each and each.startswith(f"{port}:")]:
        return listed
    if is_known or not port:
        raise GraphpassError(f"there is no tensor {reference!r}")
    # Without a definition the outputs' order is unknown; only the spelling can be kept.
    node.outputs.append(Value(node, len(node.outputs), DType.UNKNOWN))
    node.outputs[-1].port = port
    return node.outputs[-1:]
