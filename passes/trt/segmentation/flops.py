"""A rough count of the operations that a node performs on one sample."""

import math

from passes.ir import Node, Value
from passes.trt.network.registry import Arithmetic, converters

# Ops with no converter that compute nothing either.
_FREE = frozenset({"Const", "NoOp", "Placeholder", "ReadVariableOp", "VarHandleOp", "_Arg"})


def flop_count(node: Node, length: int = 1) -> int:
    """An unknown first size counts as 1 and any other as `length`. The body of a function counts once."""
    model = node.graph.model
    inner = [
        each for name in model.reachable_functions(node.callees) for each in model.functions.get(name, ())
    ]
    return sum(_own_count(each, length) for each in (node, *inner) if not each.callees)


def _sizes(value: Value, length: int) -> list[int]:
    return [
        dim if isinstance(dim, int) else length if axis else 1 for axis, dim in enumerate(value.shape or ())
    ]


def _own_count(node: Node, length: int) -> int:
    found = converters().get(node.op)
    if node.op in _FREE or not node.outputs or (found and found.arithmetic is Arithmetic.NONE):
        return 0
    produced = math.prod(_sizes(node.output, length))
    if found is None or found.arithmetic is not Arithmetic.PRODUCT or len(node.inputs) < 2:
        return max([produced, *(math.prod(_sizes(value, length)) for value in node.inputs)])
    first, second = _sizes(node.inputs[0], length), _sizes(node.inputs[1], length)
    if "Backprop" in node.op:
        return 2 * math.prod(_sizes(node.inputs[2], length)) * math.prod(second[:-1])
    if "Conv" in node.op:
        return 2 * produced * math.prod(second[: -2 if "Depthwise" in node.op else -1])
    if node.op == "Einsum":
        labels = node.attr("equation").partition("->")[0].replace("...", "").split(",")
        sizes = {
            label: n
            for term, dims in zip(labels, (first, second))
            for label, n in zip(term[::-1], dims[::-1])
        }
        return 2 * max(math.prod(sizes.values()), produced)
    is_transposed = node.attr("transpose_a", False) or node.attr("adj_x", False)
    return 2 * produced * ([1, 1, *first][-2 if is_transposed else -1])
