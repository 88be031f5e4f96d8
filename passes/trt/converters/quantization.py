"""Ops that round to the levels of an integer type, and the nodes that mark an engine's precisions."""

from typing import Any

import numpy as np

from bindings import tensorrt
from passes.ir import DType, Node
from passes.ops import CannotEvaluate
from passes.ops.quantization import QUANTIZING_OPS, dequantized, grid_of
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.precision import QUANTIZE, WIDEN
from passes.trt.network.registry import Arithmetic, Unsupported, converter, require

_OPERATIONS: dict[np.ufunc, str] = {
    np.add: "SUM",
    np.divide: "DIV",
    np.floor: "FLOOR",
    np.maximum: "MAX",
    np.minimum: "MIN",
    np.multiply: "PROD",
    np.rint: "ROUND",
    np.subtract: "SUB",
}


@converter(*QUANTIZING_OPS, dtypes=[DType.FLOAT32], arithmetic=Arithmetic.WIDE)
def snap_to_levels(net: Net, node: Node, x: Operand, *parameters: Operand) -> Operand:
    """As arithmetic, since a Quantize layer has only 8 bits, no offset, and one way to round."""
    try:
        grid = grid_of(node, x.rank, [each.constant("its range") for each in parameters], x.array)
    except CannotEvaluate as error:
        raise Unsupported(str(error)) from error
    if sizes := grid.spacing.shape:
        require(x.shape[-len(sizes)] in (None, sizes[0]), "its range does not suit the channels")
    if x.array is not None:
        return net.constant(grid.snap(x.array))
    for function, *operands in grid.steps:
        operation = _OPERATIONS[function]
        x = net.binary(operation, x, net.constant(operands[0])) if operands else net.unary(operation, x)
    return x


@converter("Dequantize", dtypes=[dtype for dtype in DType if dtype.is_quantized], arithmetic=Arithmetic.WIDE)
def dequantize(net: Net, node: Node, *operands: Operand) -> Operand:
    try:
        return net.constant(dequantized(node, *(x.constant("its input or range") for x in operands)))
    except CannotEvaluate as error:
        raise Unsupported(str(error)) from error


@converter(QUANTIZE, arithmetic=Arithmetic.WIDE)
def quantize(net: Net, node: Node, x: Operand) -> Operand:
    layout, scales = tuple(node.attr("layout")) or x.layout, node.attr("scales")
    scale = net.tensor(net.constant(scales if len(scales) > 1 else scales[0], x.dtype))
    per_channel: dict[str, Any] = {"axis": layout.index(node.attr("axis"))} if len(scales) > 1 else {}
    levels = net.add("quantize", net.tensor(x, layout), scale, tensorrt.dtype_of(np.int8), **per_channel)
    restored = net.add("dequantize", levels.get_output(0), scale, tensorrt.dtype_of(x.dtype), **per_channel)
    return net.result(restored, layout)


@converter(WIDEN, arithmetic=Arithmetic.WIDE)
def widen(net: Net, node: Node, x: Operand) -> Operand:
    return x
