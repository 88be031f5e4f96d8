"""Ops that combine or rank the elements along axes."""

import math

import numpy as np

from passes.ir import DType, Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import BYTES, FLOATS, INTEGERS, NUMBERS, Arithmetic, converter, require

_MAX_TOP_K = 3840
# Each value is compared with every element of its row.
_MAX_SEARCHED = 4096
_ORDERED = (*NUMBERS, *BYTES)


def _axes(x: Operand, axes: Operand) -> list[int]:
    named = [x.axis(axis) for axis in axes.constant("the list of axes").flat]
    require(len(set(named)) == len(named), "an axis is named twice")
    require(all(x.shape[axis] != 0 for axis in named), "it reduces an empty axis")
    return named


def _reduce(net: Net, node: Node, operation: str, x: Operand, axes: Operand) -> Operand:
    return net.reduce(operation, x, _axes(x, axes), node.attr("keep_dims"))


def _widened(net: Net, x: Operand) -> Operand:
    """Sums of 16-bit floats are made in float32."""
    return net.cast(x, np.float32) if x.is_floating else x


@converter("Sum", "Prod", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def accumulate(net: Net, node: Node, x: Operand, axes: Operand) -> Operand:
    return _reduce(net, node, node.op.upper(), _widened(net, x), axes)


@converter("Max", "Min", dtypes=_ORDERED)
def extreme(net: Net, node: Node, x: Operand, axes: Operand) -> Operand:
    result = _reduce(net, node, node.op.upper(), x, axes)
    if node.output.dtype not in FLOATS:
        return result
    # TensorRT skips NaN.
    has_nan = _reduce(net, node, "MAX", net.cast(net.unary("ISNAN", x), x.dtype), axes) > 0
    return net.where(has_nan, math.nan, result)


@converter("Mean", dtypes=NUMBERS, arithmetic=Arithmetic.BOUNDED)
def mean(net: Net, node: Node, x: Operand, axes: Operand) -> Operand:
    if x.is_floating:
        return _reduce(net, node, "AVG", _widened(net, x), axes)
    count = net.vector([math.prod(net.size(x, axis) for axis in _axes(x, axes))])
    return _reduce(net, node, "SUM", net.cast(x, np.int64), axes) / net.reshape(count, [])


@converter("Any", "All", dtypes=[DType.BOOL])
def quantify(net: Net, node: Node, x: Operand, axes: Operand) -> Operand:
    # TensorRT does not reduce booleans.
    witnesses = net.cast(x if node.op == "Any" else ~x, np.int32)
    found = _reduce(net, node, "MAX", witnesses, axes) > 0
    return found if node.op == "Any" else ~found


@converter("EuclideanNorm", arithmetic=Arithmetic.WIDE)
def euclidean_norm(net: Net, node: Node, x: Operand, axes: Operand) -> Operand:
    x = _widened(net, x)
    return net.unary("SQRT", _reduce(net, node, "SUM", x * x, axes))


@converter("L2Loss", arithmetic=Arithmetic.WIDE)
def half_sum_of_squares(net: Net, node: Node, x: Operand) -> Operand:
    x = _widened(net, x)
    return net.reduce("SUM", x * x, range(x.rank)) * 0.5


@converter("Cumsum", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def running_sum(net: Net, node: Node, x: Operand, axis: Operand) -> Operand:
    position = net.constant(x.position(axis.constant("the axis").item()), np.int32)
    layer = net.add(
        "cumulative",
        net.held(x),
        net.tensor(position),
        net.trt.CumulativeOperation.SUM,
        node.attr("exclusive"),
        node.attr("reverse"),
    )
    return net.result(layer, x.layout)


@converter("Cumprod", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def running_product(net: Net, node: Node, x: Operand, axis: Operand) -> Operand:
    """TensorRT scans only sums. Each step here doubles the number of factors."""
    (along,) = _axes(x, axis)
    length, direction = x.static_size(along, "the length of the axis"), 1 if node.attr("reverse") else -1

    def shifted(y: Operand, distance: int) -> Operand:
        starts = [direction * distance * (each == along) for each in range(y.rank)]
        return net.slice(y, starts, net.sizes(y), mode="FILL", fill=1)

    x = shifted(_widened(net, x), int(node.attr("exclusive")))
    for step in range((length - 1).bit_length()):
        x = x * shifted(x, 2**step)
    return x


@converter("ArgMax", "ArgMin", dtypes=(*_ORDERED, DType.BOOL))
def position_of_extreme(net: Net, node: Node, x: Operand, axis: Operand) -> Operand:
    (along,) = _axes(x, axis)
    x = net.cast(x, np.float32) if x.dtype == np.bool_ else x
    _, indices = _top(net, node.op.removeprefix("Arg").upper(), x, 1, along)
    return net.squeeze(indices, [along])


@converter("TopKV2", dtypes=_ORDERED)
def top_k(net: Net, node: Node, x: Operand, k: Operand) -> list[Operand]:
    count = k.constant("k").item()
    require(0 < count <= min(_MAX_TOP_K, x.shape[-1] or count), f"k is 0, too large or above {_MAX_TOP_K}")
    # TensorFlow promises no order then, but a model may have come to depend on the one that it gives.
    require(node.attr("sorted") or count == 1, "its result is not sorted")
    return _top(net, "MAX", x, count, x.axis(-1))


def _top(net: Net, operation: str, x: Operand, count: int, axis: int) -> list[Operand]:
    if x.rank == 1:
        return [net.squeeze(y, [0]) for y in _top(net, operation, net.expand_dims(x, [0]), count, 1)]
    kind = getattr(net.trt.TopKOperation, operation)
    layer = net.add("topk", net.held(x), kind, count, net.axes_mask(x, [axis]))
    return [net.result(layer, x.layout, index) for index in range(2)]


@converter("InTopK", "InTopKV2", dtypes=NUMBERS)
def is_in_top_k(net: Net, node: Node, scores: Operand, targets: Operand, k: Operand | None = None) -> Operand:
    require(scores.rank == 2 and targets.rank == 1, "the ranks are wrong")
    is_target = net.equal(net.expand_dims(targets, [1]), net.iota(net.size(scores, 1), targets.dtype))
    own = net.reduce("SUM", net.where(is_target, scores, 0), [1], keep_dims=True)
    is_valid = ~(net.unary("ISNAN", scores) | net.unary("ISINF", scores))
    better, named, invalid = (
        net.reduce("SUM", net.cast(each, targets.dtype), [1]) for each in (scores > own, is_target, ~is_valid)
    )
    return (better < (node.attr("k") if k is None else k)) & (named > 0) & (invalid < 1)


@converter("Bucketize", dtypes=[DType.FLOAT32, *INTEGERS], arithmetic=Arithmetic.WIDE)
def bucketize(net: Net, node: Node, x: Operand) -> Operand:
    boundaries = node.attr("boundaries")
    require(boundaries and list(boundaries) == sorted(boundaries), "the boundaries are empty or unsorted")
    x = net.cast(x, np.float32)
    is_past = ~(net.expand_dims(x, [x.rank]) < net.constant(boundaries, x.dtype))
    return net.reduce("SUM", net.cast(is_past, np.int32), [-1])


@converter("LowerBound", "UpperBound", dtypes=NUMBERS, arithmetic=Arithmetic.WIDE)
def search_sorted(net: Net, node: Node, rows: Operand, values: Operand) -> Operand:
    require(rows.rank == values.rank == 2, "the operands are not matrices")
    is_short = rows.static_size(1, "the length of the sorted rows") <= _MAX_SEARCHED
    require(is_short, f"the sorted rows have over {_MAX_SEARCHED} elements")
    rows, values = net.expand_dims(rows, [1]), net.expand_dims(values, [2])
    is_past = rows < values if node.op == "LowerBound" else ~(values < rows)
    return net.reduce("SUM", net.cast(is_past, np.int32), [2])
