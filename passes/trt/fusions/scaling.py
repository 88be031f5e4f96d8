"""Keeping products in float16 although their weights are too small for it."""

import math

import numpy as np

from passes.ir import Array, DType, Value
from passes.manager import Builder, Const, Declined, Op, Outcome, register_pass, rule
from passes.ops import traits
from passes.trt.network.precision import is_in_range, largest_magnitude
from passes.trt.network.private_ops import GELU, NORMALIZE

_FLOAT16 = np.dtype(np.float16)
_MAX_STEPS = 8
_FEED_FORWARD = (*traits.MATRIX_PRODUCT, "BiasAdd", "Conv2D", "Relu", "Reshape", GELU)


def _follows_normalization(x: Value) -> bool:
    for _ in range(_MAX_STEPS):
        if x.node.op not in _FEED_FORWARD or any(
            v.tensor is None and v.dtype.is_floating for v in x.node.inputs[1:]
        ):
            break
        x = x.node.inputs[0]
    return x.node.op == NORMALIZE


@register_pass("engine-rescale-weights")
@rule(Op((*traits.MATRIX_PRODUCT, "Conv2D"), "x", Const("kernel")))
def rescale_tiny_weights(build: Builder, x: Value, kernel: Array) -> Outcome:
    """Weights below float16's range, as after ConvNeXt's layer scale, grow by a power of two.

    The product then runs in float16, and only the multiplication that undoes the scale runs in float32.

    Example: `x @ (w * 1e-6)` becomes `(x @ (w * 1e-6 * 2**15)) * 2**-15`.
    """
    largest = largest_magnitude(kernel) if x.dtype is DType.FLOAT32 else 0
    if largest > 1 or is_in_range(largest, _FLOAT16) or kernel.ndim < 2 or not np.isfinite(kernel).all():
        return None
    if not _follows_normalization(x):
        return Declined("the weights may be tiny because the input is too large for float16")
    # The magnitudes of each result's weights sum to at most 1, so no result is larger than the input.
    is_transposed = build.node.attr("transpose_b", False) or build.node.attr("adj_y", False)
    summed = (0, 1, 2) if build.node.op == "Conv2D" else -1 if is_transposed else -2
    scale = 2.0 ** -math.ceil(math.log2(np.abs(kernel).sum(summed, np.float64).max()))
    if not is_in_range(largest * scale, _FLOAT16) or not is_in_range(1 / scale, kernel.dtype):
        return Declined("no scale brings the weights into range")
    product = build.like(build.node, x, build.constant(kernel * np.float32(scale)))
    return build.op("Mul", product, build.constant(np.float32(1 / scale)))
