"""Functions of one element."""

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import NUMBERS, Arithmetic, converter


@converter("Ceil", "Cos", "Erf", "Floor", "Round", "Sin", "Sqrt")
def same_name(net: Net, node: Node, x: Operand) -> Operand:
    return net.unary(node.op.upper(), x)


@converter("Abs", "Neg", "Sign", dtypes=NUMBERS)
def same_name_for_integers_too(net: Net, node: Node, x: Operand) -> Operand:
    return net.unary(node.op.upper(), x)


@converter("Exp", "Log", arithmetic=Arithmetic.WIDE)
def same_name_with_wide_range(net: Net, node: Node, x: Operand) -> Operand:
    return net.unary(node.op.upper(), x)


@converter("Square", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def square(net: Net, node: Node, x: Operand) -> Operand:
    return x * x


@converter("Rsqrt", arithmetic=Arithmetic.WIDE)
def rsqrt(net: Net, node: Node, x: Operand) -> Operand:
    return net.unary("RECIP", net.unary("SQRT", x))


@converter("Erfc", arithmetic=Arithmetic.BOUNDED)
def erfc(net: Net, node: Node, x: Operand) -> Operand:
    return 1 - net.unary("ERF", x)


@converter("Relu", "Sigmoid", "Tanh")
def activation(net: Net, node: Node, x: Operand) -> Operand:
    return net.activation(node.op.upper(), x)


@converter("Relu6")
def relu6(net: Net, node: Node, x: Operand) -> Operand:
    return net.activation("CLIP", x, alpha=0, beta=6)
