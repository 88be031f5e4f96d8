"""Symbolic shape inference: fills in `shape` and `elements` of each value, redoing only what changed."""

from passes.ir import Dim, DType, Graph, GraphpassError, Node, Shape, Symbolic, Value
from passes.ops.registry import CannotEvaluate, PartialShape, element_rule, load_families, shape_rule

MAX_ELEMENTS = 64

# A rule may assume a valid node. An invalid one is TensorFlow's to report, so its shapes stay unknown.
_INVALID_NODE = (CannotEvaluate, GraphpassError, ArithmeticError, LookupError, TypeError, ValueError)


def infer_shapes(graph: Graph) -> None:
    """Bring every value of the graph up to date. Free if nothing has changed."""
    if graph.inferred_version != graph.version:
        for node in graph.sorted_nodes():
            if node.is_stale:
                infer_node(node)
        graph.inferred_version = graph.version


def infer_node(node: Node) -> bool:
    """Update one node's outputs from its inputs. Returns whether anything changed."""
    load_families()
    node.is_stale = False
    before = [(value.shape, value.elements, value.handle) for value in node.outputs]
    shapes = _shapes(node)
    for value in node.outputs:
        value.shape = _named(shapes[value.index] if value.index < len(shapes) else None, value)
    if node.outputs:
        node.output.elements = _elements(node)

    changed = False
    for value, facts in zip(node.outputs, before):
        if (value.shape, value.elements, value.handle) != facts:
            changed = True
            for user, _ in value.uses:
                user.is_stale = True
    return changed


def _shapes(node: Node) -> list[PartialShape]:
    rule = shape_rule.get(node.op)
    try:
        result = rule(node) if rule else None
    except _INVALID_NODE:
        return []
    return result if isinstance(result, list) else [result]


def _elements(node: Node) -> tuple[Dim | None, ...] | None:
    value, rule = node.output, element_rule.get(node.op)
    if rule is None or value.dtype not in (DType.INT32, DType.INT64) or value.rank not in (0, 1):
        return None
    length = value.shape[0] if value.shape else 1
    if not isinstance(length, int) or length > MAX_ELEMENTS:
        return None
    try:
        elements = rule(node)
    except _INVALID_NODE:
        return None
    return None if elements is None or len(elements) != length else tuple(elements)


def _named(shape: PartialShape, value: Value) -> Shape | None:
    """Give each unknown size the symbol that stands for that axis of that value."""
    if shape is None:
        return None
    dims: list[Dim] = []
    for axis, dim in enumerate(shape):
        if dim is None:
            dim = value.own_size(axis)
        elif not isinstance(dim, Symbolic) and (dim := int(dim)) < 0:
            return None
        dims.append(dim)
    return tuple(dims)
