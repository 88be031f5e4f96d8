"""The ops that fusions make."""

import numpy as np

from bindings import tensorrt
from passes.ir import Node
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.private_ops import GELU, NORMALIZE
from passes.trt.network.registry import converter

# A minimax fit of tanh(polynomial) to erf. GELU is then within 3e-5, a tenth of float16's own rounding.
_GELU_COEFFICIENTS = 0.7975079, 0.03700565, -0.0003515167
# Beyond it tanh is 1, and the polynomial would turn back.
_SATURATED_SQUARE = 36


@converter(NORMALIZE)
def normalize(net: Net, node: Node, x: Operand, scale: Operand, shift: Operand) -> Operand:
    axes = node.attr("axes")
    if workarounds.crosses_short_rows(net.wrap(net.tensor(x)), axes):
        wide = net.cast(x, np.float32)
        centred = wide - net.reduce("AVG", wide, axes, keep_dims=True)
        variance = net.reduce("AVG", centred * centred, axes, keep_dims=True)
        return net.cast(centred / net.unary("SQRT", variance + node.attr("epsilon")), x.dtype) * scale + shift
    mask = sum(1 << axis for axis in axes)
    tensors = map(net.tensor, (x, scale, shift))
    return net.result(net.add(tensorrt.normalization_layer(), *tensors, mask, epsilon=node.attr("epsilon")))


@converter(GELU)
def gelu(net: Net, node: Node, x: Operand) -> Operand:
    if node.attr("approximate") or x.dtype != np.float16:
        return net.activation("GELU_TANH" if node.attr("approximate") else "GELU_ERF", x)
    # A GPU has an instruction for tanh, and none for erf.
    square = net.binary("MIN", x * x, _SATURATED_SQUARE)
    first, third, fifth = _GELU_COEFFICIENTS
    return x * (net.activation("TANH", x * ((square * fifth + third) * square + first)) * 0.5 + 0.5)
