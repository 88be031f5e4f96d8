"""Convolutions and matrix products with constant weights, described alike."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from passes.ir import Array, Node, Value
from passes.ops import traits

_ELLIPSIS = "."


@dataclass(frozen=True)
class Channels:
    """Adjacent axes of a tensor along which the weights vary, taken as one flat vector."""

    # The last of those axes, counted from the end.
    axis: int
    weight_axes: tuple[int, ...]
    sizes: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    def against_weights(self, vector: Array, rank: int) -> Array:
        """One number for each channel, shaped to broadcast against the weights."""
        block = vector.reshape(self.sizes + (1,) * (rank - len(self.sizes)))
        return np.moveaxis(block, range(len(self.sizes)), self.weight_axes)


@dataclass(frozen=True)
class Linear:
    """An op that is linear in its input at `data_position`."""

    node: Node
    data_position: int
    weights_position: int
    outputs: Channels
    inputs: Channels | None
    # Whether every output reads every weight of its channel, so that a shifted input is only a bias.
    takes_shift: bool

    @property
    def data(self) -> Value:
        return self.node.inputs[self.data_position]

    @property
    def weights(self) -> Value:
        return self.node.inputs[self.weights_position]


def as_linear(node: Node) -> Linear | None:
    """None unless the weights are constant and the shapes agree with them."""
    linear, shape = _DESCRIBERS[node.op](node), node.output.shape
    if linear is None or shape is None or 0 in (linear.weights.shape or ()):
        return None
    sizes, end = linear.outputs.sizes, len(shape) + linear.outputs.axis + 1
    if shape[end - 1 : end] == (linear.outputs.count,) or shape[max(end - len(sizes), 0) : end] == sizes:
        return linear
    return None


def group_count(convolution: Node) -> int | None:
    """Into how many groups a Conv2D parts its input's channels, if that is known."""
    image, weights = (value.shape for value in convolution.inputs)
    if image is None or weights is None or not len(image) == len(weights) == 4:
        return None
    channels, depth = image[convolution.attr("data_format").index("C")], weights[2]
    if isinstance(channels, int) and isinstance(depth, int) and channels and depth and channels % depth == 0:
        return channels // depth
    return None


def _channels(axis: int, weights: tuple[int, ...], *weight_axes: int) -> Channels:
    return Channels(axis, weight_axes, tuple(weights[each] for each in weight_axes))


def _convolution(node: Node) -> Linear | None:
    rank, tensor = 5 if "3D" in node.op else 4, node.inputs[1].tensor
    layout = node.attr("data_format")
    if tensor is None or len(tensor.shape) != rank or len(layout) != rank:
        return None
    shape, axis = tensor.shape, layout.index("C") - rank
    penultimate, last = _channels(axis, shape, rank - 2), _channels(axis, shape, rank - 1)
    if "Backprop" in node.op:
        return Linear(node, 2, 1, outputs=penultimate, inputs=last, takes_shift=False)
    if node.op == "DepthwiseConv2dNative":
        last = _channels(axis, shape, 2, 3)
    padding = node.attr("padding")
    is_unpadded = padding == "VALID" or (padding == "SAME" and set(shape[:-2]) == {1})
    return Linear(node, 0, 1, outputs=last, inputs=penultimate, takes_shift=is_unpadded)


def _matrix_product(node: Node) -> Linear | None:
    side = 1 if node.inputs[1].tensor is not None else 0
    tensor = node.inputs[side].tensor
    if tensor is None or (rank := len(tensor.shape)) < 2 or node.inputs[0].dtype != node.inputs[1].dtype:
        return None
    flipped = [node.attr(name) for name in transposing_attrs(node)]
    # The axis that each operand sums over, and the one that it keeps.
    summed = (-2 if flipped[0] else -1, -1 if flipped[1] else -2)
    kept = -3 - summed[side]
    outputs = _channels(side - 2, tensor.shape, rank + kept)
    inputs = _channels(summed[1 - side], tensor.shape, rank + summed[side])
    return Linear(node, 1 - side, side, outputs, inputs, takes_shift=rank == 2)


def transposing_attrs(product: Node) -> tuple[str, str]:
    """The attributes with which a matrix product flips each operand."""
    return ("transpose_a", "transpose_b") if product.op == "MatMul" else ("adj_x", "adj_y")


def _einsum(node: Node) -> Linear | None:
    operands, _, result = node.attr("equation").replace("...", _ELLIPSIS).partition("->")
    terms = operands.split(",")
    if len(terms) != 2 or len(node.inputs) != 2:
        return None
    side = 1 if node.inputs[1].tensor is not None else 0
    tensor, labels, data = node.inputs[side].tensor, terms[side], terms[1 - side]
    if tensor is None or _ELLIPSIS in labels or not len(set(labels)) == len(labels) == len(tensor.shape):
        return None
    own = set(labels) - set(data)
    tail = result[len(result.rstrip("".join(own))) :]
    if not tail or len(set(result)) != len(result):
        return None
    outputs = _channels(-1, tensor.shape, *map(labels.index, tail))
    inputs = _channels(-1, tensor.shape, labels.index(data[-1])) if data and data[-1] in labels else None
    shape = node.inputs[1 - side].shape
    if inputs is not None and (not shape or shape[-1] != inputs.count):
        inputs = None
    return Linear(node, 1 - side, side, outputs, inputs, takes_shift=False)


_DESCRIBERS: dict[str, Callable[[Node], Linear | None]] = {
    **dict.fromkeys(traits.CONVOLUTION + traits.TRANSPOSED_CONVOLUTION, _convolution),
    **dict.fromkeys(traits.MATRIX_PRODUCT, _matrix_product),
    "Einsum": _einsum,
}
LINEAR_OPS = tuple(_DESCRIBERS)
