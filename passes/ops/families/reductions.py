"""Ops that combine or rank the elements along some axes."""

import math
from collections.abc import Iterable

import numpy as np

from passes.ir import Array, Node
from passes.ops.numerics import (
    accumulate,
    add_up,
    approximate_kernel,
    kind,
    require_indices,
    require_kinds,
    require_normal,
    require_ordered,
    scalar,
)
from passes.ops.registry import Elements, PartialShape, element_rule, kernel, require, shape_rule
from passes.ops.reproducibility import is_demanded, require_reproducible
from passes.ops.sizes import elements_of, known_int, known_ints, multiply, normalize_axis, replaced, shape_of


def _axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(normalize_axis(axis, rank) for axis in axes)


@shape_rule("Sum", "Prod", "Mean", "Max", "Min", "All", "Any", "EuclideanNorm")
def reduction_shape(node: Node) -> PartialShape:
    sizes, given = shape_of(node.inputs[0]), known_ints(node.inputs[1])
    if given is None:
        if node.attr("keep_dims"):
            return tuple(1 if size == 1 else None for size in sizes)
        # Older versions of TensorFlow accept an axis twice.
        return (None,) * (len(sizes) - 1) if len(elements_of(node.inputs[1])) == 1 else None
    axes = _axes(given, len(sizes))
    if node.attr("keep_dims"):
        return tuple([1 if axis in axes else size for axis, size in enumerate(sizes)])
    return tuple([size for axis, size in enumerate(sizes) if axis not in axes])


@element_rule("Prod")
def product_elements(node: Node) -> Elements:
    x, axes = node.inputs
    return (multiply(*x.elements),) if x.elements is not None and axes.elements in ((0,), (-1,)) else None


def _reduce(node: Node, function: np.ufunc, x: Array, axes: Array) -> Array:
    require(axes.ndim <= 1, "the axes are not a vector")
    chosen = _axes(axes.reshape(-1).tolist(), x.ndim)
    return np.asarray(function.reduce(x, chosen, x.dtype, keepdims=node.attr("keep_dims")))


@approximate_kernel("Sum")
def total(node: Node, x: Array, axes: Array) -> Array:
    return add_up(lambda x: _reduce(node, np.add, x, axes), x)


@approximate_kernel("Prod")
def product(node: Node, x: Array, axes: Array) -> Array:
    def multiply_all(x: Array) -> Array:
        if kind(x) == "f":
            exponents = _reduce(node, np.add, np.abs(np.log2(np.abs(np.where(x == 0, 1, x)))), axes)
            require_reproducible(
                exponents.max(initial=0) < 120, "a partial product may overflow or underflow"
            )
        return _reduce(node, np.multiply, x, axes)

    return accumulate(multiply_all, x)


