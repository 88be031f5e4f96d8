"""Ops that read or write elements at computed positions."""

import functools
from typing import Literal

import numpy as np

from passes.ir import Array, Node
from passes.ir.shape import Shape
from passes.ops.numerics import (
    add_up,
    approximate_kernel,
    moved_elements,
    require_indices,
    require_kinds,
    require_normal,
    require_ordered,
    scalar,
    vector,
    zero,
)
from passes.ops.registry import Elements, PartialShape, element_rule, kernel, require, shape_rule
from passes.ops.reproducibility import require_reproducible
from passes.ops.sizes import (
    Size,
    array_of,
    elements_of,
    known_array,
    known_int,
    normalize_axis,
    same_shape,
    shape_of,
    with_rank,
)

_STITCH = ("DynamicStitch", "ParallelDynamicStitch")
# TensorFlow's kernels take no more coordinates for one element.
_MAX_INDEX_DEPTH = 7

element_rule("Gather", "GatherV2")(moved_elements(slice(1)))


def _batch_dims(node: Node, rank: int) -> int:
    count: int = node.attr("batch_dims", 0)
    return count + rank if count < 0 else count


def gathered_shape(node: Node, params: tuple[Size, ...], indices: Shape, axis: int) -> PartialShape:
    axis, batch = normalize_axis(axis, len(params)), _batch_dims(node, len(indices))
    require(0 <= batch <= min(axis, len(indices)), "batch_dims is out of range")
    return (*params[:axis], *indices[batch:], *params[axis + 1 :])


@shape_rule("Gather", "GatherV2")
def gather_shape(node: Node) -> PartialShape:
    params, indices = map(shape_of, node.inputs[:2])
    axis = known_int(node.inputs[2]) if node.op == "GatherV2" else 0
    if axis is None:
        return (None,) * (len(params) + len(indices) - 1 - _batch_dims(node, len(indices)))
    return gathered_shape(node, params, indices, axis)


@kernel("Gather", "GatherV2")
def gather(node: Node, params: Array, indices: Array, axis: Array | None = None) -> Array:
    along = normalize_axis(0 if axis is None else scalar(axis), params.ndim)
    batch = _batch_dims(node, indices.ndim)
    require_indices(indices, params.shape[along])
    if batch == 0:
        return np.asarray(params.take(indices, along), params.dtype)
    require(0 < batch <= along and params.shape[:batch] == indices.shape[:batch], "the batches differ")
    before, after = params.shape[:along], params.shape[along + 1 :]
    rows = indices.reshape(*before[:batch], *[1] * (along - batch), -1, *[1] * len(after))
    return np.take_along_axis(params, rows, along).reshape(*before, *indices.shape[batch:], *after)


@shape_rule("GatherNd")
def gather_nd_shape(node: Node) -> PartialShape:
    params, (*batch, depth) = map(shape_of, node.inputs)
    return (*batch, *params[depth:]) if isinstance(depth, int) else None


