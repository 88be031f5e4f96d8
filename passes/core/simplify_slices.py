"""Cancel and merge slices and reversals."""

from typing import TypeAlias

import numpy as np

from passes.core._algebra.facts import axes_of, axis_of, concat_axis, same_shape
from passes.core._failures import keeping_errors
from passes.ir import Array, Model, Node, Value
from passes.manager import Builder, Const, Context, Op, Outcome, apply_rules, register_pass, rule
from passes.ops import CannotEvaluate
from passes.ops.strided import SliceAxis, slice_axes

_SLICES = "Slice|StridedSlice"
# For each axis that is cut, what is taken. The other axes are taken whole.
Window: TypeAlias = dict[int, range]


def _subscript(node: Node) -> list[SliceAxis] | None:
    """The items of a slice that cannot fail and takes neighbouring elements in order."""
    shape = node.inputs[0].shape
    if shape is None or any(bound.rank != 1 for bound in node.inputs[1:]):
        return None
    if node.op == "StridedSlice":
        try:
            items = slice_axes(node)
        except CannotEvaluate:
            return None
        return items if all(item.stride == 1 for item in items) else None
    begins, lengths = (bound.elements for bound in node.inputs[1:])
    if begins is None or lengths is None or not len(begins) == len(lengths) == len(shape):
        return None
    items = []
    for axis, (begin, length, size) in enumerate(zip(begins, lengths, shape)):
        if begin == 0 and length in (-1, size):
            items.append(SliceAxis(axis))
        elif isinstance(begin, int) and isinstance(length, int) and isinstance(size, int):
            end = size if length == -1 else begin + length
            if not 0 <= begin <= end <= size:
                return None
            items.append(SliceAxis(axis, axis, begin, end, from_start=False, to_end=False))
        else:
            return None
    return items


def _window(node: Node) -> tuple[Window, list[SliceAxis]] | None:
    """What a slice takes, and its items that drop or add an axis."""
    items, shape = _subscript(node), node.inputs[0].shape
    if items is None or shape is None:
        return None
    window = {}
    for item in items:
        if item.axis is None or (not item.shrink and item.length(shape[item.axis]) == shape[item.axis]):
            continue
        if not isinstance(size := shape[item.axis], int) or not item.is_static:
            return None
        if isinstance(index := item.subscript, slice):
            window[item.axis] = range(size)[index]
        elif index is None or not -size <= index < size:
            return None
        elif size > 1:
            window[item.axis] = range(index % size, index % size + 1)
    return window, [item for item in items if item.shrink or item.axis is None]


@keeping_errors
@rule(Op(_SLICES, "x", ...))
def drop_whole_slice(build: Builder, x: Value) -> Outcome:
    if (found := _window(build.node)) is None or found[0]:
        return None
    reshaping = found[1]
    if not reshaping:
        return x
    if all(item.shrink for item in reshaping):
        return build.op("Squeeze", x, squeeze_dims=[item.axis for item in reshaping])
    if len(reshaping) > 1:
        return None
    return build.op("ExpandDims", x, build.constant(slice_axes(build.node).index(reshaping[0])))


@keeping_errors
@rule(Op(_SLICES, Op("Pack", name="pack"), ...))
def cancel_slice_of_pack(build: Builder, pack: Node) -> Outcome:
    found, axis = _window(build.node), axis_of(pack.attr("axis"), pack.output.rank)
    if found is None or axis is None or not same_shape(*pack.inputs):
        return None
    window, reshaping = found
    if list(window) != [axis] or len(window[axis]) != 1 or any(item.axis != axis for item in reshaping):
        return None
    part = pack.inputs[window[axis].start]
    return part if reshaping else build.op("ExpandDims", part, build.constant(axis))


@keeping_errors
@rule(Op(_SLICES, Op("ConcatV2", name="concat"), ...))
def cancel_slice_of_concat(build: Builder, concat: Node) -> Outcome:
    found = _window(build.node)
    if found is None or found[1] or len(found[0]) != 1:
        return None
    [(axis, taken)], start = found[0].items(), 0
    for part in concat.inputs[:-1] if concat_axis(concat) == axis else ():
        if part.shape is None or not isinstance(size := part.shape[axis], int):
            return None
        if taken == range(start, start := start + size):
            return part
    return None


@rule(Op(_SLICES, Op(_SLICES, "x", ..., name="first", single_use=True), ...))
def merge_slices(build: Builder, x: Value, first: Node) -> Outcome:
    inner, outer = _window(first), _window(build.node)
    if inner is None or outer is None or inner[1] or outer[1] or x.rank is None:
        return None
    window = inner[0] | outer[0]
    for axis in inner[0].keys() & outer[0].keys():
        window[axis] = inner[0][axis][outer[0][axis].start : outer[0][axis].stop]
    begins = [window[axis].start if window.get(axis) else 0 for axis in range(x.rank)]
    lengths = [len(window[axis]) if axis in window else -1 for axis in range(x.rank)]
    if max(begins + lengths, default=0) >= 2**31:
        return None
    return build.op("Slice", x, *(build.constant(np.array(each, np.int32)) for each in (begins, lengths)))


@rule(Op("ReverseV2", "x", Const("given")))
def drop_trivial_reverse(build: Builder, x: Value, given: Array) -> Outcome:
    axes = axes_of(given, x.rank) if given.ndim == 1 else None
    return x if axes is not None and x.shape and all(x.shape[axis] == 1 for axis in axes) else None


@rule(Op("ReverseV2", Op("ReverseV2", "x", Const("inner")), Const("outer")))
def merge_reverses(build: Builder, x: Value, inner: Array, outer: Array) -> Outcome:
    first, second = axes_of(inner, x.rank), axes_of(outer, x.rank)
    if first is None or second is None or inner.ndim != 1 or outer.ndim != 1:
        return None
    axes = sorted(set(first) ^ set(second))
    return build.op("ReverseV2", x, build.constant(axes)) if axes else x


_RULES = (
    drop_whole_slice,
    cancel_slice_of_pack,
    cancel_slice_of_concat,
    merge_slices,
    drop_trivial_reverse,
    merge_reverses,
)


@register_pass("simplify-slices")
def simplify_slices(model: Model, context: Context) -> None:
    """Drop slices and reversals that keep everything, merge nested ones, and take parts straight from a join.

    Elements are only rearranged. A slice that could be out of range stays, and so does its error.

    Example: `Pack(a, b)[1]` becomes `b`.
    """
    apply_rules(model, _RULES, context, pure_only=True)
