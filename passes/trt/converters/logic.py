"""Comparisons, truth values and choices."""

from passes.ir import DType, Node
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import ANY_TYPE, BYTES, NUMBERS, converter, require

_ORDERED = (*NUMBERS, *BYTES)


@converter("Less", "Greater", "LessEqual", "GreaterEqual", dtypes=_ORDERED)
def compare(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    strict = a < b if node.op.startswith("Less") else a > b
    # Negating the opposite comparison would be wrong for NaN.
    return strict | net.equal(a, b) if node.op.endswith("Equal") else strict


@converter("Equal", "NotEqual", dtypes=ANY_TYPE)
def equal(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    if not node.attr("incompatible_shape_error"):
        first, second = (value.shape for value in node.inputs)
        fit = 0 in (a.rank, b.rank) or first == second or None not in (*a.shape, *b.shape)
        require(fit, "the shapes may not broadcast, in which case the result is a scalar")
    same = net.equal(a, b)
    return same if node.op == "Equal" else ~same


@converter("ApproximateEqual")
def approximately_equal(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    # TensorFlow's kernel includes the tolerance itself, although its documentation does not.
    distance, tolerance = net.unary("ABS", a - b), float(node.attr("tolerance"))
    return (distance < tolerance) | net.equal(distance, tolerance)


@converter("LogicalAnd", "LogicalOr", dtypes=[DType.BOOL])
def connective(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    is_or = node.op == "LogicalOr"
    for x, other in ((a, b), (b, a)):
        decides = other.array is not None and other.rank == 0 and other.array.item() == is_or
        if decides and workarounds.CONSTANT_CONNECTIVE.applies:
            # The same constant, in a form that TensorRT does not fold.
            return net.cast(x, "int32") > (-1 if is_or else 1)
    return a | b if is_or else a & b


@converter("LogicalNot", dtypes=[DType.BOOL])
def negation(net: Net, node: Node, x: Operand) -> Operand:
    return ~x


@converter("IsNan", "IsInf")
def classify(net: Net, node: Node, x: Operand) -> Operand:
    return net.unary(node.op.upper(), x)


@converter("IsFinite")
def is_finite(net: Net, node: Node, x: Operand) -> Operand:
    return ~(net.unary("ISNAN", x) | net.unary("ISINF", x))


@converter("Select", "SelectV2", dtypes=ANY_TYPE)
def select(net: Net, node: Node, condition: Operand, a: Operand, b: Operand) -> Operand:
    if node.op == "Select" and condition.rank == 1:
        # The first version's vector chooses whole rows.
        condition = net.expand_dims(condition, range(1, a.rank))
    return net.where(condition, a, b)
