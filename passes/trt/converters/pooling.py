"""Pooling in two and three dimensions."""

from passes.ir import Node
from passes.ops import windows
from passes.trt.converters.windows import Window
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import converter, require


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
