"""Ops that combine the elements along axes."""

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import NUMBERS, Arithmetic, converter


def _reduce(net: Net, node: Node, operation: str, x: Operand, axes: Operand) -> Operand:
    return net.reduce(operation, x, axes.constant("the axes").reshape(-1).tolist(), node.attr("keep_dims"))


@converter("Sum", "Prod", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def accumulate(net: Net, node: Node, x: Operand, axes: Operand) -> Operand:
    return _reduce(net, node, node.op.upper(), x, axes)


@converter("Max", "Min", dtypes=NUMBERS)
def extreme(net: Net, node: Node, x: Operand, axes: Operand) -> Operand:
    return _reduce(net, node, node.op.upper(), x, axes)


@converter("Mean", arithmetic=Arithmetic.BOUNDED)
def mean(net: Net, node: Node, x: Operand, axes: Operand) -> Operand:
    return _reduce(net, node, "AVG", x, axes)
