"""Ops that pick elements by index."""

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import Arithmetic, converter, require


@converter("GatherV2", arithmetic=Arithmetic.NONE)
def gather(net: Net, node: Node, x: Operand, indices: Operand, axis: Operand) -> Operand:
    require(node.attr("batch_dims") == 0, "it has batch dimensions")
    return net.take(x, indices, axis.constant("the axis").item())
