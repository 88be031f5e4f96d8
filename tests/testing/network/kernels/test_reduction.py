import math

import numpy as np
import pytest

from passes.testing.network import NetworkError
from tests.testing.network.builder import ramp


@pytest.mark.parametrize(
    ("operation", "integers", "empty"),
    [
        ("SUM", [3, -7], 0.0),
        ("PROD", [2, 12], 1.0),
        ("MAX", [2, -3], -math.inf),
        ("MIN", [1, -4], math.inf),
        ("AVG", [1, -3], math.nan),
    ],
)
def test_reduce(net, operation, integers, empty):
    operation = getattr(net.trt.ReduceOperation, operation)
    net.check(net.add("reduce", net.input([[1, 2], [-3, -4]]), operation, 0b10, False), integers)
    net.check(net.add("reduce", net.input(ramp(2, 0)), operation, 0b11, True), [[empty]])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize(
    ("operation", "values", "indices"), [("MAX", [5, 5], [1, 3]), ("MIN", [1, 2], [2, 0])]
)
def test_top_k(net, dtype, operation, values, indices):
    x = net.input(dtype([[2, 5, 1, 5]]))
    layer = net.layer("topk", x, getattr(net.trt.TopKOperation, operation), 1, 0b10, inputs={1: net.input(2)})
    net.check(layer.get_output(0), dtype([values]))
    net.check(layer.get_output(1), [indices])


def test_top_k_needs_k_elements(net):
    with pytest.raises(NetworkError, match="k is 3"):
        net.run(net.add("topk", net.input(ramp(1, 2), dynamic=True), net.trt.TopKOperation.MAX, 3, 0b10))


def test_softmax_defaults_to_the_first_axis_of_a_matrix(net):
    x = net.input([[0, math.log(3)], [-math.inf, 0]])
    net.check(net.add("softmax", x), [[1, 0.75], [0, 0.25]])
    net.check(net.add("softmax", x, axes=0b10), [[0.25, 0.75], [0, 1]])


@pytest.mark.parametrize(
    ("exclusive", "reverse", "expected"),
    [(False, False, [1, 3, 7]), (True, False, [0, 1, 3]), (False, True, [7, 6, 4]), (True, True, [6, 4, 0])],
)
def test_cumulative(net, exclusive, reverse, expected):
    arguments = net.input([[1, 2, 4]]), net.constant(-1), net.trt.CumulativeOperation.SUM
    net.check(net.add("cumulative", *arguments, exclusive, reverse), [expected])


def test_layer_normalization(net):
    tensors = map(net.input, ([[0.0, 6], [5, 5]], [[5.0, 10]], [[1.0, 2]]))
    net.check(net.add("normalization_v2", *tensors, 0b10, epsilon=16.0), [[-2.0, 8], [1, 2]])


@pytest.mark.parametrize(
    ("kind", "scale", "expected"),
    [("normalization", [1, 2], [-1, 1, 2, -2]), ("normalization_v2", [1, 2, 3, 4], [-1, 2, 3, -4])],
)
def test_group_normalization(net, kind, scale, expected):
    x, scale, expected = (np.float32(values).reshape(1, -1, 1) for values in ([0, 2, 9, 1], scale, expected))
    tensors = net.input(x), net.constant(scale), net.constant(0 * scale)
    net.check(net.add(kind, *tensors, 0b100, num_groups=2, epsilon=1e-9), expected)


def test_lrn_divides_alpha_by_the_window(net):
    y = net.add("lrn", net.input(1 + ramp(1, 3, 1, 1)), 3, 3.0, 0.5, 2.0)
    net.check(y, np.float32([1 / 7**0.5, 2 / 16**0.5, 3 / 15**0.5]).reshape(1, 3, 1, 1))


@pytest.mark.parametrize(
    ("a", "left", "b", "right", "expected"),
    [
        ([[[1.0, 2]], [[3, 4]]], "NONE", [[[1.0], [10]]], "NONE", [[[21.0]], [[43]]]),
        ([[1.0, 2]], "TRANSPOSE", [[1.0], [10]], "TRANSPOSE", [[1.0, 10], [2, 20]]),
        ([[1.0, 2], [3, 4]], "NONE", [1.0, 10], "VECTOR", [21.0, 43]),
        ([1.0, 10], "VECTOR", [[1.0, 2], [3, 4]], "NONE", [31.0, 42]),
        ([[1.0, 2], [3, 4]], "VECTOR", [[1.0, 10]], "VECTOR", [21.0, 43]),
    ],
)
def test_matrix_multiply(net, a, left, b, right, expected):
    left, right = (getattr(net.trt.MatrixOperation, name) for name in (left, right))
    net.check(net.add("matrix_multiply", net.input(a), left, net.input(b), right), expected)


def test_einsum(net):
    net.check(net.add("einsum", [net.input(ramp(2, 2)), net.input([1.0, 10])], "ij,i->j"), [20.0, 31])
