"""Ops that move blocks of an image between its spatial axes and its channels or batch."""

import math
from collections.abc import Sequence

from passes.ir import Node
from passes.trt.converters.joining import edge_amounts
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size, channels_first, natural
from passes.trt.network.registry import ANY_TYPE, Arithmetic, converter, require


@converter("DepthToSpace", "SpaceToDepth", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def between_depth_and_space(net: Net, node: Node, x: Operand) -> Operand:
    data_format, block = node.attr("data_format"), node.attr("block_size")
    require(x.rank == len(data_format) == 4, "the format is neither NHWC nor NCHW")
    # With channels first, as the convolutions around it have them.
    layout = natural(4) if data_format == "NCHW" else channels_first(4)
    x = net.transpose(x, layout)
    batch, depth, height, width = net.sizes(x)
    if node.op == "DepthToSpace":
        depth = _divided(depth, block * block)
        split, order = [batch, block, block, depth, height, width], [0, 3, 4, 1, 5, 2]
        merged = [batch, depth, height * block, width * block]
    else:
        height, width = _divided(height, block), _divided(width, block)
        split, order = [batch, depth, height, block, width, block], [0, 3, 5, 1, 2, 4]
        merged = [batch, depth * (block * block), height, width]
    return net.transpose(_regrouped(net, x, split, order, merged), [layout.index(axis) for axis in range(4)])


@converter("SpaceToBatchND", "SpaceToBatch", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def space_to_batch(net: Net, node: Node, x: Operand, *settings: Operand) -> Operand:
    blocks, amounts = _blocks_and_edges(net, node, x, settings)
    count = len(blocks)
    batch, *sizes = net.sizes(x := net.pad(x, amounts))
    outer, rest = [_divided(size, block) for size, block in zip(sizes, blocks)], sizes[count:]
    split = [batch, *(size for pair in zip(outer, blocks) for size in pair), math.prod(rest)]
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return _regrouped(net, x, split, order, [batch * math.prod(blocks), *outer, *rest])


@converter("BatchToSpaceND", "BatchToSpace", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def batch_to_space(net: Net, node: Node, x: Operand, *settings: Operand) -> Operand:
    blocks, crops = _blocks_and_edges(net, node, x, settings)
    count = len(blocks)
    batch, *sizes = net.sizes(x)
    batch, outer, rest = _divided(batch, math.prod(blocks)), sizes[:count], sizes[count:]
    order = [count, *(axis for index in range(count) for axis in (count + 1 + index, index)), 2 * count + 1]
    merged = [batch, *(size * block for size, block in zip(outer, blocks)), *rest]
    y = _regrouped(net, x, [*blocks, batch, *outer, math.prod(rest)], order, merged)
    kept = [size - before - after for size, (before, after) in zip(merged, crops)]
    return net.slice(y, [before for before, _ in crops], kept)


def _blocks_and_edges(
    net: Net, node: Node, x: Operand, settings: Sequence[Operand]
) -> tuple[list[int], list[tuple[Size, Size]]]:
    """The block size of each spatial axis, and the padding or cropping of every axis."""
    is_general = node.op.endswith("ND")
    blocks = settings[0].constant("the block shape").tolist() if is_general else [node.attr("block_size")] * 2
    require(0 < len(blocks) < x.rank and min(blocks) > 0, "the block shape does not suit the input")
    edges = edge_amounts(net, settings[-1], len(blocks))
    return blocks, [(0, 0), *edges, *[(0, 0)] * (x.rank - 1 - len(blocks))]


def _divided(size: Size, block: int) -> Size:
    require(not isinstance(size, int) or size % block == 0, "the blocks do not divide the input")
    return size // block


def _regrouped(
    net: Net, x: Operand, split: Sequence[Size], order: Sequence[int], merged: Sequence[Size]
) -> Operand:
    return net.reshape(net.transpose(net.reshape(x, split), order), merged)
