"""Drop and merge zero padding."""

import numpy as np

from passes.core._algebra.facts import uniform
from passes.core._algebra.margins import padding_attrs
from passes.ir import Array, Model, Value
from passes.manager import Builder, Const, Context, Declined, Op, Outcome, apply_rules, register_pass, rule
from passes.ops import traits

_PAD = Op("Pad", "x", Const("margins"), single_use=True)


def _are_valid(margins: Array, x: Value) -> bool:
    return margins.shape == (x.rank, 2) and bool((margins >= 0).all())


@rule(Op("Pad|PadV2|MirrorPad", "x", Const("margins", equal_to=0), ...))
def drop_empty_pad(build: Builder, x: Value, margins: Array) -> Outcome:
    has_scalar_filler = all(filler.shape == () for filler in build.node.inputs[2:])
    return x if _are_valid(margins, x) and has_scalar_filler else None


@rule(Op("PadV2", "x", "margins", "filler"))
def pad_with_plain_zeros(build: Builder, x: Value, margins: Value, filler: Value) -> Outcome:
    number = uniform(filler) if filler.shape == () and x.dtype.is_floating else None
    return None if number is None or any(number.tobytes()) else build.op("Pad", x, margins)


@rule(Op("Pad", _PAD, Const("outer")))
def merge_nested_pads(build: Builder, x: Value, margins: Array, outer: Array) -> Outcome:
    if not (_are_valid(margins, x) and _are_valid(outer, x)):
        return None
    return build.op("Pad", x, build.constant(margins + outer))


@rule(Op(traits.CONVOLUTION, _PAD, Const("weights"), padding="VALID"))
def pad_inside_convolution(build: Builder, x: Value, margins: Array, weights: Array) -> Outcome:
    node = build.node
    if x.shape is None or not _are_valid(margins, x) or x.rank != len(node.attr("data_format")):
        return None
    dilations = list(node.attr("dilations"))
    if not x.dtype.is_floating or set(dilations) != {1}:
        return None
    if (padding := padding_attrs(node, x.shape, dilations, margins)) is None:
        return Declined("the convolution cannot express the padding")
    if not np.isfinite(weights).all():
        return Declined("a kernel may skip the padding, which hides a weight that is not finite")
    return build.like(node, x, node.inputs[1], **padding)


@register_pass("merge-pads")
def merge_pads(model: Model, context: Context) -> None:
    """Drop pads of nothing, merge nested ones, and let a convolution do its own zero padding.

    Each output sums the same products. Padding before a pool stays, since a pool ignores its own.

    Example: `Conv2D(Pad(x, ...), w, padding="VALID")` becomes `Conv2D(x, w, padding="SAME")`.
    """
    rules = (drop_empty_pad, pad_with_plain_zeros, merge_nested_pads, pad_inside_convolution)
    apply_rules(model, rules, context, pure_only=True)
