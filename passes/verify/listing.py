"""A small model as lines of text."""

from passes.ir import Function, Model, Node, ShapeAttr
from passes.ir.semantics import ARG
from passes.ir.shape import format_shape

_MAX_LINES = 80
_SHOWN_ELEMENTS = 8


def listing(model: Model) -> list[str]:
    """One line for each node, inputs first."""
    lines = []
    for graph in model.graphs:
        if isinstance(graph, Function):
            lines.append(f"function {graph.name}({', '.join(node.name for node in graph.argument_nodes)}):")
        nodes = [
            node for node in graph.sorted_nodes() if node.op != ARG and (node.outputs or node.predecessors)
        ]
        lines += [("  " if graph.name else "") + _line(node) for node in nodes]
    return lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], f"and {len(lines) - _MAX_LINES} more"]


def _line(node: Node) -> str:
    parts = [value.name.removesuffix(":0") for value in node.inputs]
    parts += [f"^{source.name}" for source in node.control_inputs] + node.callees
    if node.op == "Const" and (tensor := node.output.tensor) is not None:
        shown = tensor.array.tolist() if tensor.size <= _SHOWN_ELEMENTS else format_shape(tensor.shape)
        parts.insert(0, f"{tensor.dtype}{' ' * (tensor.size <= _SHOWN_ELEMENTS)}{shown}")
    elif isinstance(shape := node.attrs.get("shape"), ShapeAttr):
        parts.insert(0, f"{node.attrs.get('dtype', '')!s}{format_shape(shape.dims)}")
    return f"{node.name} = {node.written_op}({', '.join(parts)})"
