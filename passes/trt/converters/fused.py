"""The ops that fusions make."""

from bindings import tensorrt
from passes.ir import Node
from passes.trt.fusions.ops import GELU, NORMALIZE
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import converter


@converter(NORMALIZE)
def normalize(net: Net, node: Node, x: Operand, scale: Operand, shift: Operand) -> Operand:
    mask = sum(1 << axis for axis in node.attr("axes"))
    tensors = map(net.tensor, (x, scale, shift))
    return net.result(net.add(tensorrt.normalization_layer(), *tensors, mask, epsilon=node.attr("epsilon")))


@converter(GELU)
def gelu(net: Net, node: Node, x: Operand) -> Operand:
    return net.activation("GELU_TANH" if node.attr("approximate") else "GELU_ERF", x)
