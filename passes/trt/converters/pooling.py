"""Pooling in two and three dimensions, and other ops that slide a window with no product."""

import functools
import itertools
import math

import numpy as np

from passes.ir import Node
from passes.ops import windows
from passes.trt.converters.windows import Window
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import ANY_TYPE, Arithmetic, converter, require


@converter("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(net: Net, node: Node, x: Operand) -> Operand:
    require(x.rank == (5 if node.op.endswith("3D") else 4), "the input's rank is wrong")
    return _pool(net, node, x, Window.of(node, x.rank))


@converter("MaxPoolV2")
def pool_by_inputs(net: Net, node: Node, x: Operand, kernel: Operand, strides: Operand) -> Operand:
    require(x.rank == 4 and kernel.shape == strides.shape == (4,), "the ranks are wrong")
    sizes, steps = (each.constant("the window").tolist() for each in (kernel, strides))
    channels, padding = windows.channel_axis(node, 4), None if node.attr("padding") == "SAME" else (0, 0)
    is_spatial = all(sizes[axis] == steps[axis] == 1 for axis in (0, channels))
    require(is_spatial, "the window spans the batch or the channels")
    axes = (windows.Window(i, sizes[i], steps[i], 1, padding) for i in (1, 2, 3) if i != channels)
    return _pool(net, node, x, Window(channels, tuple(axes)))


def _pool(net: Net, node: Node, x: Operand, window: Window) -> Operand:
    layer = net.add(
        "pooling_nd",
        net.tensor(x, window.layout),
        net.trt.PoolingType.MAX if node.op.startswith("Max") else net.trt.PoolingType.AVERAGE,
        window.kernel,
        stride_nd=window.strides,
        average_count_excludes_padding=True,
        **window.padding_settings(net, x),
    )
    return net.result(layer, window.layout)


@converter("MaxPoolWithArgmax")
def pool_with_positions(net: Net, node: Node, x: Operand) -> list[Operand]:
    require(x.rank == 4, "the input's rank is wrong")
    window = Window.of(node, 4)
    largest = _pool(net, node, x, window)
    height, width, channels = (net.vector([size]) for size in net.sizes(x)[1:])
    # Positions are those of the flattened image. Of equal elements the first wins, and padding equals none.
    (top, rows), (left, columns) = window.spans(net, x)
    steps = list(itertools.product(*map(range, window.kernel)))
    offset = net.constant(0, np.int64)
    for (down, across), tap in reversed(list(zip(steps, window.taps(net, x, math.nan)))):
        offset = net.where(net.equal(tap, largest), width * down + across, offset)

    def origins(count: Size, stride: int, before: Size, trailing: int) -> Operand:
        return net.expand_dims(net.iota(count, np.int64) * stride - before, range(1, 1 + trailing))

    corner = origins(rows, window.strides[0], top, 2) * width + origins(columns, window.strides[1], left, 1)
    if node.attr("include_batch_in_index"):
        corner = corner + origins(net.size(x, 0), 1, 0, 3) * (height * width)
    return [largest, (offset + corner) * channels + net.iota(net.size(x, 3), np.int64)]


@converter("ExtractImagePatches", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def patches(net: Net, node: Node, x: Operand) -> Operand:
    require(x.rank == 4, "the input's rank is wrong")
    window = Window.of(node, 4, node.attr("ksizes")[1:3])
    (_, rows), (_, columns) = spans = window.spans(net, x)
    y = window.padded(net, x, 0)
    # One gather for each axis, whatever the size of the window.
    for each, size, (_, count) in reversed(list(zip(window.axes, window.kernel, spans))):
        starts = net.expand_dims(net.iota(count, np.int32) * each.stride, [1])
        y = net.take(y, starts + net.iota(size, np.int32) * each.dilation, each.axis)
    depth = net.size(x, 3) * math.prod(window.kernel)
    return net.reshape(net.transpose(y, [0, 1, 3, 2, 4, 5]), [net.size(x, 0), rows, columns, depth])


@converter("Dilation2D")
def dilate(net: Net, node: Node, x: Operand, kernel: Operand) -> Operand:
    require(x.rank == 4 and kernel.rank == 3, "the ranks are wrong")
    heights = kernel.constant("the filter")
    taps = Window.of(node, 4, heights.shape[:2]).taps(net, x, -math.inf)
    raised = (tap + net.constant(row) for tap, row in zip(taps, heights.reshape(-1, heights.shape[2])))
    return functools.reduce(functools.partial(net.binary, "MAX"), raised)
