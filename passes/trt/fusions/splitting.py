"""Long sums with few results, cut into parts that run side by side.

TensorRT gives each tile of a result to one block of threads, so at a small batch most of a GPU would idle.
"""

import math
from collections.abc import Sequence

from passes.ir import Array, Value
from passes.ir.shape import static
from passes.manager import Builder, Const, Op, Outcome, register_pass, rule
from passes.ops import traits

# Each part is a whole number of a kernel's steps.
_STEP = 32
# Groups of 32 channels pay only with many outputs: ResNet's 128 gain, while DenseNet's 32 lose.
_LEAST_GROUP, _MANY_OUTPUTS = 64, 128


def _sum_of_parts(build: Builder, stacked: Value, axis: int, count: int) -> Value:
    return build.op("AddN", *build.multi_op("Split", build.constant(axis), stacked, num_split=count))


def _has_few_results(shape: Sequence[int] | None, limit: int) -> bool:
    return shape is not None and 0 < math.prod(shape) <= limit


@register_pass("engine-split-convolution")
@rule(Op("Conv2D", "x", Const("kernel"), data_format="NHWC"))
def split_deep_convolution(
    build: Builder,
    x: Value,
    kernel: Array,
    *,
    parts: int = 4,
    min_terms: int = 1024,
    max_results: int = 2**16,
) -> Outcome:
    """A convolution with many terms and few results becomes one with up to `parts` groups, which are summed.

    Example: 3x3 over 512 channels of one 7x7 image becomes four groups of 128 and an `AddN`.
    """
    if kernel.ndim != 4 or not _has_few_results(static(build.node.output.shape), max_results):
        return None
    height, width, channels, outputs = kernel.shape
    if outputs < _MANY_OUTPUTS or channels != parts * _STEP:
        parts = min(parts, channels // _LEAST_GROUP)
    if kernel[..., 0].size < min_terms or parts < 2 or channels % (parts * _STEP):
        return None
    if (x.shape or (None,))[-1] != channels or outputs % _STEP:
        return None
    grouped = kernel.reshape(height, width, parts, -1, outputs).swapaxes(2, 3)
    stacked = build.like(build.node, x, build.constant(grouped.reshape(height, width, -1, parts * outputs)))
    return _sum_of_parts(build, stacked, 3, parts)


@register_pass("engine-split-product")
@rule(Op(traits.MATRIX_PRODUCT, "x", Const("kernel")))
def split_deep_product(
    build: Builder,
    x: Value,
    kernel: Array,
    *,
    parts: int = 8,
    min_terms: int = 2048,
    max_results: int = 2**17,
    min_rows: int = 64,
) -> Outcome:
    """A product with a long inner axis and few results becomes a batch of `parts` shorter ones, summed.

    Example: 128x3072 times 3072x768 becomes eight products over 384 and an `AddN`.
    """
    shape = static(build.node.output.shape)
    if any(build.node.attr(flag, False) for flag in ("transpose_a", "transpose_b", "adj_x", "adj_y")):
        return None
    if kernel.ndim != 2 or not x.dtype.is_floating or not _has_few_results(shape, max_results):
        return None
    assert shape is not None
    rows, (length, columns) = math.prod(shape[:-1]), kernel.shape
    # Fewer rows have kernels of their own.
    if rows < min_rows or length < min_terms or parts < 2 or length % (parts * _STEP):
        return None
    pieces = build.op("Reshape", x, build.constant([rows, parts, length // parts]))
    pieces = build.op("Transpose", pieces, build.constant([1, 0, 2]))
    stacked = build.op("BatchMatMulV2", pieces, build.constant(kernel.reshape(parts, -1, columns)))
    return build.op("Reshape", _sum_of_parts(build, stacked, 0, parts), build.constant(shape))
