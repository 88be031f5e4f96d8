"""A rough count of the operations that a node performs on one sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from passes.ir import Model, Node, Value
from passes.ir.interface import DEFAULT_KEY
from passes.ir.traversal import ancestors
from passes.ops import traits

# These only name, describe or move elements.
_FREE = frozenset(traits.IDENTITY).union(
    """BatchToSpace BatchToSpaceND BroadcastArgs BroadcastTo Cast Concat ConcatV2 ConjugateTranspose Const
    DataFormatDimMap DataFormatVecPermute DepthToSpace EnsureShape ExpandDims ExtractImagePatches Fill Gather
    GatherNd GatherV2 MirrorPad NoOp OnesLike Pack Pad PadV2 Placeholder Range Rank ReadVariableOp Reshape
    ResizeNearestNeighbor Reverse ReverseSequence ReverseV2 Roll Shape ShapeN Size Slice SpaceToBatch
    SpaceToBatchND SpaceToDepth Split SplitV Squeeze StridedSlice Tile Transpose Unpack VarHandleOp
    XlaDynamicSlice ZerosLike _Arg""".split()  # noqa: SIM905
)
_PRODUCTS = (*traits.MATRIX_PRODUCT, *traits.CONVOLUTION, *traits.TRANSPOSED_CONVOLUTION, "Einsum")


@dataclass(frozen=True)
class FlopCounts:
    """Estimated operations, with each unknown size taken as 1. A multiply-add is two.

    `by_node` covers every graph, and a call or a loop counts its functions once. `total` is for the nodes
    that the default signature needs.
    """

    by_node: Mapping[Node, int]
    total: int


def count_flops(model: Model) -> FlopCounts:
    """Shapes must have been inferred."""
    counts = {node: flop_count(node) for graph in model.graphs for node in graph}
    signature = model.signatures.get(DEFAULT_KEY)
    outputs = signature.outputs.values() if signature else model.graph.outputs
    needed = ancestors([model.graph.value(name).node for name in outputs], through_feeds=False)
    return FlopCounts(counts, sum(counts[node] for node in needed))


def is_free(op: str) -> bool:
    return op in _FREE or op.startswith("TensorList")


def is_product(op: str) -> bool:
    """A fused op is named after its product, as `_FusedConv2D` is."""
    return op in _PRODUCTS or (op.startswith("_") and op.endswith((*_PRODUCTS, "Depthwise")))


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
    if is_free(node.op) or not node.outputs:
        return 0
    produced = math.prod(_sizes(node.output, length))
    if not is_product(node.op) or len(node.inputs) < 2:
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
