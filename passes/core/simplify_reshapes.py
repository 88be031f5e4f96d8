"""Cancel and merge ops that change only the shape."""

import numpy as np

from passes.core._algebra.facts import same_shape
from passes.core._barriers import is_barrier
from passes.core._failures import ELEMENTWISE, keeping_errors
from passes.ir import Model, Node, Shape, Value, is_pure
from passes.ir.shape import product
from passes.manager import Builder, Context, Declined, Op, Outcome, apply_rules, register_pass, rule

_RESHAPES = "Reshape|Squeeze|ExpandDims"
_ELEMENTWISE = ELEMENTWISE - {"Identity", "Cast"}
_MAX_ACTIVATION_OPS = 12


def _has_definite_target(reshape: Node) -> bool:
    """Whether the element count settles its result. Beside a size of 0, a -1 depends on the input's shape."""
    sizes = reshape.inputs[1].elements
    if sizes is None or None in sizes or reshape.inputs[1].rank != 1:
        return False
    return -1 not in sizes or all(isinstance(size, int) and size != 0 for size in sizes)


def _cannot_fail(node: Node) -> bool:
    before, after = node.inputs[0].shape, node.output.shape
    if before is None or after is None or product(before) != product(after):
        return False
    if node.op == "Reshape":
        return _has_definite_target(node)
    if node.op == "Squeeze":
        return all(before[axis] == 1 for axis in node.attr("squeeze_dims"))
    return node.inputs[1].tensor is not None


def _as_target(shape: Shape) -> list[int] | None:
    """A constant for Reshape that gives this shape."""
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    fits = -1 not in sizes or (sizes.count(-1) == 1 and 0 not in sizes)
    return sizes if fits and max(sizes, default=0) < 2**31 else None


@keeping_errors
@rule(Op("Reshape|Squeeze", "x", ...))
def drop_reshape_to_same_shape(build: Builder, x: Value) -> Outcome:
    return x if same_shape(x, build.node.output) and _cannot_fail(build.node) else None


@keeping_errors
@rule(Op("BroadcastTo", "x", "target"))
def drop_broadcast_to_same_shape(build: Builder, x: Value, target: Value) -> Outcome:
    return x if x.shape is not None and target.rank == 1 and target.elements == x.shape else None


@rule(Op(_RESHAPES, Op(_RESHAPES, "x", ..., name="inner"), ...))
def merge_reshapes(build: Builder, x: Value, inner: Node) -> Outcome:
    outer, shape = build.node, build.node.output.shape
    if is_barrier(inner):
        return None
    if not _cannot_fail(inner):
        return Declined("the first reshape may fail")
    if shape == x.shape and _cannot_fail(outer):
        return x
    if outer.op == "Reshape":
        return build.like(outer, x, outer.inputs[1]) if _has_definite_target(outer) else None
    if shape is None or not inner.output.has_one_use or not _cannot_fail(outer):
        return None
    target = _as_target(shape)
    return None if target is None else build.op("Reshape", x, build.constant(np.array(target, np.int32)))


@rule(_RESHAPES)
def sink_reshape(build: Builder) -> Outcome:
    """Run an activation first where it then fuses with a bias, or where the reshape meets another."""
    reshape, x = build.node, build.node.inputs[0]
    if not (activation := _activation(reshape.output)):
        return None
    last = activation[-1]
    meets_reshape = last.output.has_one_use and last.output.users[0].op in _RESHAPES.split("|")
    if x.node.op != "BiasAdd" and not meets_reshape:
        return None
    copies = {reshape.output: x}
    for node in activation:
        copies[node.output] = build.like(node, *(copies.get(value, value) for value in node.inputs))
    return build.graph.replace(last, build.like(reshape, copies[last.output], *reshape.inputs[1:]))


def _activation(source: Value) -> list[Node]:
    """In order, the most elementwise ops that alone read the value, with scalars, and yield one result."""
    nodes, longest = list[Node](), 0
    # The values so far that are fetched or have readers yet to be seen.
    live = [source]
    while len(nodes) < _MAX_ACTIVATION_OPS and (node := _next_op(live, nodes)) is not None:
        nodes.append(node)
        live = [value for value in live if value.is_output or not set(value.users) <= set(nodes)]
        longest = longest if live else len(nodes)
        live.append(node.output)
    return nodes[:longest]


def _next_op(live: list[Value], taken: list[Node]) -> Node | None:
    for value in live:
        if value.node.control_users or len(value.uses) > _MAX_ACTIVATION_OPS:
            return None
        for node in value.users:
            is_ready = node.op in _ELEMENTWISE and node not in taken and is_pure(node)
            if is_ready and all(each in live or (each.tensor and each.shape == ()) for each in node.inputs):
                return node
    return None


_RULES = (drop_reshape_to_same_shape, drop_broadcast_to_same_shape, merge_reshapes, sink_reshape)


@register_pass("simplify-reshapes")
def simplify_reshapes(model: Model, context: Context) -> None:
    """Cancel and merge Reshape, Squeeze, ExpandDims and BroadcastTo.

    Values and shapes stay the same, for empty tensors too. A reshape that could fail on some input stays.
    An activation moves ahead of a reshape to join the bias before it.

    Example: `Squeeze(Relu(ExpandDims(x, 1)), [1])` becomes `Relu(x)`.
    """
    apply_rules(model, _RULES, context, pure_only=True)
