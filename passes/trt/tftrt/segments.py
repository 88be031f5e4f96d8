"""Finding the subgraph that a TRTEngineOp stands for."""

import re

from google.protobuf.message import DecodeError

from passes.formats.graphdef.reader import read_graph_def
from passes.formats.graphdef.validation import validate
from passes.ir import Function, FunctionRef, Graph, GraphpassError, Node
from passes.ir.schema import GraphDef
from passes.ops.tftrt import ENGINE_OP

# TensorFlow 1.13 and earlier have no prefix.
_PORT = re.compile(r"(?:TensorRT)?(Input|Output)PH_([0-9]{1,5})")


def native_segment(engine: Node) -> Function:
    """The function that the node names, or a new one made of the graph that it embeds."""
    model = engine.graph.model
    named = engine.attrs.get("segment_func"), engine.attrs.get("segment_funcdef_name")
    try:
        function = next(
            (model.functions[name] for name in map(_name, named) if name in model.functions), None
        )
        function = function or _embedded_segment(engine)
        if function.find(ENGINE_OP):
            raise GraphpassError("its subgraph holds an engine itself")
    except GraphpassError as error:
        raise GraphpassError(f"node {engine.name!r} ({ENGINE_OP}) cannot be restored: {error}") from None
    return function


def _name(attribute: object) -> str:
    if isinstance(attribute, FunctionRef):
        return attribute.name
    return attribute.decode(errors="backslashreplace") if isinstance(attribute, bytes) else ""


def _embedded_segment(engine: Node) -> Function:
    serialized = engine.attrs.get("serialized_segment")
    if engine.attrs.get("static_engine", True) or not isinstance(serialized, bytes) or not serialized:
        raise GraphpassError(
            "it was saved without its subgraph, and a TensorRT plan cannot be turned back into one. "
            "Start from the model that TF-TRT converted"
        )
    try:
        embedded = read_graph_def(GraphDef.FromString(serialized))
    except DecodeError:
        raise GraphpassError("its serialized_segment is not a GraphDef") from None
    validate(embedded)
    inputs, outputs = _ports(embedded.graph, "Input"), _ports(embedded.graph, "Output")
    if not all(node.outputs for node in inputs) or not outputs or not all(node.inputs for node in outputs):
        raise GraphpassError("the inputs and outputs of its serialized_segment are damaged")

    function = engine.graph.model.add_function(f"{engine.name.rpartition('/')[2]}_native_segment")
    known = {node.output: function.add_argument(node.output.dtype, name=node.name) for node in inputs}
    ports = {*inputs, *(node for node in outputs if not node.successors)}
    function.copy_nodes([node for node in embedded.graph.sorted_nodes() if node not in ports], known)
    for node in outputs:
        function.add_result(known[node.inputs[0]])
    return function


def _ports(graph: Graph, side: str) -> list[Node]:
    """In order. They are placeholders and identities up to 1.14, and then _Arg and _Retval nodes."""
    matches = [(_PORT.fullmatch(node.name), node) for node in graph]
    numbered = {int(match[2]): node for match, node in matches if match and match[1] == side}
    if sorted(numbered) != list(range(len(numbered))):
        raise GraphpassError(f"its serialized_segment lacks an {side.lower()}")
    return [numbered[position] for position in range(len(numbered))]