@approximate_kernel("Mean")
def mean(node: Node, x: Array, axes: Array) -> Array:
    count = math.prod(x.shape[axis] for axis in axes.flat)
    require_reproducible(count, "there is nothing to average")
    if kind(x) == "f":
        return add_up(lambda x: _reduce(node, np.add, x, axes) / count, x)
    require_kinds("i", x)
    require(count, "there is nothing to average")
    largest = max(int(x.max(initial=1)), -int(x.min(initial=0)))
    require(largest * count <= np.iinfo(x.dtype).max, "the sum may overflow")
    sums = _reduce(node, np.add, x, axes)
    return np.asarray((sums - np.fmod(sums, count)) // count)


@kernel("Max", "Min")
def extreme(node: Node, x: Array, axes: Array) -> Array:
    require_kinds("fiu", x)
    require_ordered(x)
    if not x.size and not is_demanded.get():
        limits = (-np.inf, np.inf) if kind(x) == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return np.full_like(_reduce(node, np.add, x, axes), limits[node.op == "Min"])
    return _reduce(node, np.maximum if node.op == "Max" else np.minimum, x, axes)


@kernel("All", "Any")
def logical(node: Node, x: Array, axes: Array) -> Array:
    return _reduce(node, np.logical_and if node.op == "All" else np.logical_or, x, axes)


@shape_rule("ArgMax", "ArgMin")
def arg_shape(node: Node) -> PartialShape:
    sizes, axis = shape_of(node.inputs[0]), known_int(node.inputs[1])
    return (None,) * (len(sizes) - 1) if axis is None else replaced(sizes, axis)


@kernel("ArgMax", "ArgMin")
def arg_extreme(node: Node, x: Array, axis: Array) -> Array:
    require_kinds("fiu", x)
    require_ordered(x)
    require(0 < x.ndim <= 7, "the rank is unusual")
    require_reproducible(kind(x) != "f" or np.isfinite(x).all(), "a number is not finite")
    return np.asarray((np.argmax if node.op == "ArgMax" else np.argmin)(x, scalar(axis)))


@shape_rule("Cumsum", "Cumprod", "CumulativeLogsumexp", "Softmax", "LogSoftmax")
def scan_shape(node: Node) -> PartialShape:
    return node.inputs[0].shape


@kernel("Cumsum", "Cumprod")
def scan(node: Node, x: Array, axis: Array) -> Array:
    along = normalize_axis(scalar(axis), x.ndim)
    order = slice(None, None, -1 if node.attr("reverse") else 1)
    require_kinds("fiu", x)
    require_reproducible(kind(x) != "f" or x.itemsize >= 4, "half precision is summed in a wider type")
    # TensorFlow too takes the terms one by one, starting from 0.0 or 1.0.
    function = np.add if node.op == "Cumsum" else np.multiply
    sums: Array = function(
        function.accumulate(np.moveaxis(x, along, 0)[order], 0, x.dtype), function.identity
    )
    require_normal(x, sums)
    if node.attr("exclusive"):
        sums = np.concatenate([np.full_like(sums[:1], function.identity), sums[:-1]])
    return np.moveaxis(sums[order], 0, along)


@approximate_kernel("Softmax", "LogSoftmax")
def softmax(node: Node, x: Array) -> Array:
    def normalize(x: Array) -> Array:
        shifted = x - x.max(-1, keepdims=True)
        require_reproducible(shifted.min() > -16, "rounding the differences would show in the result")
        total = np.exp(shifted).sum(-1, keepdims=True)
        if node.op == "Softmax":
            return np.asarray(np.exp(shifted) / total)
        require_reproducible(((total == 1) | (total > 1.25)).all(), "a logarithm near zero has few digits")
        return np.asarray(shifted - np.log(total))

    require(kind(x) == "f" and x.ndim, "the operand is invalid")
    return accumulate(normalize, x)


@shape_rule("TopKV2", "TopK")
def top_k_shape(node: Node) -> list[PartialShape]:
    (count,) = (node.attr("k"),) if node.op == "TopK" else node.inputs[1].elements or (None,)
    return [replaced(shape_of(node.inputs[0]), -1, count)] * 2


@kernel("TopKV2")
def top_k(node: Node, x: Array, k: Array) -> list[Array]:
    require_kinds("fiu", x)
    require_ordered(x)
    require_reproducible(node.attr("sorted"), "the order is open")
    require(0 <= scalar(k) <= x.shape[-1], "k is out of range")
    # A stable sort of the reversed rows, reversed again, puts the first of equal elements first.
    indices = x.shape[-1] - 1 - np.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1][..., : scalar(k)]
    return [np.take_along_axis(x, indices, -1), indices]


@shape_rule("L2Loss")
def scalar_shape(node: Node) -> PartialShape:
    return ()


@kernel("InTopKV2")
def is_in_top_k(node: Node, scores: Array, targets: Array, k: Array) -> Array:
    require(scores.ndim == 2 and targets.shape == scores.shape[:1], "the targets do not suit the scores")
    require_normal(scores)
    require_indices(targets, scores.shape[1])
    better = (scores > np.take_along_axis(scores, targets[:, None], 1)).sum(1)
    return np.asarray((better < scalar(k)) & np.isfinite(scores).all(1))
