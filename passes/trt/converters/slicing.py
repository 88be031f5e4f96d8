"""Ops that take regular parts of a tensor."""

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from passes.ir import Node
from passes.ops import CannotEvaluate
from passes.ops.strided import SliceAxis, resolve_masks
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import ANY_TYPE, Arithmetic, Unsupported, converter, require

_BOUND = "a bound of the slice"


@converter("StridedSlice", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def strided_slice(net: Net, node: Node, x: Operand, begin: Operand, end: Operand, steps: Operand) -> Operand:
    strides = steps.constant("the stride").tolist()
    unknown = [None] * len(strides)
    try:
        items = resolve_masks(node, x.rank, unknown, unknown, strides)
    except CannotEvaluate as error:
        raise Unsupported(str(error)) from error

    starts: list[Size] = [0] * x.rank
    sizes, all_strides = net.sizes(x), [1] * x.rank
    for item in items:
        if item.axis is None or item.position is None:
            continue
        axis, position, length = item.axis, item.position, sizes[item.axis]
        if item.shrink and not begin.is_size:
            index = net.vector([_from_start(net, net.entry(begin, position), length)])
            x, sizes[axis] = net.take(x, index, axis), 1
        elif item.shrink:
            starts[axis], sizes[axis] = _from_start(net, net.as_size(begin, position, _BOUND), length), 1
            _require_inside(starts[axis], 1, length)
        else:
            first = None if item.from_start else net.as_size(begin, position, _BOUND)
            last = None if item.to_end else net.as_size(end, position, _BOUND)
            all_strides[axis] = strides[position]
            starts[axis], sizes[axis] = _span(net, first, last, strides[position], length)
    return _with_final_axes(net, net.slice(x, starts, sizes, all_strides), items)


def _from_start(net: Net, index: Size, length: Size) -> Size:
    """An index that may count from the end, as one that counts from the start."""
    if isinstance(index, int):
        return index + length if index < 0 else index
    return net.where(index < 0, index + length, index)


def _span(net: Net, first: Size | None, last: Size | None, stride: int, length: Size) -> tuple[Size, Size]:
    """The start and the count of `range(length)[first:last:stride]`."""
    low, high = (0, length) if stride > 0 else (-1, length - 1)

    def clamped(bound: Size | None, otherwise: Size) -> Size:
        if bound is None:
            return otherwise
        if isinstance(bound, int) and bound == 0 and stride > 0:
            return 0
        return net.minimum(net.maximum(_from_start(net, bound, length), low), high)

    start, stop = clamped(first, low if stride > 0 else high), clamped(last, high if stride > 0 else low)
    is_whole = first is None and last is None
    distance = length if is_whole else net.maximum(stop - start if stride > 0 else start - stop, 0)
    count = distance if abs(stride) == 1 else (distance + (abs(stride) - 1)) // abs(stride)
    # TensorRT refuses a negative start, even for an empty slice.
    start = start if stride > 0 else net.maximum(start, 0)
    return (0 if isinstance(count, int) and count == 0 else start), count


def _with_final_axes(net: Net, x: Operand, items: Sequence[SliceAxis]) -> Operand:
    x = net.squeeze(x, [item.axis for item in items if item.shrink and item.axis is not None])
    kept = [item for item in items if not item.shrink]
    return net.expand_dims(x, [axis for axis, item in enumerate(kept) if item.axis is None])


def _require_inside(start: Size, count: Size, length: Size) -> None:
    require(not any(isinstance(each, int) and each < 0 for each in (start, count)), "it is out of bounds")
    if isinstance(start, int) and isinstance(count, int) and isinstance(length, int):
        require(start + count <= length, "it is out of bounds")


@converter("Slice", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def block(net: Net, node: Node, x: Operand, begin: Operand, size: Operand) -> Operand:
    require(begin.shape == size.shape == (x.rank,), "the bounds do not suit the rank")
    starts: list[Size] = []
    counts: list[Size] = []
    for axis, length in enumerate(net.sizes(x)):
        count = net.as_size(size, axis, _BOUND)
        is_placed = begin.is_size or (begin.elements is not None and begin.elements[axis] is not None)
        if not is_placed and isinstance(count, int) and count > 0:
            # Only the position depends on data, as that of a decoder's step in its cache does.
            x = net.take(x, net.iota(count, np.int64) + net.entry(begin, axis), axis)
            starts.append(0)
            counts.append(count)
            continue
        start = net.as_size(begin, axis, _BOUND)
        if isinstance(count, Operand):
            count = net.where(count < 0, length - start, count)
        elif count == -1:
            count = length - start
        _require_inside(start, count, length)
        starts.append(start)
        counts.append(count)
    return net.slice(x, starts, counts)


@converter("XlaDynamicSlice", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def clamped_block(net: Net, node: Node, x: Operand, begin: Operand, size: Operand) -> Operand:
    for axis, count in enumerate(net.as_sizes(size, _BOUND)):
        if not isinstance(count, int) or count != x.shape[axis]:
            x = net.take(x, net.iota(count, np.int64) + _clamped_start(net, x, begin, axis, count), axis)
    return x


@converter("XlaDynamicUpdateSlice", dtypes=ANY_TYPE)
def update_block(net: Net, node: Node, x: Operand, update: Operand, begin: Operand) -> Operand:
    """How keras-hub and transformers write a step into a key-value cache."""
    require(update.rank == x.rank, "the ranks differ")
    masks = []
    for axis, count in enumerate(net.sizes(update)):
        if isinstance(count, int) and count == x.shape[axis]:
            continue
        offsets = net.iota(net.size(x, axis), np.int64) - _clamped_start(net, x, begin, axis, count)
        masks.append(net.expand_dims((offsets > -1) & (offsets < count), range(1, x.rank - axis)))
        if count != 1:
            update = net.take(update, net.binary("MAX", net.binary("MIN", offsets, count - 1), 0), axis)
    return net.where(functools.reduce(operator.and_, masks), update, x) if masks else update


def _clamped_start(net: Net, x: Operand, begin: Operand, axis: int, count: Size) -> Size:
    """XLA moves a block that would stick out until it fits."""
    require(begin.shape == (x.rank,), "the bounds do not suit the rank")
    return net.minimum(net.maximum(net.entry(begin, axis), 0), net.size(x, axis) - count)


@converter("Split", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def split(net: Net, node: Node, axis: Operand, x: Operand) -> list[Operand]:
    along, count = x.axis(axis.constant("the axis").item()), len(node.outputs)
    require((x.shape[along] or 0) % count == 0, "the axis does not divide evenly")
    return _pieces(net, x, along, [net.size(x, along) // count] * count)


@converter("SplitV", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def split_unevenly(net: Net, node: Node, x: Operand, sizes: Operand, axis: Operand) -> list[Operand]:
    along = x.axis(axis.constant("the axis").item())
    given = [net.as_size(sizes, index, _BOUND) for index in range(len(node.outputs))]
    # One size may be -1, for whatever the others leave.
    rest = net.size(x, along) - sum(net.maximum(size, 0) for size in given)
    if all(isinstance(size, int) and size >= 0 for size in given):
        require(not isinstance(rest, int) or rest == 0, "the sizes do not add up")
    counts = [
        net.where(size < 0, rest, size) if isinstance(size, Operand) else rest if size == -1 else size
        for size in given
    ]
    return _pieces(net, x, along, counts)


@converter("Unpack", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def unpack(net: Net, node: Node, x: Operand) -> list[Operand]:
    axis, count = x.axis(node.attr("axis")), len(node.outputs)
    require(x.shape[axis] in (None, count), "the axis has another size")
    return [net.squeeze(piece, [axis]) for piece in _pieces(net, x, axis, [1] * count)]


def _pieces(net: Net, x: Operand, axis: int, counts: Sequence[Size]) -> list[Operand]:
    starts = itertools.accumulate(counts[:-1], initial=0)
    return [net.slice_axis(x, axis, start, count) for start, count in zip(starts, counts)]


@converter("ReverseV2", "Reverse", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def reverse(net: Net, node: Node, x: Operand, axes: Operand) -> Operand:
    given = axes.constant("the list of axes")
    return net.flip(x, (given.nonzero()[0] if node.op == "Reverse" else given).tolist())


@converter("Roll", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def roll(net: Net, node: Node, x: Operand, shifts: Operand, axes: Operand) -> Operand:
    starts: list[Size] = [0] * x.rank
    sizes = net.sizes(x)
    for axis, shift in zip(
        axes.constant("the list of axes").flat, net.as_sizes(shifts, "the shift"), strict=True
    ):
        start, length = starts[x.axis(axis)] - shift, net.maximum(sizes[axis], 1)
        starts[axis] = start - start // length * length
    return net.slice(x, starts, sizes, mode="WRAP")
