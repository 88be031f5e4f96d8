import numpy as np
import pytest

from bindings import tensorrt
from passes.testing.network import NetworkError
from tests.testing.network.builder import ramp


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([1.9, -1.9, 1e20, -1e20, np.nan], np.int32([1, -1, 2**31 - 1, -(2**31), 0])),
        ([1e20, 2.5], np.int64([2**63 - 1, 2])),
        ([0.0, 0.1, -2], np.array([False, True, True])),
        ([True, False], np.float16([1, 0])),
        ([70000, 2049], np.float16([np.inf, 2048])),
        (np.uint8([255]), np.float32([255])),
    ],
)
def test_cast(net, x, expected):
    net.check(net.add("cast", net.input(x), tensorrt.dtype_of(expected.dtype)), expected)


def test_shuffle_transposes_reshapes_and_transposes(net):
    x = net.input(ramp(2, 3, 1))
    y = net.add("shuffle", x, first_transpose=(1, 2, 0), reshape_dims=(0, -1), second_transpose=(1, 0))
    net.check(y, ramp(2, 3))
    net.check(net.add("shuffle", x, first_transpose=(1, 0, 2), reshape_dims=(-1,)), [0.0, 3, 1, 4, 2, 5])
    net.check(net.add("shuffle", x, first_transpose=(2, 0, 1)), ramp(1, 2, 3))
    net.check(net.add("shuffle", net.input([7]), reshape_dims=()), 7)


def test_shuffle_to_another_tensors_shape(net):
    size = net.add("shape", net.input(ramp(3, 0), dynamic=True))
    x = net.input(ramp(0, 2), dynamic=True)
    net.check(net.add("shuffle", x, inputs={1: size}, zero_is_placeholder=False), ramp(3, 0))
    with pytest.raises(NetworkError, match="cannot reshape"):
        net.run(net.add("shuffle", x, inputs={1: size}))


@pytest.mark.parametrize(("size", "complaint"), [([0, -1], "indeterminate"), ([-2, 1], "cannot reshape")])
def test_bad_reshape(net, size, complaint):
    with pytest.raises(NetworkError, match=complaint):
        net.run(net.add("shuffle", net.input(ramp(0, 2), dynamic=True), inputs={1: net.input(size)}))


def test_squeeze_and_unsqueeze(net):
    x = net.input(ramp(2, 1), dynamic=True)
    net.check(net.add("unsqueeze", x, net.constant([0, -1])), ramp(1, 2, 1, 1))
    net.check(net.add("squeeze", x, net.constant([1])), ramp(2))
    with pytest.raises(NetworkError, match="squeeze"):
        net.run(net.add("squeeze", x, net.constant([0])))


def test_concatenation(net):
    net.check(net.add("concatenation", [net.input([[1]]), net.input([[2, 3]])], axis=1), [[1, 2, 3]])


def test_padding_adds_and_trims(net):
    net.check(
        net.add("padding_nd", net.input(ramp(1, 1, 2, 3)), (1, -1), (-1, 1)), [[[[0.0] * 3, [1, 2, 0]]]]
    )


def test_linspace(net):
    linspace = net.trt.FillOperation.LINSPACE
    net.check(net.add("fill", (3,), linspace, net.trt.float32, alpha=1.0, beta=-0.5), [1, 0.5, 0])
    inputs = {0: net.input([2, 3]), 1: net.input(1), 2: net.input([10, 2])}
    net.check(net.add("fill", (), linspace, net.trt.int32, inputs=inputs), [[1, 3, 5], [11, 13, 15]])


def test_assertion(net):
    x = net.input(ramp(2), dynamic=True)
    net.layer("assertion", net.binary("EQUAL", net.add("shape", x), net.constant(np.int64([2]))), "not two")
    y = net.add("identity", x)
    net.check(y, ramp(2))
    net.feeds["x0"] = ramp(3)
    with pytest.raises(NetworkError, match="not two"):
        net.run(y)
