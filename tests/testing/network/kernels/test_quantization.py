import numpy as np
import pytest

from passes.testing.network import NetworkError


def test_int8_rounds_to_even_and_saturates(net):
    y = net.add("quantize", net.input([1.0, 3, -999, 999]), net.constant(2.0), net.trt.int8)
    net.check(y, np.int8([0, 2, -128, 127]))


@pytest.mark.parametrize(("axis", "expected"), [(0, [[5.0, 5], [4, 4]]), (1, [[5.0, 4], [5, 4]])])
def test_scales_for_each_channel(net, axis, expected):
    scales = net.constant([1.0, 4])
    y = net.add("quantize", net.input([[5.0, 5], [5, 5]]), scales, net.trt.int8, axis=axis)
    net.check(net.add("dequantize", y, scales, net.trt.float32, axis=axis), expected)


def test_fp8_rounds_and_saturates(net):
    scale = net.constant(1.0)
    y = net.add("quantize", net.input([17.0, 1e4]), scale, net.trt.fp8)
    net.check(net.add("dequantize", y, scale, net.trt.float32), [16.0, 448])


def test_quantization_is_symmetric(net):
    y = net.add("quantize", net.input([1.0]), net.constant(1.0), net.trt.int8, inputs={2: net.constant(3.0)})
    with pytest.raises(NetworkError, match="zero"):
        net.run(y)
