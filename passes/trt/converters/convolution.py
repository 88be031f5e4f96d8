"""Convolutions: plain, grouped, depthwise and transposed, in two and three dimensions."""

import itertools
from typing import Any

import numpy as np

from passes.ir import Array, Node
from passes.ops import windows
from passes.trt.converters.windows import Window
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.private_ops import BIASED
from passes.trt.network.registry import Arithmetic, converter, require


@converter("Conv2D", "Conv3D", BIASED["Conv2D"], arithmetic=Arithmetic.PRODUCT)
def convolution(net: Net, node: Node, x: Operand, kernel: Operand, bias: Operand | None = None) -> Operand:
    window = _window(node, x, kernel)
    per_group = kernel.static_size(-2, "the filter's shape")
    channels = x.shape[window.channel_axis] or per_group
    require(channels % per_group == 0, "the input's channels do not suit the filter")
    return convolve(
        net, window, _with_channels(net, window, x, channels), kernel, channels // per_group, bias
    )


@converter("DepthwiseConv2dNative", BIASED["DepthwiseConv2dNative"], arithmetic=Arithmetic.PRODUCT)
def depthwise(net: Net, node: Node, x: Operand, kernel: Operand, bias: Operand | None = None) -> Operand:
    window = _window(node, x, kernel)
    channels = kernel.static_size(-2, "the filter's shape")
    grouped = net.reshape(
        kernel, [*window.kernel, 1, channels * kernel.static_size(-1, "the filter's shape")]
    )
    # No sum can be taken for its bias past another convolution, and a bias of zeros costs it 5%.
    if bias is None and node.output.has_one_use and node.output.users[0].op in ("Conv2D", BIASED["Conv2D"]):
        bias = net.constant([], x.dtype)
    return convolve(net, window, _with_channels(net, window, x, channels), grouped, channels, bias)


def convolve(
    net: Net, window: Window, x: Operand, kernel: Operand, groups: int, bias: Operand | None
) -> Operand:
    """`kernel` is as TensorFlow has it: the spatial axes, the inputs of a group, the outputs."""
    weights, kernel_input = _weights(net, kernel)
    layer = net.add(
        "convolution_nd",
        net.tensor(x, window.layout),
        kernel.static_size(-1, "the filter's shape"),
        window.kernel,
        weights,
        _zero_bias(net, x, kernel.shape[-1]) if bias is None else net.weights(bias.constant("the bias")),
        inputs=kernel_input,
        stride_nd=window.strides,
        dilation_nd=window.dilations,
        num_groups=groups,
        **window.padding_settings(net, x),
    )
    return net.result(layer, window.layout)


