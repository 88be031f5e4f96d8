"""Sparse and ragged tensors."""

import math

import numpy as np

from passes.ir import Array, Node
from passes.ops.numerics import add_up, approximate_kernel, require_indices, require_kinds, vector
from passes.ops.registry import PartialShape, kernel, require, shape_rule
from passes.ops.sizes import elements_of, shape_of, with_rank


def _positions(indices: Array, shape: list[int]) -> Array:
    """Of each element of a sparse tensor, in the flattened dense one."""
    require(shape and indices.ndim == 2 and indices.shape[1] == len(shape), "the indices do not fit")
    require_indices(indices, shape)
    return np.asarray(np.ravel_multi_index(tuple(indices.T), shape)) if len(indices) else np.zeros(0, int)


@shape_rule("SparseToDense")
def dense_shape(node: Node) -> PartialShape:
    return elements_of(node.inputs[1])


@kernel("SparseToDense")
def to_dense(node: Node, indices: Array, sizes: Array, values: Array, default: Array) -> Array:
    positions = _positions(indices.reshape(-1, 1) if indices.ndim < 2 else indices, shape := vector(sizes))
    require(values.shape in ((), positions.shape) and default.ndim == 0, "the values do not suit the indices")
    ordered = positions if node.attr("validate_indices") else np.sort(positions)
    require((ordered[:-1] < ordered[1:]).all(), "the indices repeat or are out of order")
    (dense := np.full(math.prod(shape), default))[positions] = values
    return dense.reshape(shape)


@shape_rule("SparseReshape")
def reshape_shapes(node: Node) -> list[PartialShape]:
    rank = with_rank(node.inputs[2], 1)
    return [(with_rank(node.inputs[0], 2)[0], *rank), rank]


@kernel("SparseReshape")
def reshape(node: Node, indices: Array, old: Array, new: Array) -> list[Array]:
    positions, total, shape = _positions(indices, vector(old)), math.prod(vector(old)), vector(new)
    if shape.count(-1) == 1:
        shape[shape.index(-1)] = total // -math.prod(shape)
    require(shape and min(shape) >= 0 and math.prod(shape) == total, "the shapes differ in size")
    moved = np.unravel_index(positions, shape) if len(positions) else [positions] * len(shape)
    return [np.stack(moved, 1), np.array(shape)]


@shape_rule("SparseFillEmptyRows")
def filled_shapes(node: Node) -> list[PartialShape]:
    (given, rank), count = with_rank(node.inputs[0], 2), node.output.own_size(0)
    return [(count, rank), (count,), (None,), (given,)]


@kernel("SparseFillEmptyRows")
def fill_empty_rows(node: Node, indices: Array, values: Array, sizes: Array, default: Array) -> list[Array]:
    shape = vector(sizes)
    require(
        indices.shape == (len(values), len(shape)) and values.ndim == 1 > default.ndim, "invalid operands"
    )
    require_indices(indices[:, 0], shape[0])
    is_empty = np.bincount(indices[:, 0], minlength=shape[0]) == 0
    added = np.zeros((is_empty.sum(), len(shape)), indices.dtype)
    added[:, 0] = np.flatnonzero(is_empty)
    every, filled = np.concatenate([indices, added]), np.concatenate([values, np.full(len(added), default)])
    order = np.argsort(every[:, 0], kind="stable")
    return [every[order], filled[order], is_empty, np.argsort(order)[: len(values)]]


@shape_rule("SparseTensorDenseMatMul")
def product_shape(node: Node) -> PartialShape:
    sparse, dense = node.inputs[2].elements or (None, None), with_rank(node.inputs[3], 2)
    return sparse[node.attr("adjoint_a")], dense[not node.attr("adjoint_b")]


@approximate_kernel("SparseTensorDenseMatMul")
def product(node: Node, indices: Array, values: Array, sizes: Array, dense: Array) -> Array:
    _positions(indices, shape := vector(sizes))
    direction, dense = -1 if node.attr("adjoint_a") else 1, dense.T if node.attr("adjoint_b") else dense
    (rows, inner), (height, depth) = indices.T[::direction], shape[::direction]
    require(dense.ndim == 2 and len(dense) == depth and values.shape == rows.shape, "the shapes do not match")

    def multiply(values: Array, chosen: Array) -> Array:
        np.add.at(result := np.zeros((height, dense.shape[1]), values.dtype), rows, values[:, None] * chosen)
        return result

    return add_up(multiply, values, dense[inner])


@shape_rule("RaggedTensorToTensor")
def padded_shape(node: Node) -> PartialShape:
    partitions = [each for each in node.attr("row_partition_types") if each != "FIRST_DIM_SIZE"]
    sizes = (None, *[None] * len(partitions), *shape_of(node.inputs[1])[1:])
    # A scalar asks for no size in particular, and so does -1 in a vector.
    wanted = elements_of(node.inputs[0]) if node.inputs[0].shape == (len(sizes),) else sizes
    return tuple(size if asked in (None, -1) else asked for size, asked in zip(sizes, wanted))


@kernel("RaggedTensorToTensor")
def pad_rows(node: Node, wanted: Array, values: Array, default: Array, *partitions: Array) -> Array:
    forms = list(node.attr("row_partition_types"))
    has_count = forms[0] == "FIRST_DIM_SIZE"
    sizes = [partitions[0].item() if has_count else len(partitions[0]) - 1]
    # The coordinates of each row of the next level, and at last of each value.
    places = [np.arange(sizes[0])]
    for form, partition in zip(forms[has_count:], partitions[has_count:]):
        require(partition.ndim == 1 and (np.diff(partition) >= 0).all(), "a partition is not sorted")
        if form == "ROW_SPLITS":
            require(len(partition) == len(places[0]) + 1 and partition[0] == 0, "the splits do not fit")
            partition = np.repeat(np.arange(len(places[0])), np.diff(partition))
        require_indices(partition, len(places[0]))
        columns = np.arange(len(partition)) - np.searchsorted(partition, partition)
        places = [*(each[partition] for each in places), columns]
        sizes.append(int(columns.max(initial=-1)) + 1)
    require(len(values) == len(places[0]) and default.ndim < values.ndim, "the values do not fit")
    sizes += values.shape[1:]
    asked = vector(wanted) if wanted.ndim else [wanted.item()] * len(sizes)
    shape = [size if given == -1 else given for size, given in zip(sizes, asked, strict=True)]
    require(tuple(shape[len(places) :]) == values.shape[1:], "the values have another shape")
    kept = np.all([each < size for each, size in zip(places, shape)], 0)
    (dense := np.full(shape, default))[tuple(each[kept] for each in places)] = values[kept]
    return dense


@shape_rule("RaggedRange")
def ranges_shapes(node: Node) -> list[PartialShape]:
    return [(None,), (None,)]


@kernel("RaggedRange")
def ranges(node: Node, *bounds: Array) -> list[Array]:
    require_kinds("i", *bounds)
    require(len({x.shape for x in bounds} - {()}) <= 1 >= max(x.ndim for x in bounds), "the shapes differ")
    starts, limits, steps = (np.atleast_1d(x).astype(np.int64) for x in np.broadcast_arrays(*bounds))
    require(steps.all() and np.abs([starts, limits]).max(initial=0) < 2**30, "a range is invalid or vast")
    lengths = np.maximum(-((starts - limits) // steps), 0)
    splits = np.concatenate([[0], np.cumsum(lengths)])
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return [splits, starts[rows] + (np.arange(splits[-1]) - splits[rows]) * steps[rows]]
