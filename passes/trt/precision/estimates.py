"""NumPy kernels for the ops that carry a network's work, good enough to measure its ranges.

The kernels of `passes.ops` promise TensorFlow's own result, so they refuse large operands, denormal numbers
and channels first, which real activations have. These promise only float32 accuracy.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from passes.ir import Array, Node
from passes.ops import traits
from passes.ops.einsum import parse_equation
from passes.ops.registry import NumpyKernel, Table, require
from passes.ops.windows import Window, channel_axis, pool_windows, windows_of

estimate: Table[NumpyKernel] = Table()

_ELEMENTWISE: dict[str, Any] = {
    "Add": np.add,
    "AddV2": np.add,
    "Exp": np.exp,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Square": np.square,
    "Sub": np.subtract,
    "Tanh": np.tanh,
}
# log(erfc(x) * exp(x * x) / t) is smooth in t = 1 / (1 + x / 2), here for x up to 18.
_ERFC_EXPONENT = np.polynomial.Chebyshev.interpolate(
    np.vectorize(lambda t: math.log(math.erfc(2 / t - 2) / t) + (2 / t - 2) ** 2), 9, [0.1, 1]
)
_REDUCTIONS: dict[str, Any] = {"Max": np.max, "Mean": np.mean, "Min": np.min, "Sum": np.sum}


@estimate(*_ELEMENTWISE)
def elementwise(node: Node, *operands: Array) -> Any:
    return _ELEMENTWISE[node.op](*operands)


@estimate(*_REDUCTIONS)
def reduction(node: Node, x: Array, axes: Array) -> Any:
    require(x.size, "the input is empty")
    return _REDUCTIONS[node.op](x, tuple(axes.ravel().tolist()), keepdims=node.attr("keep_dims"))


@estimate("Erfc")
def complementary_error(node: Node, x: Array) -> Any:
    t = 1 / (1 + np.abs(x) / 2)
    tail = t * np.exp(_ERFC_EXPONENT(t) - x * x)
    return np.where(x < 0, 2 - tail, tail)


@estimate("Softmax")
def softmax(node: Node, x: Array) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@estimate("BiasAdd")
def bias(node: Node, x: Array, offset: Array) -> Any:
    return x + offset.reshape(-1, *[1] * (x.ndim - 1 - channel_axis(node, x.ndim)))


@estimate(*traits.MATRIX_PRODUCT)
def matmul(node: Node, *operands: Array) -> Any:
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    a, b = (x.swapaxes(-1, -2) if node.attr(flag) else x for x, flag in zip(operands, flags))
    return a @ b


@estimate("Einsum")
def einsum(node: Node, *operands: Array) -> Any:
    equation = parse_equation(node.attr("equation"), tuple(x.ndim for x in operands))
    return np.einsum(str(equation), *operands, optimize=True)


def _taps(node: Node, x: Array, windows: list[Window], fill: float = 0) -> Iterator[Array]:
    return _cut(_padded(node, x, windows, fill)[0], windows)


def _padded(node: Node, x: Array, windows: list[Window], fill: float) -> tuple[Array, list[slice]]:
    """With the channels last, and the part of each spatial axis that is not padding."""
    lengths = [x.shape[window.axis] for window in windows]
    pads = [cast(tuple[int, int], window.padding(length)) for window, length in zip(windows, lengths)]
    x = np.pad(np.moveaxis(x, channel_axis(node, x.ndim), -1), [(0, 0), *pads, (0, 0)], constant_values=fill)
    return x, [slice(before, before + length) for (before, _), length in zip(pads, lengths)]


def _cut(x: Array, windows: list[Window]) -> Iterator[Array]:
    """For each place in the window, a view of what it covers at every position."""
    cuts = []
    for window, length in zip(windows, x.shape[1:]):
        extent = cast(int, window.extent)
        require(length >= extent, "the window is larger than the input")
        starts = range(0, extent, window.dilation)
        cuts.append([slice(start, start + length - extent + 1, window.stride) for start in starts])
    return (x[:, *cut] for cut in itertools.product(*cuts))


def _in_format(node: Node, y: Array) -> Array:
    return np.moveaxis(y, -1, channel_axis(node, y.ndim))


@estimate("Conv2D", "Conv3D")
def convolve(node: Node, x: Array, weights: Array) -> Array:
    *window, depth, outputs = weights.shape
    groups = x.shape[channel_axis(node, x.ndim)] // depth
    matrices = weights.reshape(-1, depth, groups, outputs // groups).swapaxes(1, 2)

    def product(tap: Array, matrix: Array) -> Any:
        rows = tap.reshape(-1, groups, depth).swapaxes(0, 1) @ matrix
        return rows.swapaxes(0, 1).reshape(*tap.shape[:-1], outputs)

    products = map(product, _taps(node, x, windows_of(node, window)), matrices)
    return _in_format(node, functools.reduce(np.add, products))


@estimate("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def convolve_transposed(node: Node, sizes: Array, weights: Array, x: Array) -> Array:
    """Each tap adds its product where a convolution would have read."""
    *window, outputs, depth = weights.shape
    channels = channel_axis(node, x.ndim)
    require(sizes.size == x.ndim and sizes[channels] == outputs, "it has groups, or only spatial sizes")
    windows, x = windows_of(node, window), np.moveaxis(x, channels, -1)
    total, inside = _padded(node, np.zeros(sizes, np.float32), windows, 0)
    for tap, matrix in zip(_cut(total, windows), weights.reshape(-1, outputs, depth)):
        tap += x @ matrix.T
    return _in_format(node, total[:, *inside])


@estimate("DepthwiseConv2dNative")
def depthwise(node: Node, x: Array, weights: Array) -> Array:
    taps = (tap[..., None] for tap in _taps(node, x, windows_of(node, weights.shape[:2])))
    total = functools.reduce(np.add, map(np.multiply, taps, weights.reshape(-1, *weights.shape[2:])))
    return _in_format(node, total.reshape(*total.shape[:3], -1))


@estimate("MaxPool", "MaxPool3D")
def max_pool(node: Node, x: Array) -> Array:
    return _in_format(node, functools.reduce(np.maximum, _taps(node, x, pool_windows(node), -np.inf)))


@estimate("AvgPool", "AvgPool3D")
def average_pool(node: Node, x: Array) -> Array:
    total, count = (
        functools.reduce(np.add, _taps(node, y, pool_windows(node))) for y in (x, np.ones_like(x))
    )
    return _in_format(node, total / count)


@estimate("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(node: Node, x: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> Array:
    require(not node.attr("is_training"), "it is training")
    centred = np.moveaxis(x, channel_axis(node, x.ndim), -1) - mean
    return _in_format(node, centred * (scale / np.sqrt(variance + node.attr("epsilon"))) + offset)
