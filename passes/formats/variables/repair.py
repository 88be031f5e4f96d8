"""Repairing frozen graphs that still treat their constants as variables.

`freeze_graph` replaces each variable by a Const, but leaves the ops that need a reference or a handle, such
as a batch norm's updates. TensorFlow then refuses to import the graph.
"""

from passes.formats.variables.binding import make_pure
from passes.formats.variables.uses import READING
from passes.ir import DType, Graph, Node
from passes.ir.opdefs import find_op

_FORWARDING = ("Identity", "Switch", "Enter", "Merge", "NextIteration", "Exit")
# The op that computes what each update of a reference would return.
_PURE_UPDATES = {
    "Assign": "Identity",
    "AssignAdd": "Add",
    "AssignSub": "Sub",
    "ScatterNdAdd": "TensorScatterAdd",
    "ScatterNdSub": "TensorScatterSub",
    "ScatterNdUpdate": "TensorScatterUpdate",
}
_UPDATE_PREFIXES = ("Assign", "Apply", "Scatter", "SparseApply")


def repair_frozen_variables(graph: Graph) -> list[str]:
    """Turn reads of such constants into plain ops, and drop the writes. Returns notes for the user."""
    repaired, stuck = list[Node](), list[Node]()
    values = [node.output for node in graph.find("Const") if node.output.dtype is not DType.RESOURCE]
    for value in values:
        for user in [user for user, position in value.uses if position == 0 and _needs_variable(user)]:
            if _repair(user):
                repaired.append(user)
                values += user.outputs
            else:
                stuck.append(user)
    notes = []
    if repaired:
        notes.append(
            f"The graph was frozen with ops that need variables, such as {repaired[0].name!r}, so "
            "TensorFlow cannot import it. They now read the constants, and update nothing."
        )
    for node in stuck[:1]:
        notes.append(
            f"TensorFlow cannot import a graph that keeps {node.name!r}: {node.op} needs a variable, "
            "and gets a frozen constant."
        )
    return notes


def _needs_variable(node: Node) -> bool:
    """Whether its first input must be a reference or a handle."""
    if node.op in _FORWARDING:
        return node.attrs.get("T") is DType.RESOURCE
    definition = find_op(node.op)
    first = definition.inputs[0] if definition and definition.inputs else None
    return first is not None and (first.is_ref or first.dtype is DType.RESOURCE)


def _repair(node: Node) -> bool:
    graph, inputs, op = node.graph, list(node.inputs), node.op
    if op.removeprefix("Ref") in _FORWARDING:
        attrs = {key: item for key, item in node.attrs.items() if key[0] != "_"} | {"T": inputs[0].dtype}
        graph.rewrite(node, op.removeprefix("Ref"), inputs, attrs)
    elif op in READING:
        make_pure(node)
    elif op in _PURE_UPDATES and node.successors:
        if op == "Assign":
            node.add_control_input(graph.anchor(inputs.pop(0)))
        graph.rewrite(node, _PURE_UPDATES[op], inputs)
    elif op.removeprefix("Resource").startswith(_UPDATE_PREFIXES) and not any(v.uses for v in node.outputs):
        # The control edges keep it in its branch, and its operands from being inferred as outputs.
        for value in inputs:
            node.add_control_input(graph.anchor(value))
        graph.rewrite(node, "NoOp", ())
    else:
        return False
    return True
