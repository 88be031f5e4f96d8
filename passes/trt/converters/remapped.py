"""The fused ops that Grappler's remapper leaves in a graph that was saved after optimization."""

from collections.abc import Sequence

from passes.ir import Node
from passes.ops.windows import channel_axis
from passes.trt.converters.convolution import convolution, depthwise
from passes.trt.converters.normalization import batch_norm
from passes.trt.converters.products import matmul
from passes.trt.converters.unary import relu6
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import Arithmetic, Unsupported, converter, require

_ACTIVATIONS = {
    "Relu": "RELU",
    "Sigmoid": "SIGMOID",
    "Tanh": "TANH",
    "GeluExact": "GELU_ERF",
    "GeluApproximate": "GELU_TANH",
}


@converter("_FusedConv2D", "_FusedDepthwiseConv2dNative", "_FusedMatMul", arithmetic=Arithmetic.PRODUCT)
def product(net: Net, node: Node, x: Operand, weights: Operand, *extras: Operand) -> Operand:
    require(node.attr("filter_format", "HWIO") == "HWIO", "the filter has another layout")
    require(not node.attr("num_host_args", 0), "it is quantized")
    steps, unread = list(node.attr("fused_ops")), list(extras)
    if node.op == "_FusedMatMul":
        y = matmul(net, node, x, weights)
    else:
        has_bias = steps[:1] == ["BiasAdd"] and unread[0].array is not None
        steps, bias = steps[has_bias:], unread.pop(0) if has_bias else None
        y = (convolution if node.op == "_FusedConv2D" else depthwise)(net, node, x, weights, bias)
    trailing = range(1, y.rank - channel_axis(node, y.rank))
    for step in steps:
        if step == "BiasAdd":
            y = y + net.expand_dims(unread.pop(0), trailing)
        elif step == "Add":
            y = y + unread.pop(0)
        elif step == "FusedBatchNorm":
            y = _normalized(net, node, y, [net.expand_dims(unread.pop(0), trailing) for _ in range(4)])
        else:
            y = _activated(net, node, step, y)
    require(not unread, "it has inputs that its fused ops do not read")
    return y


def _normalized(net: Net, node: Node, x: Operand, parameters: Sequence[Operand]) -> Operand:
    scale, offset, mean, variance = (net.cast(each, "float32") for each in parameters)
    factor = scale / net.unary("SQRT", variance + node.attr("epsilon"))
    return (net.cast(x, "float32") - mean) * factor + offset


@converter("_FusedBatchNormEx", arithmetic=Arithmetic.BOUNDED)
def batch_norm_and_more(net: Net, node: Node, x: Operand, *operands: Operand) -> Operand:
    y = batch_norm(net, node, x, *operands[:4])
    for side in operands[4:]:
        y = y + net.cast(side, y.dtype)
    return _activated(net, node, node.attr("activation_mode"), y)


def _activated(net: Net, node: Node, name: str, x: Operand) -> Operand:
    if name in _ACTIVATIONS:
        return net.activation(_ACTIVATIONS[name], x)
    match name:
        case "Identity":
            return x
        case "Relu6":
            return relu6(net, node, x)
        case "Elu":
            return net.activation("ELU", x, alpha=1)
        case "LeakyRelu":
            return net.activation("LEAKY_RELU", x, alpha=node.attr("leakyrelu_alpha"))
    raise Unsupported(f"it fuses {name}")
