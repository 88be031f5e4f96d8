"""Ops that place elements by index.

Of several updates to one place, TensorFlow adds all or keeps the last, and TensorRT's layer keeps any. So
unless the indices are known to differ, every index is compared with every place.
"""

import math

import numpy as np

from passes.ir import Node
from passes.trt.converters.gathering import require_in_range
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import NUMBERS, Arithmetic, converter, require

# The most elements of a result, which each update may have to visit.
_MAX_COMPARED = 2**16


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


@converter("UnsortedSegmentSum", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def segment_sum(net: Net, node: Node, x: Operand, segments: Operand, count: Operand) -> Operand:
    sizes = [*net.as_sizes(count, "the number of segments"), *net.sizes(x)[segments.rank :]]
    matches, rows = _compared(net, net.expand_dims(segments, [segments.rank]), x, sizes)
    return net.reshape(_sum_of_matches(net, matches, rows), sizes)


def _scatter(net: Net, node: Node, x: Operand, indices: Operand, updates: Operand, adds: bool) -> Operand:
    """If it `adds`, `x` must be zero."""
    require(node.attr("bad_indices_policy", "") != "IGNORE", "it ignores indices that are out of range")
    require(indices.rank >= 2, "the indices are not a list of vectors")
    depth = indices.static_size(-1, "the length of an index")
    require(0 < depth <= x.rank == updates.rank - indices.rank + 1 + depth, "the ranks do not fit")
    require_in_range(indices, x.shape[:depth])
    if _are_distinct(indices):
        tensors = map(net.tensor, (x, indices, updates))
        return net.result(net.add("scatter", *tensors, net.trt.ScatterMode.ND))

    sizes = net.sizes(x)
    matches, rows = _compared(net, indices, updates, sizes)
    if adds:
        return net.reshape(_sum_of_matches(net, matches, rows), sizes)
    last = net.reduce("MAX", net.where(matches, net.iota(net.size(rows, 0), np.int32), -1), [1])
    chosen = net.take(rows, net.binary("MAX", last, 0), 0)
    kept = net.reshape(x, net.sizes(chosen))
    return net.reshape(net.where(net.expand_dims(last < 0, [1]), kept, chosen), sizes)


def _are_distinct(indices: Operand) -> bool:
    if indices.array is None:
        return set(indices.shape[:-1]) == {1}
    rows = indices.array.reshape(-1, indices.array.shape[-1])
    return len(np.unique(rows, axis=0)) == len(rows)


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


def _sum_of_matches(net: Net, matches: Operand, rows: Operand) -> Operand:
    # A matrix product would round to TF32, and spread an infinite update to every place.
    return net.reduce("SUM", net.where(net.expand_dims(matches, [2]), rows, 0), [1])
