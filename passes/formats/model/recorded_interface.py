"""Recording a GraphDef's inputs and outputs in an attribute, where they cannot be inferred from the graph."""

import json
from typing import NamedTuple

from passes.formats.model.interface import infer_interface
from passes.ir import Graph, GraphpassError, Node
from passes.ir.errors import check_version

# JSON. TensorFlow ignores an attribute whose name starts with an underscore.
INTERFACE_ATTR, INTERFACE_VERSION = "_graphpass_interface", 1


class Interface(NamedTuple):
    inputs: list[str]
    # Ops that are only run are written `^name`.
    outputs: list[str]


def interface_attrs(graph: Graph) -> dict[Node, dict[str, bytes]]:
    """The attribute to add when the graph is written, if it needs one."""
    if not (graph.outputs or graph.targets) or infer_interface(graph) == (graph.inputs, graph.outputs):
        return {}
    outputs = [*graph.outputs, *(f"^{name}" for name in graph.targets)]
    record = {"version": INTERFACE_VERSION, "nodes": len(graph), "inputs": graph.inputs, "outputs": outputs}
    holder = graph.value(graph.outputs[0]).node if graph.outputs else graph.node(graph.targets[0])
    return {holder: {INTERFACE_ATTR: json.dumps(record, separators=(",", ":")).encode()}}


def take_interface(graph: Graph) -> Interface | None:
    """Remove the record from the graph. It is void if another tool has added, removed or renamed nodes."""
    found = None
    for node in [each for each in graph if INTERFACE_ATTR in each.attrs]:
        try:
            record = json.loads(node.attrs[INTERFACE_ATTR])
            check_version("the record of its inputs and outputs", record["version"], INTERFACE_VERSION)
            interface = Interface(list(record["inputs"]), list(record["outputs"]))
            names = [name.removeprefix("^").partition(":")[0] for side in interface for name in side]
            if record["nodes"] == len(graph) and all(name in graph for name in names):
                found = interface
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise GraphpassError(f"node {node.name!r} has a damaged attribute {INTERFACE_ATTR}") from None
        node.remove_attr(INTERFACE_ATTR)
    return found
