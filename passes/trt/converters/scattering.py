"""Ops that place elements by index.

Of several updates to one place, TensorFlow adds all or keeps the last, and TensorRT's layer keeps any. So
unless the indices are known to differ, every index is compared with every place.
"""

import math

import numpy as np

from bindings import numpy_types
from passes.ir import Node, Value
from passes.ops import traits
from passes.trt.converters.gathering import clamped, require_in_range
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import INTEGERS, NUMBERS, Arithmetic, converter, require

# The most elements of a result, which each update may have to visit.
_MAX_COMPARED = 2**16
_SEGMENT_REDUCTIONS = [f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min")]
_KEEPING_POSITIONS = frozenset({*traits.PASS_THROUGH, "Cast", "ExpandDims", "Reshape", "Squeeze"})


@converter("ScatterNd", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def scatter_into_zeros(net: Net, node: Node, indices: Operand, updates: Operand, shape: Operand) -> Operand:
    zeros = net.broadcast_to(net.constant(0, updates.dtype), net.as_sizes(shape, "the shape"))
    return _scatter(net, node, zeros, indices, updates, adds=True)


@converter("TensorScatterAdd", "TensorScatterSub", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def scatter_add(net: Net, node: Node, x: Operand, indices: Operand, updates: Operand) -> Operand:
    zeros = net.broadcast_to(net.constant(0, x.dtype), net.sizes(x))
    change = _scatter(net, node, zeros, indices, updates, adds=True)
    return x + change if node.op == "TensorScatterAdd" else x - change


@converter("TensorScatterUpdate", dtypes=NUMBERS)
def scatter_update(net: Net, node: Node, x: Operand, indices: Operand, updates: Operand) -> Operand:
    return _scatter(net, node, x, indices, updates, adds=False)


@converter(*_SEGMENT_REDUCTIONS, dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def segment_reduction(net: Net, node: Node, x: Operand, segments: Operand, count: Operand) -> Operand:
    sizes = [*net.as_sizes(count, "the number of segments"), *net.sizes(x)[segments.rank :]]
    matches, rows = _compared(net, net.expand_dims(segments, [segments.rank]), x, sizes)
    operation = node.op.removeprefix("UnsortedSegment").upper()
    return net.reshape(_reduce_matches(net, operation, matches, rows), sizes)


@converter("DenseBincount", "Bincount", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def count_values(net: Net, node: Node, x: Operand, size: Operand, weights: Operand) -> Operand:
    """Keras's multi-hot and count encodings."""
    bins = net.as_size(size, 0, "the number of bins")
    require(isinstance(bins, int) and 0 < bins <= _MAX_COMPARED, f"it may have over {_MAX_COMPARED} bins")
    require(node.op == "Bincount" or x.rank in (1, 2), "the input is neither a vector nor a matrix")
    has_weights, is_binary = 0 not in weights.shape, node.attr("binary_output", False)
    amounts = weights if has_weights and not is_binary else net.constant([1], weights.dtype)
    if node.op == "Bincount":
        x, amounts = net.reshape(x, [-1]), net.reshape(amounts, [-1])
    matches = net.equal(net.expand_dims(x, [x.rank]), net.iota(bins, x.dtype))
    terms = net.where(matches, net.expand_dims(amounts, [amounts.rank]), 0)
    return net.reduce("MAX" if is_binary else "SUM", terms, [-2])


def _scatter(net: Net, node: Node, x: Operand, indices: Operand, updates: Operand, adds: bool) -> Operand:
    """If it `adds`, `x` must be zero."""
    require(node.attr("bad_indices_policy", "") != "IGNORE", "it ignores indices that are out of range")
    require(indices.rank >= 2, "the indices are not a list of vectors")
    depth = indices.static_size(-1, "the length of an index")
    require(0 < depth <= x.rank == updates.rank - indices.rank + 1 + depth, "the ranks do not fit")
    require_in_range(indices, x.shape[:depth])
    source = node.inputs[0 if node.op == "ScatterNd" else 1]
    if _are_distinct(indices) or _count_rows(source) or (depth == 1 and _are_pooled_positions(source)):
        tensors = map(net.tensor, (x, clamped(net, indices, net.sizes(x)[:depth]), updates))
        return net.result(net.add("scatter", *tensors, net.trt.ScatterMode.ND))

    sizes = net.sizes(x)
    matches, rows = _compared(net, indices, updates, sizes)
    if adds:
        return net.reshape(_reduce_matches(net, "SUM", matches, rows), sizes)
    last = net.reduce("MAX", net.where(matches, net.iota(net.size(rows, 0), np.int32), -1), [1])
    chosen = net.take(rows, net.binary("MAX", last, 0), 0)
    kept = net.reshape(x, net.sizes(chosen))
    return net.reshape(net.where(net.expand_dims(last < 0, [1]), kept, chosen), sizes)


def _are_distinct(indices: Operand) -> bool:
    if indices.array is None:
        return set(indices.shape[:-1]) == {1}
    rows = indices.array.reshape(-1, indices.array.shape[-1])
    return len(np.unique(rows, axis=0)) == len(rows)


def _count_rows(indices: Value) -> bool:
    """Whether one of their columns never repeats, as in `stack([range(batch), positions], -1)`."""
    node = indices.node
    if node.op != "Pack" or indices.rank != 2 or node.attr("axis") not in (1, -1):
        return False
    known = [column.constant for column in node.inputs if column.constant is not None]
    has_range = any(column.node.op == "Range" for column in node.inputs)
    return has_range or any(np.unique(column).size == column.size for column in known)


def _compared(net: Net, indices: Operand, updates: Operand, sizes: list[Size]) -> tuple[Operand, Operand]:
    """Whether each place (a row) is meant by each index (a column), and a row of updates for each index."""
    known = [size for size in sizes if isinstance(size, int)]
    is_small = len(known) == len(sizes) and 0 < math.prod(known) <= _MAX_COMPARED
    require(is_small, f"indices may repeat, and the result may have over {_MAX_COMPARED} elements")
    depth = indices.static_size(-1, "the length of an index")
    steps = net.constant([math.prod(known[axis + 1 : depth]) for axis in range(depth)], indices.dtype)
    flat = net.reduce("SUM", net.reshape(indices, [-1, depth]) * steps, [1])
    places = net.expand_dims(net.iota(math.prod(known[:depth]), indices.dtype), [1])
    return net.equal(places, flat), net.reshape(updates, [-1, math.prod(known[depth:])])


def _reduce_matches(net: Net, operation: str, matches: Operand, rows: Operand) -> Operand:
    limits = numpy_types.float_limits(rows.dtype) if rows.is_floating else np.iinfo(rows.dtype)
    neutral = net.constant({"SUM": 0, "PROD": 1, "MAX": limits.min, "MIN": limits.max}[operation], rows.dtype)
    # A matrix product would round to TF32, and spread an infinite update to every place.
    result = net.reduce(operation, net.where(net.expand_dims(matches, [2]), rows, neutral), [1])
    # TensorFlow starts from the end of the finite range, even in a segment that has every row.
    return net.binary(operation, result, neutral) if operation in ("MAX", "MIN") else result


def _are_pooled_positions(indices: Value) -> bool:
    """Whether they are where a pool with disjoint windows found its maxima, as in SegNet's unpooling."""
    node = indices.node
    while node.op in _KEEPING_POSITIONS and node.output.dtype in INTEGERS:
        node = (indices := node.inputs[0]).node
    if node.op != "MaxPoolWithArgmax" or indices.index != 1:
        return False
    is_across_batch = node.attr("include_batch_in_index") or (indices.shape or ())[:1] == (1,)
    return is_across_batch and all(
        size <= step for size, step in zip(node.attr("ksize"), node.attr("strides"))
    )
