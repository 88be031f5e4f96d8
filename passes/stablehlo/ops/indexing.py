"""Gather and scatter.

Both address windows of an operand. Here each addressed axis gets a view of its coordinates over one grid,
whose axes are those of the indices and then those of the windows. The other axes are taken whole.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from bindings.stablehlo import Operation
from passes.ir import Value
from passes.stablehlo.emitter import Size, Unsupported, require, same
from passes.stablehlo.ops.elementwise import binary
from passes.stablehlo.ops.reductions import reducer_of
from passes.stablehlo.ops.slicing import as_index, clamped, clamped_starts, padded, sliced, sliced_along
from passes.stablehlo.translate import Scope, lowers
from passes.stablehlo.views import View, apply, dense, elements, scalar, size_of, sizes_of

_SCATTERS = {
    "second": "TensorScatterUpdate",
    "add": "TensorScatterAdd",
    "subtract": "TensorScatterSub",
    "maximum": "TensorScatterMax",
    "minimum": "TensorScatterMin",
}


class _Grid(NamedTuple):
    sizes: list[Size]
    # By the operand's axis.
    coordinates: dict[int, View]
    # The operand's axes along which windows extend: those that end the grid, then those taken whole.
    window_axes: list[int]
    whole_axes: list[int]

    def packed(self, scope: Scope) -> Value:
        return scope.op("Pack", *(dense(scope, each) for each in self.coordinates.values()), axis=-1)


def _components(scope: Scope, indices: View, axis: int, targets: Sequence[int]) -> dict[int, View]:
    """The entries of the index vectors, by the operand's axis that each addresses."""
    if axis == indices.rank:
        return {targets[0]: indices}
    return {
        target: sliced_along(scope, indices, axis, at, 1).without([axis]) for at, target in enumerate(targets)
    }


def _batch_starts(
    scope: Scope, sizes: Sequence[Size], vector_axis: int, operand_axes: Sequence[int], axes: Sequence[int]
) -> dict[int, View]:
    """Along a batching axis, each index addresses its own position."""
    places = [axis - (axis > vector_axis) for axis in axes]
    return {axis: View.of(scope.range(sizes[at]), [at], sizes) for axis, at in zip(operand_axes, places)}


def _grid(
    scope: Scope,
    batch: Sequence[Size],
    starts: Mapping[int, View],
    lengths: Sequence[Size],
    dropped: Collection[int],
) -> _Grid:
    """`dropped` are the axes along which windows have no axis of their own."""
    window_axes = [axis for axis in sorted(starts) if axis not in dropped]
    window = [lengths[axis] for axis in window_axes]
    sizes = [*batch, *window]
    coordinates = {}
    for axis, start in sorted(starts.items()):
        coordinates[axis] = View(start.value, (*start.axes, *window))
        if axis in window_axes and not same(lengths[axis], 1):
            steps = View.of(scope.range(lengths[axis]), [len(batch) + window_axes.index(axis)], sizes)
            coordinates[axis] = binary(scope, "add", coordinates[axis], steps)
    return _Grid(
        sizes, coordinates, window_axes, [axis for axis in range(len(lengths)) if axis not in starts]
    )


def _places(grid: _Grid, window_dims: Sequence[int], dropped: Collection[int]) -> list[int]:
    """For the grid's axes and then the whole ones, the axis of a gather's result or a scatter's updates."""
    kept = [axis for axis in (*grid.window_axes, *grid.whole_axes) if axis not in dropped]
    rank = len(grid.sizes) - len(grid.window_axes) + len(kept)
    batch = [axis for axis in range(rank) if axis not in window_dims]
    return [*batch, *(window_dims[sorted(kept).index(axis)] for axis in kept)]


