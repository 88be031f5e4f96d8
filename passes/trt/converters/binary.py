"""Functions of two or three elements, which broadcast."""

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import ANY_TYPE, NUMBERS, converter, require

_OPERATIONS = {
    "Add": "SUM",
    "AddV2": "SUM",
    "Sub": "SUB",
    "Mul": "PROD",
    "Maximum": "MAX",
    "Minimum": "MIN",
    "Less": "LESS",
    "Greater": "GREATER",
}


@converter(*_OPERATIONS, dtypes=NUMBERS)
def one_layer(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    return net.binary(_OPERATIONS[node.op], a, b)


@converter("RealDiv")
def divide(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    return a / b


@converter("BiasAdd", dtypes=NUMBERS)
def bias_add(net: Net, node: Node, x: Operand, bias: Operand) -> Operand:
    require(x.rank >= 2 and bias.rank == 1, "the ranks are wrong")
    trailing = x.rank - 2 if node.attr("data_format") == "NCHW" else 0
    return x + net.expand_dims(bias, range(1, 1 + trailing))


@converter("SelectV2", dtypes=ANY_TYPE)
def select(net: Net, node: Node, condition: Operand, a: Operand, b: Operand) -> Operand:
    return net.where(condition, a, b)
