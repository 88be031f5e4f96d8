"""Convolutions in the shapes that tensor cores like: no separate padding or bias, channels in eights."""

import numpy as np

from passes.ir import Array, Node, Value
from passes.ir.shape import element_count, static
from passes.manager import Builder, Const, Declined, Op, Outcome, register_pass, rule
from passes.ops import traits
from passes.trt.converters.windows import Window
from passes.trt.network.private_ops import BIASED, WINDOW_ATTRS, private_op

# Tensor cores read this many half-precision channels at once.
_CHANNEL_MULTIPLE = 8
# TensorRT runs a wide 1x1 convolution as a matrix product if its channels do not fill its tiles.
_WIDE, _TILE = 256, 32
_PAD = Op("Pad", "x", Const("margins"), single_use=True)


def _is_spatial(margins: Array) -> bool:
    return margins.shape == (4, 2) and margins.min() >= 0 and not margins[[0, 3]].any()


@register_pass("engine-pad-convolution")
@rule(Op(traits.CONVOLUTION_2D, _PAD, "kernel", padding="VALID", data_format="NHWC"))
def pad_in_convolution(build: Builder, x: Value, margins: Array, kernel: Value) -> Outcome:
    """A Pad before a convolution becomes the convolution's own padding.

    Example: `Conv2D(Pad(x), w)` becomes `Conv2D(x, w, padding="EXPLICIT")`.
    """
    if not _is_spatial(margins):
        return None
    return build.like(
        build.node, x, kernel, padding="EXPLICIT", explicit_paddings=margins.reshape(-1).tolist()
    )


@register_pass("engine-pad-conv1d")
@rule(
    Op(
        traits.CONVOLUTION_2D,
        Op("ExpandDims", _PAD, Const("axis"), single_use=True),
        "kernel",
        padding="VALID",
        data_format="NHWC",
    )
)
def pad_in_1d_convolution(build: Builder, x: Value, margins: Array, axis: Array, kernel: Value) -> Outcome:
    """As `engine-pad-convolution`, for a Conv1D, which TensorFlow writes with an ExpandDims after the Pad.

    Example: `Conv2D(ExpandDims(Pad(x)), w)` becomes `Conv2D(ExpandDims(x), w, padding="EXPLICIT")`.
    """
    if margins.shape != (3, 2) or not _is_spatial(widened := np.insert(margins, axis.item() % 4, 0, axis=0)):
        return None
    image = build.op("ExpandDims", x, build.constant(axis))
    return build.like(
        build.node, image, kernel, padding="EXPLICIT", explicit_paddings=widened.ravel().tolist()
    )


@register_pass("engine-pad-pool")
@rule(Op("MaxPool", _PAD, padding="VALID", data_format="NHWC"))
def pad_in_pool(build: Builder, x: Value, margins: Array) -> Outcome:
    """A Pad before a MaxPool becomes its own padding, if the zeros could not win against the input.

    Example: `MaxPool(Pad(Relu(x)))` becomes `MaxPool(Relu(x), padding="EXPLICIT")`.
    """
    if not _is_spatial(margins) or (margins.max(axis=1) >= build.node.attr("ksize")).any():
        return None
    if x.node.op not in ("Relu", "Relu6"):
        return Declined("the input may be negative")
    return build.like(build.node, x, padding="EXPLICIT", explicit_paddings=margins.reshape(-1).tolist())


