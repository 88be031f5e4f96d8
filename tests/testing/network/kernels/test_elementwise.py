import math

import pytest

from passes.testing.network import NetworkError
from tests.testing.network.builder import ramp

T, F = True, False


@pytest.mark.parametrize(
    ("operation", "a", "b", "expected"),
    [
        ("SUM", [[1], [2]], [[10, 20]], [[11, 21], [12, 22]]),
        ("SUB", [1.0], [3.0], [-2.0]),
        ("PROD", [2**16], [2**16 + 1], [2**16]),
        ("MAX", [1, 4], [3], [3, 4]),
        ("MIN", [1, 4], [3], [1, 3]),
        ("DIV", [7, -7, 7, -7], [2, 2, -2, -2], [3, -3, -3, 3]),
        ("DIV", [1.0, 1], [4.0, 0], [0.25, math.inf]),
        ("FLOOR_DIV", [7, -7, 7, -7], [2, 2, -2, -2], [3, -4, -4, 3]),
        ("FLOOR_DIV", [1.0, -1], [0.1, 2], [10.0, -1]),
        ("POW", [2, -3, 2, -1], [3, 3, -1, -3], [8, -27, 0, -1]),
        ("POW", [4.0, -2], [0.5, 2], [2.0, 4]),
        ("AND", [T, T, F], [T, F, F], [T, F, F]),
        ("OR", [T, T, F], [T, F, F], [T, T, F]),
        ("XOR", [T, T, F], [T, F, F], [F, T, F]),
        ("EQUAL", [1, 2, 3], [2], [F, T, F]),
        ("GREATER", [1, 2, 3], [2], [F, F, T]),
        ("LESS", [1, 2, 3], [2], [T, F, F]),
    ],
)
def test_binary(net, operation, a, b, expected):
    net.check(net.binary(operation, net.input(a), net.input(b)), expected)


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "log",
        "sqrt",
        "erf",
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "asin",
        "acos",
        "atan",
        "asinh",
        "acosh",
        "atanh",
    ],
)
def test_unary_functions(net, name):
    x, operation = 1.5 if name == "acosh" else 0.5, getattr(net.trt.UnaryOperation, name.upper())
    net.check(net.add("unary", net.input(x), operation), getattr(math, name)(x))


@pytest.mark.parametrize(
    ("operation", "x", "expected"),
    [
        ("ABS", [-2, 3], [2, 3]),
        ("NEG", [-2.0, 3], [2.0, -3]),
        ("SIGN", [-2, 0, 3], [-1, 0, 1]),
        ("RECIP", [4.0], [0.25]),
        ("CEIL", [-1.5, 1.5], [-1.0, 2]),
        ("FLOOR", [-1.5, 1.5], [-2.0, 1]),
        ("ROUND", [0.5, 1.5, -2.5], [0.0, 2, -2]),
        ("NOT", [T, F], [F, T]),
        ("ISINF", [-math.inf, math.nan, 1], [T, F, F]),
        ("ISNAN", [-math.inf, math.nan, 1], [F, T, F]),
    ],
)
def test_unary(net, operation, x, expected):
    net.check(net.add("unary", net.input(x), getattr(net.trt.UnaryOperation, operation)), expected)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("RELU", [0.0, 1]),
        ("SIGMOID", [0.2689414, 0.7310586]),
        ("TANH", [-0.7615942, 0.7615942]),
        ("LEAKY_RELU", [-0.25, 1]),
        ("ELU", [-0.1580301, 1]),
        ("SELU", [-0.0790151, 0.5]),
        ("SOFTSIGN", [-0.5, 0.5]),
        ("SOFTPLUS", [0.1185192, 0.2435192]),
        ("CLIP", [0.25, 0.5]),
        ("HARD_SIGMOID", [0.25, 0.75]),
        ("SCALED_TANH", [-0.1155293, 0.1155293]),
        ("THRESHOLDED_RELU", [0.0, 1]),
        ("GELU_ERF", [-0.1586553, 0.8413447]),
        ("GELU_TANH", [-0.158808, 0.841192]),
    ],
)
def test_activation(net, kind, expected):
    kind = getattr(net.trt.ActivationType, kind)
    net.check(net.add("activation", net.input([-1.0, 1]), kind, alpha=0.25, beta=0.5), expected)


def test_integer_division_by_zero(net):
    with pytest.raises(NetworkError, match="division by zero"):
        net.run(net.binary("DIV", net.input([1]), net.input([0])))


def test_parametric_relu(net):
    y = net.add("parametric_relu", net.input([[-1.0, -1], [1, -2]]), net.input([[0.5, 3]]))
    net.check(y, [[-0.5, -3], [1, -6]])


def test_select(net):
    net.check(net.add("select", *map(net.input, ([[T], [F]], [[1, 2]], [[9]]))), [[1, 2], [9, 9]])


@pytest.mark.parametrize(
    ("mode", "shift", "scale", "power", "expected"),
    [
        ("UNIFORM", [1.0], [2.0], [2.0], [1.0, 9, 25, 49]),
        ("CHANNEL", [], [2.0, 10], [], [0.0, 2, 20, 30]),
        ("ELEMENTWISE", [4.0, 3, 2, 0], [], [], [4.0, 4, 4, 3]),
    ],
)
def test_scale(net, mode, shift, scale, power, expected):
    weights = map(net.weights, (shift, scale, power))
    y = net.add("scale_nd", net.input(ramp(1, 2, 1, 2)), getattr(net.trt.ScaleMode, mode), *weights, 1)
    net.check(y, [[[expected[:2]], [expected[2:]]]])
