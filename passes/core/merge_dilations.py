"""Turn SpaceToBatchND, a convolution and BatchToSpaceND into one dilated convolution."""

from collections.abc import Sequence

import numpy as np

from passes.core._algebra.facts import axis_of
from passes.core._algebra.margins import padding_attrs, spatial_axes
from passes.ir import Array, Model, Node, Value
from passes.ir.shape import static
from passes.manager import (
    Builder,
    Const,
    Context,
    Declined,
    Either,
    Op,
    Outcome,
    Rule,
    apply_rules,
    register_pass,
)


def dilation_pattern(ops: Sequence[str], paddings: Const | str, crops: Const | str) -> Op:
    spread = Op("SpaceToBatchND", "x", Const("block"), paddings)
    lifted = Op("ExpandDims", spread, Const("new_axis"))

    def convolution(source: Op) -> Op:
        return Op(ops, source, "_", name="convolution", single_use=True, padding="VALID")

    body = Either(convolution(spread), Op("Squeeze", convolution(lifted), single_use=True))
    return Op("BatchToSpaceND", body, Const("block"), crops)


def dilation_rules(*ops: str) -> list[Rule]:
    """The rules for convolutions of the given ops. On a CPU, TensorFlow dilates only Conv2D."""
    return [Rule("merge_dilation", dilation_pattern(ops, Const("paddings"), Const("crops")), _merge)]


def _merge(
    build: Builder,
    x: Value,
    block: Array,
    paddings: Array,
    crops: Array,
    convolution: Node,
    new_axis: Array | None = None,
) -> Outcome:
    if (
        x.shape is None
        or not _divides(x, block, paddings)
        or crops.shape != paddings.shape
        or crops.min() < 0
    ):
        return Declined("the blocks may not divide the padded input")
    return dilated(build, x, block, paddings - crops, convolution, new_axis)


def dilated(
    build: Builder, x: Value, block: Array, margins: Array, convolution: Node, new_axis: Array | None
) -> Outcome:
    """The replacement of a match, where `margins` is what the crops leave of the paddings."""
    shape = list(x.shape or ())
    rest = len(shape) - 1 - block.size
    dilations = [1, *block.tolist(), *[1] * rest]
    margins = np.pad(margins, [(1, rest), (0, 0)])
    if new_axis is not None:
        # TensorFlow writes a one-dimensional convolution as an image one row high.
        axis, squeeze = axis_of(new_axis, len(shape) + 1), build.node.inputs[0].node
        if not axis or [each % (len(shape) + 1) for each in squeeze.attr("squeeze_dims")] != [axis]:
            return None
        shape.insert(axis, 1)
        dilations.insert(axis, 1)
        margins = np.insert(margins, axis, 0, axis=0)

    if not _is_plain(convolution, dilations):
        return Declined("the convolution has strides or dilations of its own")
    if (padding := padding_attrs(convolution, tuple(shape), dilations, margins)) is None:
        return Declined("the convolution cannot express the padding")
    if new_axis is not None:
        x = build.op("ExpandDims", x, build.constant(new_axis))
    result = build.like(convolution, x, convolution.inputs[1], dilations=dilations, **padding)
    return result if new_axis is None else build.like(squeeze, result)


def _divides(x: Value, block: Array, paddings: Array) -> bool:
    sizes = static((x.shape or ())[1 : 1 + block.size])
    if not sizes or block.shape != (len(sizes),) or paddings.shape != (len(sizes), 2):
        return False
    return bool(block.min() > 0 and paddings.min() >= 0 and not ((paddings.sum(1) + sizes) % block).any())


def _is_plain(convolution: Node, dilations: list[int]) -> bool:
    if len(dilations) != len(convolution.attr("data_format")):
        return False
    others = np.delete(dilations, spatial_axes(convolution)).tolist()
    return {*others, *convolution.attr("strides"), *convolution.attr("dilations")} == {1}


@register_pass("merge-dilations")
def merge_dilations(model: Model, context: Context) -> None:
    """Turn SpaceToBatchND, Conv2D and BatchToSpaceND into one dilated Conv2D.

    Each output sums the same products. The image's size must be known. Depthwise and three-dimensional
    convolutions stay as they are, since TensorFlow cannot dilate them on a CPU.

    Example: `BatchToSpaceND(Conv2D(SpaceToBatchND(x, [2, 2], ...), w), ...)` becomes
    `Conv2D(x, w, dilations=[1, 2, 2, 1])`.
    """
    apply_rules(model, dilation_rules("Conv2D"), context, pure_only=True)
