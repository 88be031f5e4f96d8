"""What XLA would know while compiling, such as the groups of a collective."""

import math
from collections.abc import Sequence

import numpy as np

from passes.ir import Array, DType, Node, Value
from passes.ir.semantics import ENTER, SWITCH
from passes.ops import CannotEvaluate, evaluate, infer_shapes
from passes.tpu_partition.sharding import MAX_CORES

_HANDING_ON = ENTER | SWITCH | {"Identity"}
# The pairs of a permutation are the largest table.
_MAX_ELEMENTS = 2 * MAX_CORES


def shared_constant(values: Sequence[Value]) -> Array | None:
    """The integers that each replica's value holds, if they follow from constants and all agree."""
    if values[0].dtype is not DType.INT32:
        return None
    first, *others = map(_folded, values)
    agree = first is not None and all(each is not None and np.array_equal(first, each) for each in others)
    return first if agree else None


def _folded(root: Value) -> Array | None:
    infer_shapes(root.node.graph)
    known: dict[Value, Array] = {}
    stack, opened = [root.node], set[Node]()
    while stack:
        node = stack[-1]
        operands = node.inputs[:1] if node.op in _HANDING_ON else node.inputs
        if not all(map(_is_small, node.outputs)):
            return None
        if missing := [value.node for value in operands if value not in known]:
            if node in opened:
                return None
            opened.add(node)
            stack += missing
            continue
        try:
            known.update(zip(node.outputs, _results(node, [known[value] for value in operands])))
        except CannotEvaluate:
            return None
        stack.pop()
    return known[root]


def _results(node: Node, operands: list[Array]) -> list[Array]:
    if (constant := node.output.constant) is not None:
        return [constant]
    return operands * len(node.outputs) if node.op in _HANDING_ON else evaluate(node, operands)


def _is_small(value: Value) -> bool:
    sizes = [size for size in value.shape or () if isinstance(size, int)]
    return len(sizes) == value.rank and math.prod(sizes) <= _MAX_ELEMENTS
