"""Which inputs are used as indices, and how large they may be."""

from passes.ir import Function, Node, Value
from passes.ir.semantics import CALL, CASE, IF, WHILE
from passes.ops import infer_shapes, traits

# Ops whose outputs are their inputs' values, or near enough that an index stays one.
_INDEX_PRESERVING = frozenset(
    {*traits.ADD, "Cast", "Maximum", "Minimum", "Select", "SelectV2", "Unique"}
    | {"ConcatV2", "Pack", "Slice", "Split", "SplitV", "StridedSlice", "Tile", "Unpack"}
    | {"ExpandDims", "Reshape", "Squeeze", "Transpose"}
    | {*traits.IDENTITY, "Enter", "Merge", "Switch"}
)
_LOOKUPS = ("Gather", "GatherV2", "ResourceGather")
# For an index into something whose size is not known.
_SAFE_BOUND = 2


def index_bound(source: Value) -> int | None:
    """The size of the smallest table that the value indexes, through calls too; None if there is none."""
    bounds = []
    # What each argument of a function was in the call through which the search entered it.
    actuals: dict[Value, Value] = {}
    reached = [source]
    seen = {source}
    for value in reached:
        for user, position in value.uses:
            if user.op in _LOOKUPS and position == 1:
                bounds.append(_table_size(user, actuals))
            elif user.op == "OneHot" and position == 0:
                depth = user.inputs[1].constant
                bounds.append(_SAFE_BOUND if depth is None else int(depth.flat[0]))
            following = (
                user.outputs if user.op in _INDEX_PRESERVING else _callee_arguments(user, position, actuals)
            )
            reached += [each for each in following if each not in seen]
            seen.update(following)
    return max(min(bounds), 1) if bounds else None


def _callee_arguments(call: Node, position: int, actuals: dict[Value, Value]) -> list[Value]:
    functions = call.graph.model.functions
    if call.op not in CALL | IF | CASE | WHILE and call.op not in functions:
        return []
    skipped = int(call.op in IF | CASE)
    entered: list[Value] = []
    for name in call.callees:
        if name in functions and position >= skipped:
            actuals.update(zip(functions[name].arguments, call.inputs[skipped:]))
            entered += functions[name].arguments[position - skipped : position - skipped + 1]
    return entered


def _table_size(lookup: Node, actuals: dict[Value, Value]) -> int:
    axis = lookup.inputs[2].constant if lookup.op == "GatherV2" else None
    shape = _stored_shape(lookup.inputs[0], actuals)
    position = int(lookup.attr("batch_dims", 0) if axis is None else axis.flat[0])
    size = shape[position] if shape and -len(shape) <= position < len(shape) else None
    return size if isinstance(size, int) else _SAFE_BOUND


def _stored_shape(table: Value, actuals: dict[Value, Value]) -> tuple[object, ...] | None:
    """Follow reads and arguments back to the constant or variable."""
    seen = set()
    while table not in seen:
        seen.add(table)
        node = table.node
        infer_shapes(node.graph)
        if table.dtype.has_numpy and table.shape is not None:
            return table.shape
        if node.op == "VarHandleOp":
            return tuple(node.attr("shape").dims or ())
        if node.op in ("ReadVariableOp", "Identity", "Cast", "Enter"):
            table = node.inputs[0]
        elif isinstance(node.graph, Function):
            table = actuals.get(table, table)
    return None
