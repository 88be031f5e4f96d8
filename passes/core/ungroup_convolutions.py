"""Grouped convolutions, in the forms that TensorFlow runs well on a CPU."""

from passes.core._algebra.linear import group_count
from passes.ir import Model, Node, Value
from passes.manager import Builder, Context, Either, Op, Outcome, apply_rules, register_pass, rule

_CONVOLUTION = Op("Conv2D", name="convolution", data_format="NHWC")


@rule(Op("Conv2D", "x", "weights", dilations=(1, 1, 1, 1)))
def use_depthwise_convolution(build: Builder, x: Value, weights: Value) -> Outcome:
    node, groups = build.node, group_count(build.node) or 1
    if groups == 1 or not x.dtype.is_floating or (array := weights.constant) is None:
        return None
    if array.shape[2] != 1 or array.shape[3] % groups:
        return None
    attrs = {name: node.attr(name) for name in ("strides", "padding", "data_format")}
    steps = {step for step, letter in zip(attrs["strides"], attrs["data_format"]) if letter in "HW"}
    if attrs["padding"] == "EXPLICIT" or len(steps) != 1:
        return None
    by_channel = array.reshape(*array.shape[:2], groups, array.shape[3] // groups)
    return build.op("DepthwiseConv2dNative", x, build.constant(by_channel), **attrs)


@rule(Op("BiasAdd", Either(_CONVOLUTION, Op("Squeeze", _CONVOLUTION)), "bias", data_format="NHWC"))
def keep_bias_apart(build: Builder, convolution: Node, bias: Value) -> Outcome:
    """Without oneDNN, TensorFlow fuses the two into a kernel that then refuses groups."""
    result = build.node.inputs[0]
    if group_count(convolution) in (1, None) or not result.shape or bias.shape != result.shape[-1:]:
        return None
    return build.op("AddV2", result, bias)


@register_pass("ungroup-convolutions")
def ungroup_convolutions(model: Model, context: Context) -> None:
    """Turn a Conv2D with a group for each channel into a depthwise convolution.

    Each output sums the same products. Any other grouped Conv2D gets its bias from AddV2, since
    TensorFlow would fuse a BiasAdd into a CPU kernel that cannot run groups.

    Example: `Conv2D(x, w)` with 96 channels and `w` of 7x7x1x96 becomes `DepthwiseConv2dNative(x, w2)`.
    """
    apply_rules(model, [use_depthwise_convolution, keep_bias_apart], context, pure_only=True)
