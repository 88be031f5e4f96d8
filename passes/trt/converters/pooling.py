"""Pooling in two and three dimensions."""

from passes.ir import Node
from passes.trt.converters.windows import Window
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import converter, require


@converter("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(net: Net, node: Node, x: Operand) -> Operand:
    require(x.rank == (5 if node.op.endswith("3D") else 4), "the input's rank is wrong")
    window = Window.of(node, x.rank)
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
