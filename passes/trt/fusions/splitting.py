"""Long sums with few results, cut into parts that run side by side.

TensorRT gives each tile of a result to one block of threads, so at a small batch most of a GPU would idle.
"""

import math
from collections.abc import Sequence

from passes.ir import Array, Value
from passes.ir.shape import static
from passes.manager import Builder, Const, Op, Outcome, rule
from passes.ops import traits

# Each part is a whole number of a kernel's steps.
_STEP = 32
_CONVOLUTION_PARTS, _MIN_CONVOLUTION_TERMS, _MAX_CONVOLUTION_RESULTS = 4, 1024, 2**16
_PRODUCT_PARTS, _MIN_PRODUCT_TERMS, _MAX_PRODUCT_RESULTS = 8, 2048, 2**17
# Fewer rows have kernels of their own.
_FEWEST_ROWS = 64


def _sum_of_parts(build: Builder, stacked: Value, axis: int, count: int) -> Value:
    return build.op("AddN", *build.multi_op("Split", build.constant(axis), stacked, num_split=count))


def _has_few_results(shape: Sequence[int] | None, limit: int) -> bool:
    return shape is not None and 0 < math.prod(shape) <= limit


@rule(Op("Conv2D", "x", Const("kernel"), data_format="NHWC"))
def split_deep_convolution(build: Builder, x: Value, kernel: Array) -> Outcome:
    """Each group of input channels gets all the outputs of a grouped convolution."""
    if kernel.ndim != 4 or not _has_few_results(static(build.node.output.shape), _MAX_CONVOLUTION_RESULTS):
        return None
    height, width, channels, outputs = kernel.shape
    parts = _CONVOLUTION_PARTS
    if kernel[..., 0].size < _MIN_CONVOLUTION_TERMS or channels % (parts * _STEP):
        return None
    if (x.shape or (None,))[-1] != channels or outputs % _STEP:
        return None
    grouped = kernel.reshape(height, width, parts, -1, outputs).swapaxes(2, 3)
    stacked = build.like(build.node, x, build.constant(grouped.reshape(height, width, -1, parts * outputs)))
    return _sum_of_parts(build, stacked, 3, parts)


@rule(Op(traits.MATRIX_PRODUCT, "x", Const("kernel")))
def split_deep_product(build: Builder, x: Value, kernel: Array) -> Outcome:
    shape, parts = static(build.node.output.shape), _PRODUCT_PARTS
    if any(build.node.attr(flag, False) for flag in ("transpose_a", "transpose_b", "adj_x", "adj_y")):
        return None
    if kernel.ndim != 2 or not x.dtype.is_floating or not _has_few_results(shape, _MAX_PRODUCT_RESULTS):
        return None
    assert shape is not None
    rows, (length, columns) = math.prod(shape[:-1]), kernel.shape
    if rows < _FEWEST_ROWS or length < _MIN_PRODUCT_TERMS or length % (parts * _STEP):
        return None
    pieces = build.op("Reshape", x, build.constant([rows, parts, length // parts]))
    pieces = build.op("Transpose", pieces, build.constant([1, 0, 2]))
    stacked = build.op("BatchMatMulV2", pieces, build.constant(kernel.reshape(parts, -1, columns)))
    return build.op("Reshape", _sum_of_parts(build, stacked, 0, parts), build.constant(shape))
