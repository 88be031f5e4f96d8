"""Ops that read a shape, or make a tensor from one."""

import math

import numpy as np

from passes.ir import Array, Node
from passes.ops.numerics import (
    add_up,
    approximate_kernel,
    kind,
    moved_elements,
    require_normal,
    scalar,
    vector,
    zero,
)
from passes.ops.registry import (
    CannotEvaluate,
    Elements,
    PartialShape,
    element_rule,
    kernel,
    require,
    shape_rule,
)
from passes.ops.sizes import (
    array_of,
    broadcast_shapes,
    elements_of,
    known_array,
    multiply,
    normalize_axis,
    shape_of,
    with_rank,
)

element_rule("Range", "BroadcastGradientArgs")(moved_elements(slice(0)))
element_rule("Fill")(moved_elements(slice(1, 2)))
element_rule("BroadcastTo")(moved_elements(slice(1)))


@shape_rule("Shape", "ShapeN")
def shape_shape(node: Node) -> list[PartialShape]:
    return [(value.rank,) for value in node.inputs]


@element_rule("Shape", "ShapeN")
def shape_elements(node: Node) -> list[Elements]:
    return [value.shape for value in node.inputs]


@kernel("Shape", "ShapeN")
def shape(node: Node, *inputs: Array) -> list[Array]:
    return [np.array(x.shape, node.output.dtype.numpy) for x in inputs]


@shape_rule("Size", "Rank")
def scalar_shape(node: Node) -> PartialShape:
    return ()


@element_rule("Size", "Rank")
def count_elements(node: Node) -> Elements:
    sizes = shape_of(node.inputs[0])
    return (multiply(*sizes) if node.op == "Size" else len(sizes),)


@kernel("Size", "Rank")
def count(node: Node, x: Array) -> int:
    return x.size if node.op == "Size" else x.ndim


@shape_rule("ZerosLike", "OnesLike")
def like_shape(node: Node) -> PartialShape:
    node.output.handle = node.inputs[0].handle
    return node.inputs[0].shape


@kernel("ZerosLike", "OnesLike")
def like(node: Node, x: Array) -> Array:
    require(node.op == "ZerosLike" or kind(x) != "O", "there is no kernel for this type")
    return np.broadcast_to(zero(x.dtype) if node.op == "ZerosLike" else np.ones((), x.dtype), x.shape)


@shape_rule("Fill", "Empty")
def fill_shape(node: Node) -> PartialShape:
    return elements_of(node.inputs[0])


@kernel("Fill")
def fill(node: Node, sizes: Array, value: Array) -> Array:
    require(value.ndim == 0, "the value is not a scalar")
    return np.broadcast_to(value, vector(sizes))


@shape_rule("BroadcastTo")
def broadcast_to_shape(node: Node) -> PartialShape:
    sizes, given = elements_of(node.inputs[1]), node.inputs[0].shape or ()
    padded = (1,) * (len(sizes) - len(given)) + given
    return tuple(
        old if isinstance(old, int) and old > 1 and new is None else new for old, new in zip(padded, sizes)
    )


@kernel("BroadcastTo")
def broadcast_to(node: Node, x: Array, sizes: Array) -> Array:
    return np.broadcast_to(x, vector(sizes))


@shape_rule("BroadcastArgs")
def broadcast_args_shape(node: Node) -> PartialShape:
    return (max(len(elements_of(value)) for value in node.inputs),)


@element_rule("BroadcastArgs")
def broadcast_args_elements(node: Node) -> Elements:
    return broadcast_shapes(*map(elements_of, node.inputs))


@kernel("BroadcastArgs")
def broadcast_args(node: Node, a: Array, b: Array) -> Array:
    return np.array(np.broadcast_shapes(vector(a), vector(b)), np.int64)


@shape_rule("BroadcastGradientArgs")
def gradient_args_shape(node: Node) -> list[PartialShape]:
    a, b = map(known_array, node.inputs)
    if a is None or b is None:
        return [(None,), (None,)]
    return [axes.shape for axes in broadcast_gradient_args(node, a, b)]


@kernel("BroadcastGradientArgs")
def broadcast_gradient_args(node: Node, a: Array, b: Array) -> list[Array]:
    rank = len(np.broadcast_shapes(vector(a), vector(b)))
    if np.array_equal(a, b):
        return [np.zeros(0, a.dtype)] * 2
    return [np.flatnonzero(np.pad(x, (rank - len(x), 0), constant_values=1) == 1) for x in (a, b)]


@shape_rule("EnsureShape")
def ensured_shape(node: Node) -> PartialShape:
    dims = node.attr("shape").dims
    if dims is None:
        return node.inputs[0].shape
    return tuple(old if new is None else new for old, new in zip(with_rank(node.inputs[0], len(dims)), dims))


@kernel("EnsureShape")
def ensure_shape(node: Node, x: Array) -> Array:
    dims = node.attr("shape").dims
    matches = dims is None or all(wanted in (None, size) for wanted, size in zip(dims, x.shape, strict=True))
    require(matches, "the shape is not the promised one")
    return x


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = scalar(start), scalar(limit), scalar(delta)
    require(step != 0 and (first <= last if step > 0 else first >= last), "the range is invalid")
    if kind(start) == "i":
        require(abs(last - first) + abs(step) <= np.iinfo(start.dtype).max, "the range overflows")
        return len(range(first, last, step))
    require(kind(start) == "f" and start.itemsize >= 4, "there is no kernel for this type")
    require_normal(start, limit, delta)
    # Versions of TensorFlow divide in different orders and precisions.
    with np.errstate(all="ignore"):
        spans = ((last - first) / step, (limit - start) / delta, limit / delta - start / delta)
    lengths = {math.ceil(abs(span)) for span in spans}
    require(len(lengths) == 1, "the length depends on rounding")
    return lengths.pop()


@shape_rule("Range")
def range_shape(node: Node) -> PartialShape:
    start, limit, delta = node.inputs
    if any(known_array(value) is None for value in node.inputs):
        return limit.elements or (None,) if start.elements == (0,) and delta.elements == (1,) else (None,)
    try:
        return (_range_length(*map(array_of, node.inputs)),)
    except CannotEvaluate:
        return (None,)


@approximate_kernel("Range")
def range_(node: Node, start: Array, limit: Array, delta: Array) -> Array:
    result: Array = start + np.arange(_range_length(start, limit, delta)).astype(start.dtype) * delta
    return result


@shape_rule("LinSpace")
def linspace_shape(node: Node) -> PartialShape:
    return node.inputs[2].elements or (None,)


@approximate_kernel("LinSpace")
def linspace(node: Node, start: Array, stop: Array, count: Array) -> Array:
    require(kind(start) == "f" and start.ndim == stop.ndim == 0 and scalar(count) > 0, "invalid operands")
    return add_up(lambda start, stop: np.linspace(start, stop, scalar(count)), start, stop)


@shape_rule("OneHot")
def one_hot_shape(node: Node) -> PartialShape:
    sizes = shape_of(node.inputs[0])
    axis = normalize_axis(node.attr("axis"), len(sizes) + 1)
    return (*sizes[:axis], *(node.inputs[1].elements or (None,)), *sizes[axis:])


@kernel("OneHot")
def one_hot(node: Node, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    require(node.attr("axis") >= -1 and scalar(depth) >= 0 and on.ndim == off.ndim == 0, "invalid operands")
    require(indices.size, "there are no indices")
    return np.moveaxis(
        np.where(indices[..., None] == np.arange(scalar(depth)), on, off), -1, node.attr("axis")
    )