def _coordinates(indices: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    depth = indices.shape[-1]
    require(0 < depth <= min(len(shape), _MAX_INDEX_DEPTH) and all(shape), "the indices do not fit")
    require_indices(indices, shape[:depth])
    return tuple(np.moveaxis(indices, -1, 0))


@kernel("GatherNd")
def gather_nd(node: Node, params: Array, indices: Array) -> Array:
    return params[_coordinates(indices, params.shape)]


@shape_rule("ScatterNd")
def scatter_nd_shape(node: Node) -> PartialShape:
    return elements_of(node.inputs[2])


def _scattered_sum(shape: tuple[int, ...], where: tuple[Array, ...], updates: Array) -> Array:
    require(updates.shape == where[0].shape + shape[len(where) :], "the updates have the wrong shape")

    def scatter(updates: Array) -> Array:
        result = np.zeros(shape, updates.dtype)
        np.add.at(result, where, updates)
        return result

    return add_up(scatter, updates)


@approximate_kernel("ScatterNd")
def scatter_nd(node: Node, indices: Array, updates: Array, sizes: Array) -> Array:
    require(indices.ndim >= 2, "the indices are not a matrix")
    shape = tuple(vector(sizes))
    return _scattered_sum(shape, _coordinates(indices, shape), updates)


@shape_rule(
    *(f"TensorScatter{kind}" for kind in ("Update", "Add", "Sub", "Min", "Max")),
    "TensorStridedSliceUpdate",
    "XlaDynamicUpdateSlice",
)
def updated_shape(node: Node) -> PartialShape:
    return node.inputs[0].shape


@kernel("TensorScatterUpdate", "TensorScatterMin", "TensorScatterMax")
@approximate_kernel("TensorScatterAdd", "TensorScatterSub")
def scatter_into(node: Node, x: Array, indices: Array, updates: Array) -> Array:
    require(indices.ndim >= 2, "the indices are not a matrix")
    where, action = _coordinates(indices, x.shape), node.op.removeprefix("TensorScatter")
    require(updates.shape == where[0].shape + x.shape[len(where) :], "the updates have the wrong shape")

    def scatter(function: np.ufunc, x: Array, updates: Array) -> Array:
        function.at(result := x.copy(), where, updates)
        return result

    if action in ("Add", "Sub"):
        require_kinds("fiu", x)
        return add_up(functools.partial(scatter, np.add), x, updates if action == "Add" else -updates)
    if action != "Update":
        require_kinds("fiu", x)
        require_ordered(x, updates)
        return scatter(np.minimum if action == "Min" else np.maximum, x, updates)
    (result := x.copy())[where] = updates
    require_reproducible(
        np.array_equal(result[where], updates), "an index is repeated, and TensorFlow fixes no order"
    )
    return result


@shape_rule("Where")
def where_shape(node: Node) -> PartialShape:
    return (None, node.inputs[0].rank)


@kernel("Where")
def where(node: Node, x: Array) -> Array:
    require_kinds("bfiu", x)
    require_normal(x)
    require(0 < x.ndim <= 5, "there is no kernel for this rank")
    return np.argwhere(x)


@shape_rule("Unique", "UniqueWithCounts")
def unique_shape(node: Node) -> list[PartialShape]:
    count = node.output.own_size(0)
    return [(count,), with_rank(node.inputs[0], 1), (count,)]


@kernel("Unique", "UniqueWithCounts")
def unique(node: Node, x: Array) -> list[Array]:
    require_kinds("fiuO", x)
    require_ordered(x)
    positions: dict[object, int] = {}
    indices = np.array([positions.setdefault(item, len(positions)) for item in vector(x)], np.int64)
    return [np.array(list(positions), x.dtype), indices, np.bincount(indices)][: len(node.outputs)]


@shape_rule("ListDiff")
def list_diff_shape(node: Node) -> list[PartialShape]:
    return [(node.output.own_size(0),)] * 2


@kernel("ListDiff")
def list_diff(node: Node, x: Array, y: Array) -> list[Array]:
    require_kinds("iuO", x, y)
    removed = set(vector(y))
    kept = np.flatnonzero([item not in removed for item in vector(x)])
    return [x[kept], kept]


@shape_rule("DynamicPartition")
def partition_shape(node: Node) -> list[PartialShape]:
    data, partitions = map(shape_of, node.inputs)
    return [(None, *data[len(partitions) :])] * len(node.outputs)


@kernel("DynamicPartition")
def partition(node: Node, data: Array, partitions: Array) -> list[Array]:
    require(partitions.shape == data.shape[: partitions.ndim] and data.size, "the shapes do not match")
    require_indices(partitions, len(node.outputs))
    return [data[partitions == index] for index in range(len(node.outputs))]


@shape_rule(*_STITCH)
def stitch_shape(node: Node) -> PartialShape:
    count = len(node.inputs) // 2
    indices, data = node.inputs[:count], node.inputs[count:]
    row = same_shape(
        part.shape[index.rank :]
        for index, part in zip(indices, data)
        if part.shape is not None and index.rank is not None
    )
    known = [array for array in map(known_array, indices) if array is not None]
    length = 1 + max(int(array.max(initial=-1)) for array in known) if len(known) == count else None
    return None if row is None else (length, *row)


@element_rule("DynamicStitch")
def stitch_elements(node: Node) -> Elements:
    count = len(node.inputs) // 2
    placed: dict[int, Size] = {}
    for index, part in zip(node.inputs[:count], node.inputs[count:]):
        placed.update(zip(array_of(index).reshape(-1).tolist(), elements_of(part), strict=True))
    return tuple(placed[position] for position in range(len(placed)))


@kernel("DynamicStitch")
def stitch(node: Node, *inputs: Array) -> Array:
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    row, positions = data[0].shape[indices[0].ndim :], np.unique(np.concatenate(indices, axis=None))
    require(np.array_equal(positions, np.arange(positions.size)), "a row would be left uninitialized")
    result = np.full((positions.size, *row), zero(data[0].dtype))
    for index, part in zip(indices, data, strict=True):
        require(part.shape == index.shape + row, "the data has the wrong shape")
        require_reproducible(np.unique(index).size == index.size, "an index is repeated")
        result[index.reshape(-1)] = part.reshape(index.size, *row)
    return result


@shape_rule("LowerBound", "UpperBound")
def bound_shape(node: Node) -> PartialShape:
    return with_rank(node.inputs[1], 2)


@kernel("LowerBound", "UpperBound")
def search_sorted(node: Node, rows: Array, values: Array) -> Array:
    require_kinds("fiu", rows, values)
    require_ordered(rows, values)
    require(rows.ndim == values.ndim == 2 and (rows[:, :-1] <= rows[:, 1:]).all(), "the rows are not sorted")
    side: Literal["left", "right"] = "left" if node.op == "LowerBound" else "right"
    found = [np.searchsorted(row, each, side) for row, each in zip(rows, values, strict=True)]
    return np.reshape(found, values.shape)


@kernel("Bucketize")
def bucketize(node: Node, x: Array) -> Array:
    boundaries = np.array(node.attr("boundaries"), np.float32)
    require(x.itemsize >= 4 and (boundaries[:-1] <= boundaries[1:]).all(), "the boundaries are not sorted")
    require_normal(x, boundaries)
    # TensorFlow compares integers with the boundaries as floats.
    return np.asarray(
        np.searchsorted(boundaries, x.astype(np.float32) if x.dtype.kind == "i" else x, "right")
    )


@shape_rule("XlaDynamicSlice")
def dynamic_slice_shape(node: Node) -> PartialShape:
    return elements_of(node.inputs[2])


@shape_rule("Bincount")
def bincount_shape(node: Node) -> PartialShape:
    return node.inputs[1].elements or (None,)


@shape_rule("DenseBincount")
def dense_bincount_shape(node: Node) -> PartialShape:
    return (*shape_of(node.inputs[0])[:-1], *(node.inputs[1].elements or (None,)))


@approximate_kernel("Bincount", "DenseBincount")
def bincount(node: Node, values: Array, size: Array, weights: Array) -> Array:
    require(scalar(size) >= 0 and (values >= 0).all(), "a value is negative")
    require(weights.size == 0 or weights.shape == values.shape, "the weights have another shape")
    require(node.op == "Bincount" or values.ndim in (1, 2), "the input is neither a vector nor a matrix")
    is_binary, has_rows = node.attr("binary_output", False), node.op != "Bincount" and values.ndim == 2
    terms = weights if weights.size and not is_binary else np.ones(values.shape, weights.dtype)
    counted = values < size
    where = (np.nonzero(counted)[0], values[counted]) if has_rows else (values[counted],)
    counts = _scattered_sum((*values.shape[:has_rows], scalar(size)), where, terms[counted])
    return np.minimum(counts, 1) if is_binary else counts
