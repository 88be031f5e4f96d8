"""The layers of neural networks. They have no kernels: their inputs are not constant in real models."""

from passes.ir import Node
from passes.ops.registry import PartialShape, require, shape_rule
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


@shape_rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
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
