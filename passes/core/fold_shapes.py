"""Replace computations on shapes by what inference knows of them."""

import numpy as np

from passes.core._failures import keeping_errors
from passes.core._masks import fold_outermost_position, fold_repeated_mask
from passes.ir import DType, Model, Symbolic, Value, is_pure
from passes.ir.buffers import updates_in_place
from passes.ir.shape import element_count, product, static
from passes.manager import Builder, Context, Declined, Op, Outcome, apply_rules, register_pass, rule
from passes.ops.registry import element_rule, load_families
from passes.ops.sizes import known_array, known_ints
from passes.ops.traits import PASS_THROUGH

# TensorFlow holds a constant for as long as the model is loaded.
_MAX_FILLED_ELEMENTS = 1 << 14
# Replacing one of these saves nothing, and control edges may need it as their anchor.
_KEPT = frozenset({"Const", "IdentityN", *PASS_THROUGH})


def fold_known_elements(build: Builder) -> Outcome:
    node = build.node
    if all(value.elements is None for value in node.outputs) or not is_pure(node):
        return None
    wanted = [value for value in node.outputs if node.is_pinned or value.is_used]
    if not wanted or any(known_ints(value) is None for value in wanted):
        return None
    arrays = [known_array(value) if value in wanted else None for value in node.outputs]
    return [None if array is None else build.constant(array) for array in arrays]


@keeping_errors
@rule("ShapeN")
def split_shapes(build: Builder) -> Outcome:
    """Let the shapes that are known fold, where at most one that is read is not."""
    node = build.node
    used = [value for value in node.outputs if value.is_used]
    if (
        node.is_pinned
        or not used
        or sum(known_ints(value) is None for value in used) > 1
        or not is_pure(node)
    ):
        return None
    return [
        build.op("Shape", x, out_type=value.dtype) if value.is_used else None
        for x, value in zip(node.inputs, node.outputs)
    ]


@keeping_errors
@rule(Op("ZerosLike|OnesLike", "x"))
def fold_filled_like(build: Builder, x: Value) -> Outcome:
    sizes, count = static(x.shape), element_count(x.shape)
    if (
        sizes is None
        or count is None
        or not (x.dtype.is_floating or x.dtype.is_integer or x.dtype is DType.BOOL)
    ):
        return None
    if count > _MAX_FILLED_ELEMENTS:
        return Declined("the result is too large")
    value = np.array(build.node.op == "OnesLike", x.dtype.numpy)
    return build.constant(np.broadcast_to(value, sizes)) if is_pure(build.node) else None


def _always_succeeds(x: Value, target: Value, result: Value) -> bool:
    """Whether a Reshape's target is known, and its result provably has as many elements as its input."""
    if x.shape is None or result.shape is None or target.elements is None or target.rank != 1:
        return False
    return None not in target.elements and product(x.shape) == product(result.shape)


@keeping_errors
@rule(Op("Reshape", "x", "target"))
def drop_needless_reshape(build: Builder, x: Value, target: Value) -> Outcome:
    result = build.node.output
    return x if x.shape == result.shape and _always_succeeds(x, target, result) else None


@keeping_errors
@rule(Op("Reshape", "x", "target"))
def make_target_constant(build: Builder, x: Value, target: Value) -> Outcome:
    result = build.node.output
    if known_ints(target) is not None or not _always_succeeds(x, target, result):
        return None
    sizes = [-1 if isinstance(size, Symbolic) else size for size in result.shape or ()]
    if sizes.count(-1) > 1 or 0 in sizes:
        return Declined("the target takes more than a -1")
    return build.op("Reshape", x, build.constant(sizes, target.dtype))


@register_pass("fold-shapes")
def fold_shapes(model: Model, context: Context) -> None:
    """Replace computations on shapes by what is known of them before the model runs.

    Shape, Size, Rank and arithmetic on them become constants where every size involved is known, and so do
    small ZerosLike and OnesLike. A Reshape to the same shape is dropped, and one whose target has a single
    unknown size gets a constant target with -1. A Where of a mask that is the same for each item of a batch
    becomes arithmetic on the batch size. Results are unchanged, for empty tensors too, provided that
    inputs have their declared shapes. An op that runs only for its shape stays if it can fail.

    Example: `Reshape(x, Pack(Shape(x)[0], 12, 64))` becomes `Reshape(x, [-1, 12, 64])`.
    """
    load_families()
    known = keeping_errors(rule(sorted(element_rule.keys() - _KEPT))(fold_known_elements))
    rules = [
        known,
        split_shapes,
        fold_filled_like,
        drop_needless_reshape,
        make_target_constant,
        fold_repeated_mask,
        fold_outermost_position,
    ]
    if not updates_in_place(model):
        apply_rules(model, rules, context)