@register_pass("engine-stem")
@rule(Op("Conv2D", "x", Const("kernel"), data_format="NHWC", dilations=(1, 1, 1, 1)))
def space_to_depth_stem(
    build: Builder, x: Value, kernel: Array, *, max_channels: int = 4, min_kernel: int = 4
) -> Outcome:
    """A strided convolution of an image's few channels becomes an unstrided one of its blocks.

    TensorRT's own kernels are as fast where the kernel is smaller than `min-kernel`.

    Example: 7x7 with stride 2 over 3 channels becomes 4x4 with stride 1 over 16.
    """
    image = static((x.shape or ())[1:])
    if not image or len(image) != 3 or kernel.ndim != 4 or image[2] != kernel.shape[2]:
        return None
    window, (height, width, channels) = Window.of(build.node, 4, kernel.shape[:2]), image
    block = window.strides[0]
    if (
        channels > max_channels
        or block == 1
        or window.strides[1] != block
        or max(block, min_kernel) > min(window.kernel)
    ):
        return None
    produced = static((build.node.output.shape or ())[1:3])
    if not produced or not np.isfinite(kernel).all():
        return None

    # Zeros before the kernel make the padding a whole number of blocks, and zeros after it the kernel.
    leads = [before for before, _ in window.amounts([height, width]) or ()]
    margins = [(-lead % block, -(size + -lead % block) % block) for lead, size in zip(leads, window.kernel)]
    blocks = _to_blocks(np.pad(kernel, [*margins, (0, 0), (0, 0)]), block)
    spare = -blocks.shape[2] % _CHANNEL_MULTIPLE
    counts = [-(-size // block) for size in (height, width)]
    starts = [-(-lead // block) for lead in leads]
    ends = [n - 1 + k - count - start for n, k, count, start in zip(produced, blocks.shape, counts, starts)]
    if min(ends) < 0:
        return Declined("the convolution leaves the last blocks unread")

    x = _padded(build, x, [0, -height % block, -width % block, 0])
    x = build.op("Reshape", x, build.constant([-1, counts[0], block, counts[1], block * channels]))
    x = build.op("Transpose", x, build.constant([0, 1, 3, 2, 4]))
    x = build.op("Reshape", x, build.constant([-1, *counts, blocks.shape[2]]))
    return build.op(
        "Conv2D",
        _padded(build, x, [0, 0, 0, spare]),
        build.constant(np.pad(blocks, [(0, 0), (0, 0), (0, spare), (0, 0)])),
        strides=[1, 1, 1, 1],
        padding="EXPLICIT",
        explicit_paddings=[0, 0, starts[0], ends[0], starts[1], ends[1], 0, 0],
    )


def _to_blocks(kernel: Array, block: int) -> Array:
    height, width, _, outputs = kernel.shape
    split = kernel.reshape(height // block, block, width // block, -1, outputs)
    return split.transpose(0, 2, 1, 3, 4).reshape(height // block, width // block, -1, outputs)


def _padded(build: Builder, x: Value, after: list[int]) -> Value:
    return build.op("Pad", x, build.constant([[0, amount] for amount in after])) if any(after) else x


def _is_ragged_product(convolution: Node, max_results: int) -> bool:
    kernel, results = static(convolution.inputs[1].shape), element_count(convolution.output.shape)
    if convolution.op != "Conv2D" or kernel is None or results is None or results > max_results:
        return False
    return kernel[:2] == (1, 1) and min(kernel[2:]) >= _WIDE and any(size % _TILE for size in kernel[2:])


@register_pass("engine-bias")
@rule(Op(("BiasAdd", *traits.ADD), Op(BIASED, name="convolution", single_use=True), Const("bias")))
def bias_in_convolution(build: Builder, convolution: Node, bias: Array, *, max_apart: int = 2**19) -> Outcome:
    """A bias joins its convolution, since one added afterwards would cost a kernel of its own.

    A 1x1 convolution of ragged width and up to `max-apart` results keeps it apart before a sum. TensorRT then
    makes all three one matrix product, which is faster at that size.

    Example: `BiasAdd(Conv2D(x, w), b)` becomes one layer.
    """
    shape, data_format = convolution.output.shape, convolution.attr("data_format")
    if build.node.attr("data_format", "NHWC") != data_format or not shape:
        return None
    if bias.shape != (shape[data_format.index("C")],):
        return None
    if _is_ragged_product(convolution, max_apart) and any(
        x.op in traits.ADD for x in build.node.output.users
    ):
        return Declined("a sum follows, which is fused only with a separate bias")
    attrs = {name: convolution.attr(name) for name in WINDOW_ATTRS}
    return private_op(build, BIASED[convolution.op], *convolution.inputs, build.constant(bias), **attrs)
