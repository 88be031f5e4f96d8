"""Pooling in two and three dimensions."""

import dataclasses

from passes.ir import Node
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
    window = Window.of(node, 4, ())
    sizes, steps = (each.constant("the window")[list(window.layout)].tolist() for each in (kernel, strides))
    require(sizes[:2] == steps[:2] == [1, 1], "the window spans the batch or the channels")
    return _pool(net, node, x, dataclasses.replace(window, kernel=tuple(sizes[2:]), strides=tuple(steps[2:])))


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
