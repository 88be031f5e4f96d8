"""Slices and padding."""

from collections.abc import Sequence

from bindings.stablehlo import Operation
from passes.ir import DType, Value
from passes.stablehlo.emitter import Size, Unsupported, same
from passes.stablehlo.translate import Scope, lowers
from passes.stablehlo.views import View, apply, cast, elements, scalar, size_of, sizes_of, spread


def sliced(
    scope: Scope, x: View, starts: Sequence[Size], lengths: Sequence[Size], strides: Sequence[Size] = ()
) -> View:
    """`lengths` are measured in the operand, before striding."""
    cuts = {}
    for axis, (start, length, stride) in enumerate(zip(starts, lengths, strides or [1] * x.rank)):
        if same(length, size_of(scope, x, axis)) and same(stride, 1):
            continue
        if axis not in x.varying:
            count = scope.arithmetic("FloorDiv", scope.add(length, scope.subtract(stride, 1)), stride)
            x = x.repeating(axis, count)
        elif isinstance(start, Value) and same(length, 1):
            row = scope.op("GatherV2", x.value, start, x.position(axis))
            x = View.of(
                row, [each for each in x.layout if each != axis], sizes_of(scope, x.repeating(axis, 1))
            )
        else:
            cuts[axis] = start, length, stride
    if not cuts:
        return x
    begin, size, step = zip(*(cuts.get(-1 if axis is None else axis, (0, -1, 1)) for axis in x.layout))
    if all(same(each, 1) for each in step):
        return x.holding(scope.op("Slice", x.value, scope.vector(begin), scope.vector(size)))
    whole = sum(1 << position for position, axis in enumerate(x.layout) if axis not in cuts)
    bounds = map(scope.vector, (begin, list(map(scope.add, begin, size)), step))
    return x.holding(scope.op("StridedSlice", x.value, *bounds, end_mask=whole))


def sliced_along(scope: Scope, x: View, axis: int, start: Size, length: Size, stride: int = 1) -> View:
    starts: list[Size] = [0] * x.rank
    lengths, strides = sizes_of(scope, x), [1] * x.rank
    starts[axis], lengths[axis], strides[axis] = start, length, stride
    return sliced(scope, x, starts, lengths, strides)


@lowers("slice")
def static_slice(scope: Scope, op: Operation, x: View) -> View:
    starts, limits = op.attrs["start_indices"], op.attrs["limit_indices"]
    return sliced(scope, x, starts, list(map(scope.subtract, limits, starts)), op.attrs["strides"])


@lowers("real_dynamic_slice")
def slice_between(scope: Scope, op: Operation, x: View, *bounds: View) -> View:
    starts, limits, strides = (elements(scope, each) for each in bounds)
    lengths = [
        size if size is not None and same(stride, 1) else scope.subtract(limit, start)
        for start, limit, stride, size in zip(starts, limits, strides, op.results[0].shape)
    ]
    return sliced(scope, x, starts, lengths, strides)


def as_index(scope: Scope, index: View) -> View:
    """In int32 or int64, whichever holds it."""
    is_wide = index.dtype in (DType.INT64, DType.UINT32, DType.UINT64)
    return cast(scope, index, DType.INT64 if is_wide else DType.INT32)


def clamped(scope: Scope, index: View, last: Size) -> View:
    """StableHLO moves a window that would leave its operand back inside."""
    if same(last, 0):
        return View(scope.constant(0), tuple(sizes_of(scope, index)))
    inside = apply(scope, "Minimum", apply(scope, "Maximum", as_index(scope, index), 0), last)
    return cast(scope, inside, DType.INT32)


def clamped_starts(scope: Scope, x: View, starts: Sequence[View], lengths: Sequence[Size]) -> list[Size]:
    lasts = map(scope.subtract, sizes_of(scope, x), lengths)
    return [scope.as_size(scalar(scope, clamped(scope, start, last))) for start, last in zip(starts, lasts)]


@lowers("dynamic_slice")
def dynamic_slice(scope: Scope, op: Operation, x: View, *starts: View) -> View:
    lengths = op.attrs["slice_sizes"]
    return sliced(scope, x, clamped_starts(scope, x, starts, lengths), lengths)


def padded(scope: Scope, x: View, fill: View, lows: Sequence[Size], highs: Sequence[Size]) -> View:
    """A negative amount crops."""
    added = [[scope.arithmetic("Maximum", each, 0) for each in pair] for pair in zip(lows, highs)]
    if axes := [axis for axis, pair in enumerate(added) if not all(same(each, 0) for each in pair)]:
        x = spread(scope, x, axes)
        amounts = [each for axis in x.layout for each in ((0, 0) if axis is None else added[axis])]
        table, value = scope.reshape(scope.vector(amounts), [len(x.layout), 2]), scalar(scope, fill)
        is_zero = value.constant is not None and not any(value.constant.tobytes())
        x = x.holding(
            scope.op("Pad", x.value, table) if is_zero else scope.op("PadV2", x.value, table, value)
        )
    starts = [scope.subtract(pair[0], low) for pair, low in zip(added, lows)]
    ends = [scope.subtract(pair[1], high) for pair, high in zip(added, highs)]
    return sliced(
        scope, x, starts, list(map(scope.subtract, sizes_of(scope, x), map(scope.add, starts, ends)))
    )


def dilated(scope: Scope, x: View, fill: View, gaps: Sequence[Size]) -> View:
    """With that many copies of `fill` between neighbours along each axis."""
    for axis, gap in enumerate(gaps):
        if not isinstance(gap, int):
            raise Unsupported("its interior padding is known only at run time")
        if gap == 0 or same(size := size_of(scope, x, axis), 0) or same(size, 1):
            continue
        x = spread(scope, x, [axis])
        at, sizes = x.position(axis), scope.sizes(x.value)
        rows = scope.reshape(x.value, [scope.product(sizes[: at + 1]), 1, scope.product(sizes[at + 1 :])])
        rows = padded(scope, View.of(rows), fill, [0, 0, 0], [0, gap, 0]).value
        sizes[at] = scope.product([size, gap + 1])
        x = sliced_along(
            scope, x.holding(scope.reshape(rows, sizes)), axis, 0, scope.subtract(sizes[at], gap)
        )
    return x


@lowers("pad", "dynamic_pad")
def pad(scope: Scope, op: Operation, x: View, fill: View, *amounts: View) -> View:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    lows, highs, gaps = [elements(scope, each) for each in amounts] or [op.attrs[name] for name in names]
    return padded(scope, dilated(scope, x, fill, gaps), fill, lows, highs)
