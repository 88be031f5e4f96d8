"""Dilated convolutions, which TensorFlow spells out with SpaceToBatchND and BatchToSpaceND."""

import numpy as np

from passes.core.merge_dilations import dilated, dilation_pattern, dilation_rules
from passes.ir import Array, Model, Node, Value
from passes.ir.shape import static
from passes.manager import Builder, Context, Declined, Outcome, apply_rules, register_pass, rule
from passes.ops import traits

# An element of a tensor, by its indices.
_Element = tuple[Value, tuple[int, ...]]
_MAX_STEPS = 16
_RESHAPING = ("ExpandDims", "Reshape", "Squeeze")
_OTHER_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask")


def _offset_from(value: Value, index: tuple[int, ...]) -> tuple[_Element | None, int]:
    """An element as a constant plus, unless that is all, an element that is computed in another way."""
    offset = 0
    for _ in range(_MAX_STEPS):
        node, inputs = value.node, value.node.inputs
        if (array := value.constant) is not None:
            return None, offset + int(array[index])
        if node.op == "Pack" and node.attr("axis") == 0:
            value, index = inputs[index[0]], index[1:]
        elif node.op == "StridedSlice" and (position := _position(node)) is not None:
            value, index = inputs[0], (position, *index)
        elif node.op in _RESHAPING and None not in (shapes := (static(value.shape), static(inputs[0].shape))):
            flat = np.ravel_multi_index(index, shapes[0] or ())
            value, index = inputs[0], tuple(map(int, np.unravel_index(flat, shapes[1] or ())))
        elif node.op in traits.ADD and (term := _constant_term(node)) is not None:
            value, offset = inputs[1 - term[0]], offset + int(term[1][index])
        else:
            break
    return (value, index), offset


def _position(node: Node) -> int | None:
    """The `i` of `x[i]`."""
    begin = node.inputs[1].constant
    is_plain = node.attr("shrink_axis_mask") == 1 and not any(map(node.attr, _OTHER_MASKS))
    return int(begin[0]) if is_plain and begin is not None and begin.shape == (1,) and begin[0] >= 0 else None


def _constant_term(node: Node) -> tuple[int, Array] | None:
    """Which operand of a sum is constant, and its value, if neither is broadcast."""
    for position, value in enumerate(node.inputs):
        if (array := value.constant) is not None and array.shape == node.inputs[1 - position].shape:
            return position, array
    return None


@rule(dilation_pattern(traits.CONVOLUTION, "paddings", "crops"))
def merge_dynamic_dilation(
    build: Builder,
    x: Value,
    block: Array,
    paddings: Value,
    crops: Value,
    convolution: Node,
    new_axis: Array | None = None,
) -> Outcome:
    """What pads an unknown size up to whole blocks is cropped again, so the difference is constant."""
    if paddings.constant is not None or not paddings.shape == crops.shape == (block.size, 2):
        return None
    margins = np.zeros((block.size, 2), np.int64)
    for index in np.ndindex(margins.shape):
        (padded, more), (cropped, less) = _offset_from(paddings, index), _offset_from(crops, index)
        if padded != cropped or x.shape is None:
            return Declined("the paddings may not exceed the crops by a constant")
        margins[index] = more - less
    return dilated(build, x, block, margins, convolution, new_axis)


@register_pass("engine-dilations")
def fuse_dilations(model: Model, context: Context) -> None:
    """As `merge-dilations`, but also for unknown sizes, and for the convolutions that only a GPU can dilate.

    Example: a `DepthwiseConv2dNative` between SpaceToBatchND and BatchToSpaceND gets `dilations`.
    """
    apply_rules(model, [*dilation_rules(*traits.CONVOLUTION), merge_dynamic_dilation], context)
