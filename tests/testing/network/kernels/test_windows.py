import ml_dtypes
import numpy as np
import pytest

from passes.testing.network import NetworkError
from tests.testing.network.builder import ramp


def row(values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, 1, -1)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [21, 32, 43, 54]),
        ({"dilation_nd": (1, 3)}, [41, 52]),
        ({"stride_nd": (1, 2)}, [21, 43]),
        ({"stride_nd": (1, 2), "padding_mode": "EXPLICIT_ROUND_UP"}, [21, 43, 5]),
        ({"stride_nd": (1, 2), "padding_mode": "SAME_UPPER"}, [21, 43, 5]),
        ({"stride_nd": (1, 2), "padding_mode": "SAME_LOWER"}, [10, 32, 54]),
        ({"stride_nd": (1, 5), "padding_mode": "SAME_UPPER"}, [21]),
        ({"pre_padding": (0, 2), "post_padding": (0, 1)}, [0, 10, 21, 32, 43, 54, 5]),
        ({"padding_nd": (0, 1)}, [10, 21, 32, 43, 54, 5]),
    ],
)
def test_convolution_placement(net, attributes, expected):
    x = net.input(row([1, 2, 3, 4, 5]))
    net.check(net.add("convolution_nd", x, 1, (1, 2), net.weights([1.0, 10]), **attributes), row(expected))


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, [1, 12, 120, 200]),
        ({"dilation_nd": (1, 2)}, [1, 2, 10, 20, 100, 200]),
        ({"stride_nd": (1, 2), "pre_padding": (0, 1)}, [10, 102, 20, 200]),
        ({"stride_nd": (1, 2), "padding_mode": "SAME_UPPER"}, [1, 10, 102, 20]),
        ({"stride_nd": (1, 2), "padding_mode": "SAME_LOWER"}, [10, 102, 20, 200]),
        ({"stride_nd": (1, 4), "padding_mode": "SAME_UPPER"}, [1, 10, 100, 0, 2, 20, 200]),
    ],
)
def test_deconvolution_placement(net, attributes, expected):
    x, weights = net.input(row([1, 2])), net.weights([1.0, 10, 100])
    net.check(net.add("deconvolution_nd", x, 1, (1, 3), weights, **attributes), row(expected))


@pytest.mark.parametrize("as_inputs", [False, True])
@pytest.mark.parametrize("window", [(2, 3), (2, 1, 3)])
def test_grouped_convolution_and_its_transpose(net, window, as_inputs):
    def add(kind, x, bias):
        arguments = f"{kind}_nd", net.input(x), len(bias), window
        if not as_inputs:
            return net.add(*arguments, net.weights(filters), net.weights(bias), num_groups=2)
        return net.add(
            *arguments, net.weights([]), num_groups=2, inputs={1: net.input(filters), 2: net.input(bias)}
        )

    random = np.random.default_rng(0)
    shapes = (2, 4, *np.add(window, 1)), (6, 2, *window), (2, 6, *[2] * len(window))
    x, filters, z = (random.integers(-3, 4, shape).astype(np.float32) for shape in shapes)
    forward, backward = np.zeros_like(z), np.zeros_like(x)
    for image, output, *corner in np.ndindex(z.shape):
        group = slice(output // 3 * 2, output // 3 * 2 + 2)
        patch = (image, group, *(slice(at, at + size) for at, size in zip(corner, window)))
        forward[image, output, *corner] = (x[patch] * filters[output]).sum() + output
        backward[patch] += z[image, output, *corner] * filters[output]
    net.check(add("convolution", x, ramp(6)), forward)
    net.check(add("deconvolution", z, np.ones(4, np.float32)), backward + 1)


def test_bfloat16_kernel(net):
    x, filters, expected = (row(values, ml_dtypes.bfloat16) for values in ([1, 2], [3], [3, 6]))
    net.check(net.add("convolution_nd", net.input(x), 1, (1, 1), net.weights(filters)), expected)


@pytest.mark.parametrize(
    ("kind", "attributes", "expected"),
    [
        ("MAX", {"padding_nd": (0, 1)}, [-1, -2]),
        ("MAX", {"padding_mode": "SAME_UPPER"}, [-1, -3]),
        ("AVERAGE", {"padding_nd": (0, 1)}, [-1.5, -3]),
        ("AVERAGE", {"padding_nd": (0, 1), "average_count_excludes_padding": False}, [-1, -3]),
        (
            "AVERAGE",
            {"padding_mode": "EXPLICIT_ROUND_UP", "average_count_excludes_padding": False},
            [-2, -3.5],
        ),
        ("MAX_AVERAGE_BLEND", {"blend_factor": 0.25}, [-1.25]),
    ],
)
def test_pooling(net, kind, attributes, expected):
    x, kind = net.input(row([-1, -2, -3, -4])), getattr(net.trt.PoolingType, kind)
    net.check(net.add("pooling_nd", x, kind, (1, 3), stride_nd=(1, 2), **attributes), row(expected))


def test_pooling_in_three_dimensions(net):
    y = net.add("pooling_nd", net.input(ramp(1, 1, 2, 2, 3)), net.trt.PoolingType.AVERAGE, (2, 2, 2))
    net.check(y, [[[[[5.0, 6]]]]])


def test_a_window_must_fit(net):
    with pytest.raises(NetworkError, match="does not fit"):
        net.run(net.add("pooling_nd", net.input(row([1]), dynamic=True), net.trt.PoolingType.MAX, (1, 2)))
