"""1x1 convolutions, which are matrix products that TensorRT's kernels pay a fixed price for."""

import numpy as np

from passes.ir import Array, Value
from passes.manager import Builder, Const, Declined, Either, Op, Outcome, register_pass, rule
from passes.ops import traits

_ONES = (1, 1, 1, 1)


def _convolution(x: Either | str, kernel: str, *, single_use: bool = True) -> Op:
    return Op(
        "Conv2D",
        x,
        Const(kernel),
        single_use=single_use,
        data_format="NHWC",
        strides=_ONES,
        explicit_paddings=(),
    )


def _layer(x: str, kernel: str, bias: str) -> Either:
    """A convolution with or without a bias."""
    plain = _convolution(x, kernel)
    return Either(plain, Op("BiasAdd", plain, Const(bias), single_use=True, data_format="NHWC"))


def _is_pointwise(x: Value, kernel: Array) -> bool:
    return kernel.ndim == 4 and kernel.shape[:3] == (1, 1, (x.shape or (None,))[-1])


def _apply(build: Builder, x: Value, kernel: Array, *biases: Array | None) -> Outcome:
    present = [bias for bias in biases if bias is not None]
    weights, bias = (np.asarray(each).astype(x.dtype.numpy) for each in (kernel, sum(present)))
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return Declined("a weight is not finite")
    y = build.op("Conv2D", x, build.constant(weights), strides=_ONES, padding="VALID")
    return build.op("BiasAdd", y, build.constant(bias)) if present else y


_PAIR = _convolution(_layer("x", "first", "bias"), "second", single_use=False)


def _is_pair(x: Value, first: Array, second: Array) -> bool:
    return _is_pointwise(x, first) and second.shape[:3] == (1, 1, first.shape[3])


@register_pass("engine-merge-pointwise")
@rule(_PAIR)
def merge_pointwise_convolutions(
    build: Builder, x: Value, first: Array, second: Array, bias: Array | None = None, *, max_work: float = 2.0
) -> Outcome:
    """Two 1x1 convolutions with no activation between them become one.

    Up to `max-work` times the arithmetic is cheaper than writing and reading the tensor between them.

    Example: `Conv2D(Conv2D(x, a), b)` becomes `Conv2D(x, a @ b)`.
    """
    if not _is_pair(x, first, second):
        return None
    if first.shape[2] * second.shape[3] > max_work * (first.size + second.size):
        return Declined("the bottleneck saves too much work")
    matrix = second[0, 0].astype(np.float32)
    return _apply(build, x, first.astype(np.float32) @ matrix, None if bias is None else bias @ matrix)


@register_pass("engine-separate-pointwise")
@rule(_PAIR)
def separate_pointwise_convolutions(
    build: Builder, x: Value, first: Array, second: Array, bias: Array | None = None, *, min_work: int = 2**24
) -> Outcome:
    """Keep TensorRT from merging a narrow bottleneck, which can take it a minute.

    From `min-work` multiplications up, merging two kernels costs the builder half a second.

    Example: `Conv2D(Conv2D(x, a), b)` gets a `LeakyRelu(alpha=1)` between the two.
    """
    if not _is_pair(x, first, second) or first.size * second.shape[3] < min_work:
        return None
    between, kernel = build.node.inputs
    return build.like(build.node, build.op("LeakyRelu", between, alpha=1.0), kernel)


@register_pass("engine-join-shortcut")
@rule(Op(traits.ADD, _layer("x", "left", "left_bias"), _layer("y", "right", "right_bias")))
def join_summed_convolutions(
    build: Builder,
    x: Value,
    y: Value,
    left: Array,
    right: Array,
    left_bias: Array | None = None,
    right_bias: Array | None = None,
) -> Outcome:
    """A residual block's last convolution and its shortcut's become one, over both inputs.

    Example: `Conv2D(x, a) + Conv2D(y, b)` becomes `Conv2D(ConcatV2(x, y), [a; b])`.
    """
    first, second = build.node.inputs
    if not (_is_pointwise(x, left) and _is_pointwise(y, right)) or first.shape != second.shape:
        return None
    if None in (first.shape or (None,)) or left.shape[2] + right.shape[2] > left.shape[3]:
        return Declined("joining the inputs would move more data than it saves")
    joined = build.op("ConcatV2", x, y, build.constant(3))
    return _apply(build, joined, np.concatenate([left, right], axis=2), left_bias, right_bias)


@register_pass("engine-single-pixel")
@rule(_convolution("x", "kernel", single_use=False))
def single_pixel_as_product(build: Builder, x: Value, kernel: Array) -> Outcome:
    """A convolution of a pooled image, as in squeeze-and-excite, becomes a product, which fuses better.

    Example: `Conv2D(x, w)` of 1x1 images becomes `MatMul(x, w)` between reshapes.
    """
    if not _is_pointwise(x, kernel) or (x.shape or ())[1:3] != (1, 1):
        return None
    inputs, outputs = kernel.shape[2:]
    rows = build.op("Reshape", x, build.constant([-1, inputs]))
    product = build.op("MatMul", rows, build.constant(kernel[0, 0]))
    return build.op("Reshape", product, build.constant([-1, 1, 1, outputs]))
