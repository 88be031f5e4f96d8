"""The layers of neural networks."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from passes.ir import Array, Node
from passes.ops.numerics import (
    MAX_MULTIPLICATIONS,
    add_up,
    approximate_kernel,
    require_finite,
    require_kinds,
    require_ordered,
)
from passes.ops.registry import PartialShape, kernel, require, shape_rule
from passes.ops.sizes import (
    Size,
    Sizes,
    broadcast_shapes,
    known_ints,
    multiply,
    replaced,
    same_size,
    with_rank,
)
from passes.ops.windows import Window, channel_axis, pool_windows, windows_of

_MAX_TAPS = 256


def _windowed(node: Node, windows: list[Window], channels: Size = None) -> Sizes:
    sizes = list(with_rank(node.inputs[0], len(windows) + 2))
    for window in windows:
        sizes[window.axis] = window.output_length(sizes[window.axis])
    return replaced(sizes, channel_axis(node, len(sizes)), channels)


def _rank(node: Node) -> int:
    return 5 if "3D" in node.op else 4


@shape_rule("Conv2D", "Conv3D", "_FusedConv2D", "FusedConv2DBiasActivation")
def convolution_shape(node: Node) -> PartialShape:
    require(node.attr("filter_format", "HWIO") == "HWIO", "the filter has another layout")
    *window, _, channels = with_rank(node.inputs[1], _rank(node))
    return _windowed(node, windows_of(node, window), channels)


@shape_rule("DepthwiseConv2dNative", "_FusedDepthwiseConv2dNative")
def depthwise_shape(node: Node) -> PartialShape:
    *window, channels, multiplier = with_rank(node.inputs[1], 4)
    return _windowed(node, windows_of(node, window), multiply(channels, multiplier))


@shape_rule("Dilation2D")
def dilation_shape(node: Node) -> PartialShape:
    *window, channels = with_rank(node.inputs[1], 3)
    return _windowed(node, windows_of(node, window), channels)


@shape_rule("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D", "MaxPoolWithArgmax")
def pool_shape(node: Node) -> list[PartialShape]:
    rank = _rank(node)
    sizes, axis = with_rank(node.inputs[0], rank), channel_axis(node, rank)
    if node.attr("ksize")[axis] != 1:
        return [(None,) * rank] * len(node.outputs)
    return [_windowed(node, pool_windows(node), sizes[axis])] * len(node.outputs)


def _taps(node: Node, x: Array, windows: list[Window], fill: float) -> Iterator[Array]:
    """For each place in the window, in row-major order, what it covers at every position."""
    require(channel_axis(node, x.ndim) > 1, "TensorFlow has no CPU kernel for channels first")
    require(x.ndim == len(windows) + 2 and x.size, "the input is empty or has the wrong rank")
    pads = cast(list[tuple[int, int]], [window.padding(x.shape[window.axis]) for window in windows])
    require(all(window.explicit in (None, (0, 0)) for window in windows), "the padding is explicit")
    extents = [cast(int, window.extent) for window in windows]
    require(0 < math.prod(extents) <= _MAX_TAPS, "the window is empty or too large")
    skips = any(window.stride > extent for window, extent in zip(windows, extents))
    require(len(windows) == 2 or not skips, "in 3-D, TensorFlow's CPU kernels shift windows that leave gaps")
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(padded, extents, tuple(range(1, x.ndim - 1)))
    views = views[(slice(None), *(slice(None, None, window.stride) for window in windows))]
    for offsets in itertools.product(*(range(0, n, window.dilation) for n, window in zip(extents, windows))):
        yield views[(slice(None),) * x.ndim + offsets]


@approximate_kernel("Conv2D", "Conv3D")
def convolve(node: Node, x: Array, weights: Array) -> Array:
    require_kinds("f", x, weights)
    require(weights.size and x.size * weights.size <= MAX_MULTIPLICATIONS, "it is empty or would take long")
    require(node.op == "Conv2D" or set(node.attr("dilations")) == {1}, "TensorFlow has no CPU kernel")
    windows = windows_of(node, weights.shape[:-2])

    def sum_products(x: Array, weights: Array) -> Array:
        matrices = weights.reshape(-1, *weights.shape[-2:])
        return cast(Array, sum(map(np.matmul, _taps(node, x, windows, 0), matrices)))

    return add_up(sum_products, x, weights)


@kernel("MaxPool", "MaxPool3D")
def max_pool(node: Node, x: Array) -> Array:
    require(x.dtype == np.float32, "there is no kernel for this type")
    require_finite(x)
    require_ordered(x)
    return functools.reduce(np.maximum, _taps(node, x, pool_windows(node), -np.inf))


@approximate_kernel("AvgPool", "AvgPool3D")
def average_pool(node: Node, x: Array) -> Array:
    require(x.dtype == np.float32, "there is no kernel for this type")
    windows = pool_windows(node)
    return add_up(
        lambda x: sum(_taps(node, x, windows, 0)) / sum(_taps(node, np.ones_like(x), windows, 0)), x
    )


@shape_rule("MaxPoolV2")
def dynamic_pool_shape(node: Node) -> PartialShape:
    sizes, axis, window = with_rank(node.inputs[0], 4), channel_axis(node, 4), known_ints(node.inputs[1])
    return replaced((sizes[0], None, None, None), axis, sizes[axis] if window and window[axis] == 1 else None)


@shape_rule("ExtractImagePatches")
def patches_shape(node: Node) -> PartialShape:
    window = node.attr("ksizes")[1:3]
    return _windowed(node, windows_of(node, window), multiply(*window, with_rank(node.inputs[0], 4)[3]))


@shape_rule("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def transposed_convolution_shape(node: Node) -> PartialShape:
    target, rank = node.inputs[0], _rank(node)
    # The sizes may be the spatial ones alone.
    sizes = target.elements if target.elements and len(target.elements) == rank else (None,) * rank
    sizes = replaced(sizes, 0, same_size(with_rank(node.inputs[2], rank)[0], sizes[0]))
    # With groups, the filter does not tell the channels.
    return sizes


@shape_rule("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def filter_gradient_shape(node: Node) -> PartialShape:
    return node.inputs[1].elements or (None,) * _rank(node)


@shape_rule("AvgPoolGrad", "AvgPool3DGrad")
def pool_gradient_shape(node: Node) -> PartialShape:
    return node.inputs[0].elements or (None,) * _rank(node)


@shape_rule("LRN", "BatchNormWithGlobalNormalization", "MaxPoolGrad", "MaxPool3DGrad")
def unchanged_shape(node: Node) -> PartialShape:
    return with_rank(node.inputs[0], _rank(node))


@shape_rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "_FusedBatchNormEx")
def batch_norm_shape(node: Node) -> list[PartialShape]:
    x, scale = node.inputs[0].shape, with_rank(node.inputs[1], 1)
    if x is None:
        return [None, scale, scale]
    axis = channel_axis(node, len(x))
    return [replaced(x, axis, same_size(x[axis], scale[0])), scale, scale]


@shape_rule("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_gradient_shape(node: Node) -> list[PartialShape]:
    return [node.inputs[1].shape, node.inputs[2].shape, node.inputs[2].shape]


@shape_rule("BiasAddGrad")
def bias_gradient_shape(node: Node) -> PartialShape:
    sizes = node.inputs[0].shape
    return (None if sizes is None else sizes[channel_axis(node, len(sizes))],)


@shape_rule("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy_shape(node: Node) -> list[PartialShape]:
    logits = with_rank(node.inputs[0], 2)
    return [logits[:1], logits]


@shape_rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy_shape(node: Node) -> list[PartialShape]:
    sizes = broadcast_shapes(node.inputs[0].shape, node.inputs[1].shape) or (None, None)
    return [sizes[:1], sizes]


@shape_rule("InTopK", "InTopKV2")
def in_top_k_shape(node: Node) -> PartialShape:
    return with_rank(node.inputs[1], 1)


@shape_rule("LSTMBlockCell", "GRUBlockCell")
def cell_shape(node: Node) -> list[PartialShape]:
    return [with_rank(node.inputs[1], 2)] * len(node.outputs)


@shape_rule("BlockLSTM", "BlockLSTMV2")
def block_lstm_shape(node: Node) -> list[PartialShape]:
    return [(with_rank(node.inputs[1], 3)[0], *with_rank(node.inputs[2], 2))] * len(node.outputs)
