"""Cancel and merge ops that change only the shape."""

import numpy as np

from passes.core._algebra import elementwise
from passes.core._algebra.facts import apply_to_pure_nodes, same_shape
from passes.ir import Model, Node, Shape, Value
from passes.ir.shape import product
from passes.manager import Builder, Context, Declined, Op, Outcome, register_pass, rule

_RESHAPES = "Reshape|Squeeze|ExpandDims"
_ELEMENTWISE = "|".join(sorted((elementwise.EXACT | elementwise.APPROXIMATE) - {"Identity", "Cast"}))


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


@rule(Op("Reshape|Squeeze", "x", ...))
def drop_reshape_to_same_shape(build: Builder, x: Value) -> Outcome:
    return x if same_shape(x, build.node.output) and _cannot_fail(build.node) else None


@rule(Op("BroadcastTo", "x", "target"))
def drop_broadcast_to_same_shape(build: Builder, x: Value, target: Value) -> Outcome:
    return x if x.shape is not None and target.rank == 1 and target.elements == x.shape else None


@rule(Op(_RESHAPES, Op(_RESHAPES, "x", ..., name="inner"), ...))
def merge_reshapes(build: Builder, x: Value, inner: Node) -> Outcome:
    outer, shape = build.node, build.node.output.shape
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


@rule(Op(_ELEMENTWISE, Op(_RESHAPES, "x", ..., name="reshape", single_use=True)))
def sink_reshape(build: Builder, x: Value, reshape: Node) -> Outcome:
    """An activation fuses with the bias before it, and the reshape may then meet another."""
    node = build.node
    meets_reshape = node.output.has_one_use and node.output.users[0].op in _RESHAPES.split("|")
    if x.node.op != "BiasAdd" and not meets_reshape:
        return None
    return build.like(reshape, build.like(node, x), *reshape.inputs[1:])


_RULES = (drop_reshape_to_same_shape, drop_broadcast_to_same_shape, merge_reshapes, sink_reshape)


@register_pass("simplify-reshapes")
def simplify_reshapes(model: Model, context: Context) -> None:
    """Cancel and merge Reshape, Squeeze, ExpandDims and BroadcastTo.

    Values and shapes stay the same, for empty tensors too. A reshape that could fail on some input stays.

    Example: `Squeeze(Relu(ExpandDims(x, 1)), [1])` becomes `Relu(x)`.
    """
    apply_to_pure_nodes(model, _RULES, context)
