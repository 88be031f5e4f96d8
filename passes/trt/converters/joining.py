"""Ops that join tensors, or add to their edges."""

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import ANY_TYPE, NUMBERS, Arithmetic, converter, require


@converter("ConcatV2", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def concat(net: Net, node: Node, *operands: Operand) -> Operand:
    return net.concat(operands[:-1], operands[-1].constant("the axis").item())


@converter("Pack", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def pack(net: Net, node: Node, *operands: Operand) -> Operand:
    axis = node.attr("axis") % (operands[0].rank + 1)
    return net.concat([net.expand_dims(x, [axis]) for x in operands], axis)


@converter("Pad", dtypes=NUMBERS, arithmetic=Arithmetic.NONE)
def pad(net: Net, node: Node, x: Operand, amounts: Operand) -> Operand:
    flat = net.as_sizes(amounts, "the padding")
    require(len(flat) == 2 * x.rank, "the padding does not suit the rank")
    require(all(amount >= 0 for amount in flat if isinstance(amount, int)), "the padding is negative")
    return net.pad(x, list(zip(flat[::2], flat[1::2])))