@converter("Conv2DBackpropInput", "Conv3DBackpropInputV2", arithmetic=Arithmetic.PRODUCT)
def transposed(net: Net, node: Node, sizes: Operand, kernel: Operand, x: Operand) -> Operand:
    window = _window(node, x, kernel)
    wanted = net.as_sizes(sizes, "the output's shape")
    if len(wanted) == x.rank:
        produced = wanted[window.channel_axis]
        require(not isinstance(produced, int) or produced == kernel.shape[-2], "it has groups")
        wanted = [wanted[axis] for axis in window.spatial_axes]
    x = _with_channels(net, window, x, kernel.static_size(-1, "the filter's shape"))

    # How much of the full result TensorFlow drops at the start of each axis, and at its end.
    starts: list[Size] = []
    ends: list[Size] = []
    for each, length in zip(window.axes, wanted, strict=True):
        surplus = (net.size(x, each.axis) - 1) * each.stride + (each.extent or 0) - length
        starts.append(net.maximum(surplus, 0) // 2 if each.explicit is None else each.explicit[0])
        ends.append(surplus - starts[-1])

    has_gaps = any(each.stride > (each.extent or 0) for each in window.axes)
    if (x.rank == 5 or has_gaps) and workarounds.TRANSPOSED_CONVOLUTION.applies:
        y = _phase_by_phase(net, window, x, kernel.constant("the filter"))
    elif all(isinstance(amount, int) and amount >= 0 for amount in (*starts, *ends)):
        return _deconvolve(net, window, x, kernel, pre_padding=tuple(starts), post_padding=tuple(ends))
    else:
        y = _deconvolve(net, window, x, kernel)
    return net.slice(y, window.spread(starts, [0] * y.rank), window.spread(wanted, net.sizes(y)), mode="FILL")


def _phase_by_phase(net: Net, window: Window, x: Operand, kernel: Array) -> Operand:
    """A full transposed convolution, as a plain one whose channels hold the positions within a stride."""
    require(set(window.dilations) == {1}, "it is dilated")
    count, strides, (produced, consumed) = len(window.axes), window.strides, kernel.shape[-2:]
    taps = [-(-size // stride) for size, stride in zip(window.kernel, strides)]
    padded = np.zeros((*np.multiply(taps, strides), produced, consumed), kernel.dtype)
    padded[tuple(map(slice, kernel.shape))] = kernel
    split = padded.reshape(*itertools.chain(*zip(taps, strides)), produced, consumed)
    tap_axes = tuple(range(0, 2 * count, 2))
    weights = np.flip(split, tap_axes).transpose(*tap_axes, -1, -2, *range(1, 2 * count, 2))
    axes = tuple(windows.Window(axis, n, 1, 1, (n - 1, n - 1)) for axis, n in zip(window.spatial_axes, taps))
    plain = Window(window.channel_axis, axes)
    y = convolve(net, plain, x, net.constant(weights.reshape(*taps, consumed, -1)), 1, None)

    batch, _, *sizes = net.sizes(y := net.transpose(y, window.layout))
    y = net.reshape(y, [batch, produced, *strides, *sizes])
    y = net.transpose(y, [0, 1, *(axis for index in range(2, count + 2) for axis in (index + count, index))])
    y = net.reshape(y, [batch, produced, *(size * stride for size, stride in zip(sizes, strides))])
    return net.transpose(y, [window.layout.index(axis) for axis in range(x.rank)])


def _deconvolve(net: Net, window: Window, x: Operand, kernel: Operand, **padding: Any) -> Operand:
    weights, kernel_input = _weights(net, kernel)
    layer = net.add(
        "deconvolution_nd",
        net.tensor(x, window.layout),
        kernel.static_size(-2, "the filter's shape"),
        window.kernel,
        weights,
        _zero_bias(net, x, kernel.shape[-2]),
        inputs=kernel_input,
        stride_nd=window.strides,
        dilation_nd=window.dilations,
        **padding,
    )
    return net.result(layer, window.layout)


def _window(node: Node, x: Operand, kernel: Operand) -> Window:
    require(x.rank == kernel.rank and x.rank in (4, 5), "the ranks of the input and the filter are wrong")
    require(0 not in (*x.shape, *kernel.shape), "a tensor is empty")
    return Window.of(
        node, x.rank, [kernel.static_size(axis, "the filter's shape") for axis in range(x.rank - 2)]
    )


def _with_channels(net: Net, window: Window, x: Operand, channels: int) -> Operand:
    """TensorRT must know the number of channels when it builds."""
    if x.shape[window.channel_axis] is not None:
        return x
    sizes = net.sizes(x)
    sizes[window.channel_axis] = channels
    return net.reshape(x, sizes)


def _zero_bias(net: Net, x: Operand, channels: int | None) -> object:
    return net.weights(np.zeros(channels if channels and workarounds.MISSING_BIAS.applies else 0, x.dtype))


def _weights(net: Net, kernel: Operand) -> tuple[object, dict[int, object]]:
    """The kernel in TensorRT's order: as weights if it is constant, or else as the layer's second input."""
    order = (kernel.rank - 1, kernel.rank - 2, *range(kernel.rank - 2))
    if kernel.array is None:
        return net.trt.Weights(), {1: net.tensor(kernel, order)}
    array: Array = np.transpose(kernel.array, order)
    return net.weights(array), {}
