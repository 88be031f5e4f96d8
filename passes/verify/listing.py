"""A small model as lines of text."""

from itertools import takewhile

from passes.ir import Function, Graph, Model, Node, ShapeAttr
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
        scope, indent = _shared_scope(graph), "  " if graph.name else ""
        lines += [f"{indent}# in {scope}"] if scope else []
        lines += [indent + _line(node, scope) for node in nodes]
    return lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], f"and {len(lines) - _MAX_LINES} more"]


def _shared_scope(graph: Graph) -> str:
    """The scopes that every name starts with, up to their last slash."""
    levels = zip(*(node.name.split("/")[:-1] for node in graph))
    return "".join(f"{level[0]}/" for level in takewhile(lambda level: len(set(level)) == 1, levels))


def _line(node: Node, scope: str) -> str:
    parts = [value.name.removeprefix(scope).removesuffix(":0") for value in node.inputs]
    parts += [f"^{source.name.removeprefix(scope)}" for source in node.control_inputs] + node.callees
    if node.op == "Const" and (tensor := node.output.tensor) is not None:
        shown = tensor.array.tolist() if tensor.size <= _SHOWN_ELEMENTS else format_shape(tensor.shape)
        parts.insert(0, f"{tensor.dtype}{' ' * (tensor.size <= _SHOWN_ELEMENTS)}{shown}")
    elif isinstance(shape := node.attrs.get("shape"), ShapeAttr):
        parts.insert(0, f"{node.attrs.get('dtype', '')!s}{format_shape(shape.dims)}")
    return f"{node.name.removeprefix(scope)} = {node.written_op}({', '.join(parts)})"
