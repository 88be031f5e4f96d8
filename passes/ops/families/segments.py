"""Reductions over segments of rows, as embedding bags and graph networks use them."""

import numpy as np

from bindings import numpy_types
from passes.ir import Array, Node
from passes.ops.numerics import (
    accumulate,
    add_up,
    approximate_kernel,
    kind,
    require_indices,
    require_kinds,
    require_ordered,
    scalar,
)
from passes.ops.registry import PartialShape, kernel, require, shape_rule
from passes.ops.reproducibility import require_reproducible
from passes.ops.sizes import shape_of

_UNSORTED = [f"UnsortedSegment{name}" for name in ("Sum", "Prod", "Min", "Max")]
_SORTED = [f"Segment{name}" for name in ("Sum", "Prod", "Min", "Max", "Mean")]
_SPARSE = [f"SparseSegment{name}" for name in ("Sum", "Mean", "SqrtN")]
_COUNTED = [f"{op}WithNumSegments" for op in _SPARSE]


@shape_rule(*_UNSORTED)
def unsorted_shape(node: Node) -> PartialShape:
    data, ids, count = node.inputs
    return (*(count.elements or (None,)), *shape_of(data)[len(shape_of(ids)) :])


@shape_rule(*_SORTED, *_SPARSE, *_COUNTED)
def sorted_shape(node: Node) -> PartialShape:
    count = node.inputs[3].elements if node.op in _COUNTED else None
    return (*(count or (None,)), *shape_of(node.inputs[0])[1:])


def _reduce(node: Node, rows: Array, ids: Array, count: int) -> Array:
    """An empty segment gives the neutral element, or the end of the type's range."""
    require_kinds("fiu", rows)
    require_indices(ids, count)
    name = node.op.partition("Segment")[2].removesuffix("WithNumSegments")

    def combine(function: np.ufunc, start: object, rows: Array) -> Array:
        function.at(result := np.full((count, *rows.shape[1:]), start, rows.dtype), ids, rows)
        return result

    if name in ("Min", "Max"):
        require_ordered(rows)
        require_reproducible(
            kind(rows) != "f" or np.isfinite(rows).all(), "kernels differ about an infinite segment"
        )
        limits = numpy_types.float_limits(rows.dtype) if kind(rows) == "f" else np.iinfo(rows.dtype)
        return (
            combine(np.minimum, limits.max, rows) if name == "Min" else combine(np.maximum, limits.min, rows)
        )
    if name == "Prod":
        require_reproducible(
            kind(rows) != "f" or len(rows) <= 4, "a partial product may overflow or underflow"
        )
        return accumulate(lambda x: combine(np.multiply, 1, x), rows)
    if name == "Sum":
        return add_up(lambda x: combine(np.add, 0, x), rows)
    require_kinds("f", rows)
    sizes = np.maximum(np.bincount(ids, minlength=count), 1).reshape(-1, *[1] * (rows.ndim - 1))
    return add_up(lambda x: combine(np.add, 0, x) / (sizes if name == "Mean" else np.sqrt(sizes)), rows)


@kernel("UnsortedSegmentMin", "UnsortedSegmentMax")
@approximate_kernel("UnsortedSegmentSum", "UnsortedSegmentProd")
def unsorted(node: Node, data: Array, ids: Array, count: Array) -> Array:
    require(ids.shape == data.shape[: ids.ndim], "the ids do not suit the data")
    # A negative id drops its row.
    return _reduce(node, data[ids >= 0], ids[ids >= 0], scalar(count))


@kernel("SegmentMin", "SegmentMax")
@approximate_kernel("SegmentSum", "SegmentProd", "SegmentMean")
def in_order(node: Node, data: Array, ids: Array, count: Array | None = None) -> Array:
    require(ids.shape == data.shape[:1] != () and (ids[:-1] <= ids[1:]).all(), "the ids are not sorted")
    result = _reduce(node, data, ids, int(ids.max(initial=-1)) + 1 if count is None else scalar(count))
    if node.op in ("SegmentMin", "SegmentMax"):
        result[np.bincount(ids, minlength=len(result)) == 0] = 0
    return result


@approximate_kernel(*_SPARSE, *_COUNTED)
def of_chosen_rows(node: Node, data: Array, indices: Array, ids: Array, count: Array | None = None) -> Array:
    require(indices.ndim == 1 and data.ndim, "the indices are not a vector")
    require_indices(indices, len(data))
    return np.asarray(in_order(node, data[indices], ids, count))
