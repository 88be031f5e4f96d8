"""Symbolic shape inference: fills in `shape`, `elements` and `handle`, redoing only what changed.

A fact about a value holds whenever that value is computed. Sizes are taken to fit in 32 bits.
"""

from collections.abc import Sequence
from contextvars import ContextVar

from passes.ir import Dim, DType, Function, Graph, GraphpassError, Node, Shape, Symbolic, Value
from passes.ir.semantics import FUNCTIONAL, MERGE, NEXT_ITERATION
from passes.ops.registry import (
    CannotEvaluate,
    Elements,
    PartialShape,
    element_rule,
    load_families,
    shape_rule,
)
from passes.ops.sizes import MAX_ELEMENTS

# A rule may assume a valid node. An invalid one is TensorFlow's to report, so its shapes stay unknown.
_INVALID_NODE = (CannotEvaluate, GraphpassError, ArithmeticError, LookupError, TypeError, ValueError)
_INTEGER_LIMITS = {DType.INT32: 2**31, DType.INT64: 2**63}
# A larger multiple of a size could overflow, and a longer product comes only of repeated squaring.
_MAX_FACTOR, _MAX_UNKNOWNS = 2**24, 16
_MAX_RANK = 254

_is_inferring_callees = ContextVar("is_inferring_callees", default=False)


def infer_shapes(graph: Graph) -> None:
    """Bring every value of the graph up to date. Free if nothing has changed."""
    if graph.inferred_version == graph.version:
        return
    nodes, has_loops = graph.sorted_nodes(), False
    for node in nodes:
        if node.op in MERGE and is_loop_merge(node):
            _assume_invariant(node)
            has_loops = True
        elif node.is_stale or node.op in FUNCTIONAL:
            # More may have become known about a callee since.
            infer_node(node)
    # A loop's Merge only ever gives up assumptions, so this ends.
    while has_loops and any(node.is_stale for node in nodes):
        for node in nodes:
            if node.is_stale:
                infer_node(node)
    graph.inferred_version = graph.version


def infer_node(node: Node) -> bool:
    """Update one node's outputs from its inputs. Returns whether anything changed."""
    load_families()
    node.is_stale = False
    outputs = node.outputs
    before = [(value.shape, value.elements, value.handle) for value in outputs]
    if node.op not in MERGE:
        for value in outputs:
            value.elements = value.handle = None
    shapes = _shapes(node)
    for value in outputs:
        value.shape = _named(shapes[value.index], value) if value.index < len(shapes) else None
    if node.op in element_rule:
        _set_elements(node)

    changed = False
    for value, facts in zip(outputs, before):
        if (value.shape, value.elements, value.handle) != facts:
            changed = True
            _mark_readers(value)
    return changed


def inferred_callee(node: Node, name: str) -> Function:
    """A function that the node calls, with its shapes inferred. Raises CannotEvaluate if it recurses."""
    model = node.graph.model
    function = model.functions[name]
    if function.inferred_version != function.version:
        if _is_inferring_callees.get() or function is node.graph:
            raise CannotEvaluate("the function calls itself")
        token = _is_inferring_callees.set(True)
        try:
            for each in model.reachable_functions([name]):
                if each in model.functions and each != node.graph.name:
                    infer_shapes(model.functions[each])
        finally:
            _is_inferring_callees.reset(token)
    return function


def is_loop_merge(node: Node) -> bool:
    return any(value.node.written_op in NEXT_ITERATION for value in node.inputs)


def _assume_invariant(merge: Node) -> None:
    """Suppose that a loop keeps the shape that enters it, until the back edge says otherwise."""
    entering = [value for value in merge.inputs if value.node.written_op not in NEXT_ITERATION]
    value = merge.output
    facts = (entering[0].shape, None, entering[0].handle) if entering else (None, None, None)
    if facts != (value.shape, value.elements, value.handle):
        value.shape, value.elements, value.handle = facts
        _mark_readers(value)
    merge.is_stale = True


def _mark_readers(value: Value) -> None:
    for user, _ in value.uses:
        user.is_stale = True


def _shapes(node: Node) -> Sequence[PartialShape]:
    rule = shape_rule.get(node.op)
    if rule is None and node.op in node.graph.model.functions:
        rule = shape_rule["PartitionedCall"]
    try:
        result = rule(node) if rule else None
    except _INVALID_NODE:
        return ()
    return result if isinstance(result, list) else (result,)


def _set_elements(node: Node) -> None:
    wanted = [
        value for value in node.outputs if value.dtype in _INTEGER_LIMITS and _length(value) is not None
    ]
    if not wanted:
        return
    try:
        result = element_rule[node.op](node)
    except _INVALID_NODE:
        return
    results = result if isinstance(result, list) else [result]
    for value in wanted:
        if value.index < len(results):
            value.elements = _representable(results[value.index], value)


def _length(value: Value) -> int | None:
    """The number of elements of a scalar or a short vector."""
    if value.shape is None or len(value.shape) > 1:
        return None
    length = value.shape[0] if value.shape else 1
    return length if isinstance(length, int) and length <= MAX_ELEMENTS else None


def _representable(elements: Elements, value: Value) -> Elements:
    if elements is None or len(elements) != _length(value):
        return None
    limit = _INTEGER_LIMITS[value.dtype]
    kept = tuple([element if element is not None and _fits(element, limit) else None for element in elements])
    return None if kept and kept.count(None) == len(kept) else kept


def _fits(dim: Dim, limit: int) -> bool:
    if isinstance(dim, Symbolic):
        return dim.factor <= _MAX_FACTOR and len(dim.unknowns) <= _MAX_UNKNOWNS
    return -limit <= dim < limit


def _named(shape: PartialShape, value: Value) -> Shape | None:
    """Give each unknown size the symbol that stands for that axis of that value."""
    if shape is None or len(shape) > _MAX_RANK:
        return None
    dims: list[Dim] = []
    for dim in shape:
        if dim is None:
            dim = value.own_size(len(dims))
        elif isinstance(dim, Symbolic):
            if len(dim.unknowns) > _MAX_UNKNOWNS:
                dim = value.own_size(len(dims))
        elif not 0 <= (dim := int(dim)) < 2**63:
            return None
        dims.append(dim)
    return tuple(dims)
