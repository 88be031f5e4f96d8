"""Ops that join tensors, repeat them, or add to their edges."""

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import ANY_TYPE, Arithmetic, converter, require


@converter("ConcatV2", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def concat(net: Net, node: Node, *operands: Operand) -> Operand:
    return net.concat(operands[:-1], operands[-1].constant("the axis").item())


@converter("Concat", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def concat_with_axis_first(net: Net, node: Node, axis: Operand, *operands: Operand) -> Operand:
    return concat(net, node, *operands, axis)


@converter("Pack", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def pack(net: Net, node: Node, *operands: Operand) -> Operand:
    axis = node.attr("axis") % (operands[0].rank + 1)
    return net.concat([net.expand_dims(x, [axis]) for x in operands], axis)


@converter("Tile", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def tile(net: Net, node: Node, x: Operand, multiples: Operand) -> Operand:
    counts = net.as_sizes(multiples, "the multiples")
    sizes = [size * count for size, count in zip(net.sizes(x), counts, strict=True)]
    if all(size == 1 or count == 1 for size, count in zip(x.shape, counts)):
        return net.broadcast_to(x, sizes)
    return net.slice(x, [0] * x.rank, sizes, mode="WRAP")


@converter("BroadcastTo", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def broadcast_to(net: Net, node: Node, x: Operand, shape: Operand) -> Operand:
    sizes = net.as_sizes(shape, "the shape")
    pairs = zip(reversed(x.shape), reversed(sizes))
    fit = all(old in (None, 1, new) or isinstance(new, Operand) for old, new in pairs)
    require(fit and len(sizes) >= x.rank, "the shapes do not broadcast")
    return net.broadcast_to(x, sizes)


def edge_amounts(net: Net, amounts: Operand, count: int) -> list[tuple[Size, Size]]:
    """What to add or remove before and after each of `count` axes."""
    flat = net.as_sizes(amounts, "the padding")
    require(len(flat) == 2 * count, "the padding does not suit the rank")
    require(all(amount >= 0 for amount in flat if isinstance(amount, int)), "the padding is negative")
    return list(zip(flat[::2], flat[1::2]))


@converter("Pad", "PadV2", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def pad(net: Net, node: Node, x: Operand, amounts: Operand, fill: Operand | None = None) -> Operand:
    return net.pad(x, edge_amounts(net, amounts, x.rank), fill=0 if fill is None else fill)


@converter("MirrorPad", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def mirror_pad(net: Net, node: Node, x: Operand, amounts: Operand) -> Operand:
    pairs, skips_edge = edge_amounts(net, amounts, x.rank), node.attr("mode") == "REFLECT"
    for size, pair in zip(x.shape, pairs):
        widest = max(amount if isinstance(amount, int) else 0 for amount in pair)
        require(size is None or widest <= size - skips_edge, "the padding is wider than the tensor")
    if skips_edge:
        return net.pad(x, pairs, mode="REFLECT")
    for axis, (before, after) in enumerate(pairs):
        edges = ((net.maximum(before - 1, 0), before), (net.size(x, axis) - 1, after))
        head, tail = ([] if n == 0 else [net.slice_axis(x, axis, start, n, -1)] for start, n in edges)
        x = net.concat([*head, x, *tail], axis)
    return x