@lowers("gather", "dynamic_gather")
def gather(scope: Scope, op: Operation, x: View, indices: View, slice_sizes: View | None = None) -> View:
    attrs, vector_axis = op.attrs, op.attrs["index_vector_dim"]
    lengths: list[Size] = elements(scope, slice_sizes) if slice_sizes else attrs["slice_sizes"]
    dropped = {*attrs["collapsed_slice_dims"], *attrs["operand_batching_dims"]}
    batch = sizes_of(scope, indices.without([vector_axis]))
    starts = {
        axis: clamped(scope, start, scope.subtract(size_of(scope, x, axis), lengths[axis]))
        for axis, start in _components(scope, indices, vector_axis, attrs["start_index_map"]).items()
    }
    # A start that all windows share is a slice.
    shared = {axis: scope.as_size(scalar(scope, each)) for axis, each in starts.items() if not each.varying}
    starts = {axis: each for axis, each in starts.items() if axis not in shared}
    starts |= _batch_starts(
        scope, batch, vector_axis, attrs["operand_batching_dims"], attrs["start_indices_batching_dims"]
    )
    kept = [size_of(scope, x, axis) if axis in starts else lengths[axis] for axis in range(x.rank)]
    x = sliced(scope, x, [shared.get(axis, 0) for axis in range(x.rank)], kept)

    grid = _grid(scope, batch, starts, lengths, dropped)
    whole = [axis for axis in grid.whole_axes if axis not in dropped]
    if not starts:
        result = View(x.value, (*batch, *x.picked(whole).axes))
    elif len(starts) == 1:
        ((axis, coordinate),) = grid.coordinates.items()
        order = sorted([axis, *whole])
        at, rank = order.index(axis), len(grid.sizes)
        value = scope.op("GatherV2", dense(scope, x, order), dense(scope, coordinate), at)
        result = View.of(value, [*range(rank, rank + at), *range(rank), *range(rank + at, rank + len(whole))])
    else:
        result = View.of(
            scope.op("GatherNd", dense(scope, x, [*grid.coordinates, *whole]), grid.packed(scope))
        )
    places = _places(grid, attrs["offset_dims"], dropped)
    return result.picked([places.index(axis) for axis in range(result.rank)])


def _scattered(scope: Scope, op: str, x: View, grid: _Grid, updates: View, places: Sequence[int]) -> View:
    order = [*grid.coordinates, *grid.whole_axes]
    rows = scope.product(grid.sizes)
    indices = scope.reshape(grid.packed(scope), [rows, len(grid.coordinates)])
    slices = scope.reshape(dense(scope, updates, places), [rows, *sizes_of(scope, x.picked(grid.whole_axes))])
    return View.of(scope.op(op, dense(scope, x, order), indices, slices), order)


@lowers("scatter")
def scatter(scope: Scope, op: Operation, *operands: View) -> View:
    require(len(operands) == 3, "it updates several operands together")
    if (reducer := reducer_of(op.regions[0])) not in _SCATTERS:
        raise Unsupported("it combines updates otherwise than by set, add, subtract, min or max")
    (x, indices, updates), attrs, vector_axis = operands, op.attrs, op.attrs["index_vector_dim"]
    dropped = {*attrs["inserted_window_dims"], *attrs["input_batching_dims"]}
    window = iter(sizes_of(scope, updates.picked(attrs["update_window_dims"])))
    lengths = [1 if axis in dropped else next(window) for axis in range(x.rank)]
    sizes, batch = sizes_of(scope, x), sizes_of(scope, indices.without([vector_axis]))
    starts, tests = {}, []
    for axis, start in _components(
        scope, indices, vector_axis, attrs["scattered_dims_to_operand_dims"]
    ).items():
        starts[axis] = clamped(scope, start, scope.subtract(sizes[axis], lengths[axis]))
        index = as_index(scope, start)
        tests.append(
            apply(scope, "Equal", index, starts[axis].holding(scope.cast(starts[axis].value, index.dtype)))
        )
    starts |= _batch_starts(
        scope, batch, vector_axis, attrs["input_batching_dims"], attrs["scatter_indices_batching_dims"]
    )
    for axis in range(x.rank):
        if axis not in starts and (axis in dropped or not same(lengths[axis], sizes[axis]) or not starts):
            starts[axis] = View(scope.constant(0), tuple(batch))
    require(starts, "its operand is a scalar")

    # A window that leaves the operand is skipped, so it goes to rows that are added and cut off again.
    fits = functools.reduce(functools.partial(binary, scope, "and"), tests) if tests else None
    known, first = fits.value.constant if fits else None, min(starts)
    if fits is not None and (known is None or not known.all()):
        starts[first] = apply(scope, "SelectV2", fits, starts[first], sizes[first])
        spare = [lengths[axis] if axis == first else 0 for axis in range(x.rank)]
        x = padded(scope, x, View.of(scope.constant(0, x.dtype)), [0] * x.rank, spare)
    grid = _grid(scope, batch, starts, lengths, dropped)
    places = _places(grid, attrs["update_window_dims"], dropped)
    return sliced(scope, _scattered(scope, _SCATTERS[reducer], x, grid, updates, places), [0] * x.rank, sizes)


@lowers("dynamic_update_slice")
def update_slice(scope: Scope, op: Operation, x: View, update: View, *starts: View) -> View:
    lengths, sizes = sizes_of(scope, update), sizes_of(scope, x)
    inside = clamped_starts(scope, x, starts, lengths)
    partial = {
        axis: View.of(scope.scalar(inside[axis]))
        for axis in range(x.rank)
        if not same(lengths[axis], sizes[axis])
    }
    if not partial:
        return update
    grid = _grid(scope, [], partial, lengths, ())
    return _scattered(scope, "TensorScatterUpdate", x, grid, update, [*grid.window_axes, *grid.whole_axes])
