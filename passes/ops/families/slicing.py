"""Ops that cut tensors apart or join them."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from passes.ir import Array, Node
from passes.ir.shape import quotient
from passes.ops.numerics import moved_elements, scalar, vector
from passes.ops.registry import PartialShape, element_rule, kernel, require, shape_rule
from passes.ops.sizes import (
    Size,
    add,
    elements_of,
    known_array,
    known_int,
    multiply,
    normalize_axis,
    replaced,
    same_shape,
    shape_of,
    with_rank,
)
from passes.ops.strided import resolve_masks, slice_axes

_T = TypeVar("_T")
# TensorFlow has no kernel that slices more axes.
_MAX_RANK = 8

element_rule("StridedSlice", "Slice", "Unpack", "SplitV")(moved_elements(slice(1)))
element_rule("Split", "Concat")(moved_elements(slice(1, None)))
element_rule("ConcatV2")(moved_elements(slice(-1)))
element_rule("Pack")(moved_elements(slice(None)))


@shape_rule("StridedSlice")
def strided_slice_shape(node: Node) -> PartialShape:
    sizes = shape_of(node.inputs[0])
    kept = [item for item in slice_axes(node) if not item.shrink]
    return tuple([1 if item.axis is None else item.length(sizes[item.axis]) for item in kept])


@kernel("StridedSlice")
def strided_slice(node: Node, x: Array, begin: Array, end: Array, strides: Array) -> Array:
    require(x.ndim <= _MAX_RANK, "the rank is too high")
    items = resolve_masks(node, x.ndim, vector(begin), vector(end), vector(strides))
    return x[(*(item.subscript for item in items), ...)]


@shape_rule("StridedSliceGrad")
def strided_slice_grad_shape(node: Node) -> PartialShape:
    return elements_of(node.inputs[0])


@shape_rule("Slice")
def slice_shape(node: Node) -> PartialShape:
    x, begin, size = node.inputs
    sizes = with_rank(x, len(elements_of(size))) if x.shape is None else x.shape
    starts, lengths = (value.elements or (None,) * len(sizes) for value in (begin, size))
    return tuple(
        add(whole, multiply(start, -1)) if length == -1 else length
        for whole, start, length in zip(sizes, starts, lengths, strict=True)
    )


@kernel("Slice")
def slice_(node: Node, x: Array, begin: Array, size: Array) -> Array:
    require(x.ndim <= _MAX_RANK, "the rank is too high")
    ranges: list[Any] = []
    for whole, start, length in zip(x.shape, vector(begin), vector(size), strict=True):
        stop = whole if length == -1 else start + length
        require(0 <= start <= stop <= whole, "the slice is out of range")
        ranges.append(slice(start, stop))
    return x[(*ranges, ...)]


def _parts_and_axis(node: Node, inputs: Sequence[_T]) -> tuple[Sequence[_T], _T]:
    return (inputs[1:], inputs[0]) if node.op == "Concat" else (inputs[:-1], inputs[-1])


@shape_rule("ConcatV2", "Concat")
def concat_shape(node: Node) -> PartialShape:
    parts, axis_value = _parts_and_axis(node, node.inputs)
    rank = max((value.rank or 0 for value in parts), default=0)
    require(rank, "the rank is unknown")
    if (axis := known_int(axis_value)) is None:
        return (None,) * rank
    shapes = [with_rank(value, rank) for value in parts]
    common = same_shape(replaced(shape, axis, None) for shape in shapes)
    return replaced(common or (), axis, add(*(shape[axis] for shape in shapes)))


@kernel("ConcatV2", "Concat")
def concat(node: Node, *inputs: Array) -> Array:
    parts, axis = _parts_and_axis(node, inputs)
    return np.concatenate(parts, scalar(axis), casting="no")


@shape_rule("ConcatOffset")
def concat_offset_shape(node: Node) -> list[PartialShape]:
    return [with_rank(value, 1) for value in node.inputs[1:]]


@kernel("ConcatOffset")
def concat_offset(node: Node, axis: Array, *shapes: Array) -> list[Array]:
    sizes = np.array([vector(shape) for shape in shapes])
    along = normalize_axis(scalar(axis), sizes.shape[1])
    require(np.delete(sizes == sizes[0], along, 1).all(), "the shapes differ off the axis")
    offsets = np.zeros_like(sizes)
    offsets[1:, along] = np.cumsum(sizes[:-1, along])
    return list(offsets)


@shape_rule("Pack")
def pack_shape(node: Node) -> PartialShape:
    sizes = same_shape(value.shape for value in node.inputs)
    if sizes is None:
        return None
    axis = normalize_axis(node.attr("axis"), len(sizes) + 1)
    return (*sizes[:axis], len(node.inputs), *sizes[axis:])


@kernel("Pack")
def pack(node: Node, *parts: Array) -> Array:
    return np.stack(parts, node.attr("axis"), casting="no")


@shape_rule("ParallelConcat")
def parallel_concat_shape(node: Node) -> PartialShape:
    dims: PartialShape = node.attr("shape").dims
    return dims


@shape_rule("Unpack")
def unpack_shape(node: Node) -> list[PartialShape]:
    return [replaced(shape_of(node.inputs[0]), node.attr("axis"))] * len(node.outputs)


@kernel("Unpack")
def unpack(node: Node, x: Array) -> list[Array]:
    rows = np.moveaxis(x, node.attr("axis"), 0)
    require(len(rows) == len(node.outputs), "the axis has another size")
    return [rows[index, ...] for index in range(len(rows))]


@shape_rule("Split")
def split_shape(node: Node) -> list[PartialShape]:
    axis, sizes, count = known_int(node.inputs[0]), shape_of(node.inputs[1]), len(node.outputs)
    return [
        (None,) * len(sizes) if axis is None else replaced(sizes, axis, quotient(sizes[axis], count))
    ] * count


@kernel("Split")
def split(node: Node, axis: Array, x: Array) -> list[Array]:
    return list(np.split(x, len(node.outputs), scalar(axis)))


def _split_lengths(whole: Size, lengths: Sequence[Size]) -> list[Size]:
    rest = add(whole, multiply(add(*(length for length in lengths if length != -1)), -1))
    return [rest if length == -1 else length for length in lengths]


@shape_rule("SplitV")
def split_v_shape(node: Node) -> list[PartialShape]:
    sizes, axis, count = shape_of(node.inputs[0]), known_int(node.inputs[2]), len(node.outputs)
    if axis is None:
        return [(None,) * len(sizes)] * count
    if count == 1:
        return [sizes]
    given = known_array(node.inputs[1])
    lengths = node.inputs[1].elements or (None,) * count if given is None else vector(given)
    return [replaced(sizes, axis, length) for length in _split_lengths(sizes[axis], lengths)]


@kernel("SplitV")
def split_v(node: Node, x: Array, sizes: Array, axis: Array) -> list[Array]:
    whole, given = x.shape[scalar(axis)], vector(sizes)
    require(given != [-1], "TensorFlow infers no size for a single part")
    lengths = [length for length in _split_lengths(whole, given) if isinstance(length, int) and length >= 0]
    require(len(lengths) == len(given) and given.count(-1) <= 1 and sum(lengths) == whole, "invalid sizes")
    return list(np.split(x, list(itertools.accumulate(lengths[:-1])), scalar(axis)))
