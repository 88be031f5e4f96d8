"""Cancel and merge ops that join tensors and take them apart."""

import itertools
from collections.abc import Sequence

import numpy as np

from passes.core._algebra.facts import axis_of, concat_axis, is_private, same_shape
from passes.core._failures import keeping_errors
from passes.ir import Array, Model, Node, Value, is_pure
from passes.manager import Builder, Const, Context, Op, Outcome, apply_rules, register_pass, rule


def _concat(build: Builder, parts: Sequence[Value]) -> Value:
    return parts[0] if len(parts) == 1 else build.like(build.node, *parts, build.node.inputs[-1])


def _split_source(split: Node) -> tuple[Value, int] | None:
    """What a Split or SplitV cuts and along which axis, if it cannot fail."""
    source, given = (split.inputs[1], split.inputs[0]) if split.op == "Split" else split.inputs[::2]
    if source.shape is None or (axis := axis_of(given.constant, source.rank)) is None or not is_pure(split):
        return None
    if len(split.outputs) == 1:
        # TensorFlow refuses a lone -1.
        return (
            (source, axis)
            if split.op == "Split" or split.inputs[1].elements == (source.shape[axis],)
            else None
        )
    sizes = [size for part in split.outputs if part.shape and isinstance(size := part.shape[axis], int)]
    return (source, axis) if len(sizes) == len(split.outputs) and sum(sizes) == source.shape[axis] else None


@keeping_errors
@rule("Split|SplitV")
def drop_split_into_one(build: Builder) -> Outcome:
    found = _split_source(build.node) if len(build.node.outputs) == 1 else None
    return found[0] if found else None


@keeping_errors
@rule("Split|SplitV")
def cancel_split_of_concat(build: Builder) -> Outcome:
    if (found := _split_source(build.node)) is None:
        return None
    concat, axis = found[0].node, found[1]
    if concat.op != "ConcatV2" or not is_pure(concat) or concat_axis(concat) != axis:
        return None
    parts = list(concat.inputs[:-1])
    return parts if [part.shape for part in parts] == [part.shape for part in build.node.outputs] else None


@rule("ConcatV2")
def cancel_concat_of_split(build: Builder) -> Outcome:
    *parts, given = build.node.inputs
    split = parts[0].node
    if (
        split.op not in ("Split", "SplitV")
        or parts != split.outputs
        or (found := _split_source(split)) is None
    ):
        return None
    return found[0] if axis_of(given.constant, found[0].rank) == found[1] else None


@keeping_errors
@rule(Op("Unpack", Op("Pack", name="pack")))
def cancel_unpack_of_pack(build: Builder, pack: Node) -> Outcome:
    axis = axis_of(pack.attr("axis"), pack.output.rank)
    if axis is None or axis != axis_of(build.node.attr("axis"), pack.output.rank):
        return None
    return (
        list(pack.inputs)
        if len(pack.inputs) == len(build.node.outputs) and same_shape(*pack.inputs)
        else None
    )


@rule(Op("Pack", Op("Unpack", "x", name="unpack"), ...))
def cancel_pack_of_unpack(build: Builder, x: Value, unpack: Node) -> Outcome:
    axis = axis_of(unpack.attr("axis"), x.rank)
    if x.shape is None or axis is None or list(build.node.inputs) != unpack.outputs:
        return None
    return (
        x
        if axis == axis_of(build.node.attr("axis"), x.rank) and x.shape[axis] == len(unpack.outputs)
        else None
    )


@rule(Op("Unpack", "x", num=1))
def unpack_one_as_squeeze(build: Builder, x: Value) -> Outcome:
    """A Squeeze shares its input's memory, and merges with other reshapes."""
    axis = axis_of(build.node.attr("axis"), x.rank)
    return None if axis is None else build.op("Squeeze", x, squeeze_dims=[axis])


@keeping_errors
@rule("ConcatV2")
def drop_empty_parts(build: Builder) -> Outcome:
    parts = build.node.inputs[:-1]
    if not any(0 in (part.shape or ()) for part in parts) or (axis := concat_axis(build.node)) is None:
        return None
    kept = [part for part in parts if part.shape and part.shape[axis] != 0]
    return _concat(build, kept or parts[:1]) if len(kept) < len(parts) else None


@rule("ConcatV2")
def flatten_concats(build: Builder) -> Outcome:
    """Rooted at the outermost of a nest, so that a long chain is copied once."""
    if _is_nested(build.node.output):
        return None
    parts, pending = [], list(build.node.inputs[-2::-1])
    while pending:
        part = pending.pop()
        if _is_nested(part):
            pending += part.node.inputs[-2::-1]
        else:
            parts.append(part)
    return _concat(build, parts) if len(parts) >= len(build.node.inputs) else None


def _is_nested(value: Value) -> bool:
    """Whether it is a concatenation that only another one along the same axis reads."""
    inner = value.node
    if inner.op != "ConcatV2" or not is_private(value) or (outer := value.users[0]).op != "ConcatV2":
        return False
    axes = {axis_of(each.inputs[-1].constant, value.rank) for each in (inner, outer)}
    return len(axes) == 1 and None not in axes and is_pure(inner) and is_pure(outer)


@rule("ConcatV2")
def join_constant_parts(build: Builder) -> Outcome:
    def is_joinable(part: Value) -> bool:
        return part.tensor is not None and part.has_one_use and not part.tensor.is_splat

    runs = [(key, list(run)) for key, run in itertools.groupby(build.node.inputs[:-1], is_joinable)]
    if not any(key and len(run) > 1 for key, run in runs) or (axis := concat_axis(build.node)) is None:
        return None
    parts = []
    for key, run in runs:
        if key and len(run) > 1:
            run = [
                build.constant(
                    np.concatenate([np.asarray(part.constant) for part in run], axis), run[0].dtype
                )
            ]
        parts += run
    return _concat(build, parts)


@rule(Op("Tile", "x", Const("times", equal_to=1)))
def drop_tile_by_ones(build: Builder, x: Value, times: Array) -> Outcome:
    return x if times.shape == (x.rank,) else None


@rule(Op("Tile", Op("Tile", "x", Const("inner"), single_use=True), Const("outer")))
def merge_tiles(build: Builder, x: Value, inner: Array, outer: Array) -> Outcome:
    if inner.shape != outer.shape or (inner < 0).any() or (outer < 0).any():
        return None
    times = inner.astype(object) * outer.astype(object)
    return build.op("Tile", x, build.constant(np.array(times, np.int32))) if np.all(times < 2**31) else None


_RULES = (
    drop_split_into_one,
    cancel_split_of_concat,
    cancel_concat_of_split,
    cancel_unpack_of_pack,
    cancel_pack_of_unpack,
    unpack_one_as_squeeze,
    drop_empty_parts,
    flatten_concats,
    join_constant_parts,
    drop_tile_by_ones,
    merge_tiles,
)


@register_pass("simplify-joins")
def simplify_joins(model: Model, context: Context) -> None:
    """Cancel and merge concatenations, splits, packs, unpacks and tiles.

    Elements are only rearranged. An op whose operands might not fit together stays, and so does its error.

    Example: `ConcatV2(ConcatV2(a, b, 0), c, 0)` becomes `ConcatV2(a, b, c, 0)`.
    """
    apply_rules(model, _RULES, context, pure_only=True)
