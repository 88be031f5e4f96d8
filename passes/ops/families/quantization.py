"""Ops that round floats to the levels of an integer type, and back."""

from passes.ir import Array, DType, Node
from passes.ops.numerics import approximate_kernel, require_finite, require_normal
from passes.ops.quantization import QUANTIZING_OPS, dequantized, grid_of
from passes.ops.registry import kernel, require


# TensorFlow has withdrawn the first version, so no test could compare a kernel for it.
@kernel(*(op for op in QUANTIZING_OPS if op != "QuantizeAndDequantize"))
def snap_to_levels(node: Node, x: Array, *parameters: Array) -> Array:
    require_finite(x)
    require_normal(x, *parameters)
    grid = grid_of(node, x.ndim, parameters, x)
    sizes = grid.spacing.shape
    require(not sizes or sizes[0] == x.shape[-len(sizes)], "its range does not suit the channels")
    return grid.snap(x)


@approximate_kernel("Dequantize")
def dequantize(node: Node, levels: Array, low: Array, high: Array) -> Array:
    require(levels.itemsize <= 2 and node.output.dtype is DType.FLOAT32, "there is no kernel for this type")
    require_finite(low, high)
    return dequantized(node, levels, low, high)
