"""Layers that combine the elements along some axes: reductions, normalizations and products."""

import math
from typing import Any

import numpy as np

from passes.testing.network.kernels.elementwise import divide
from passes.testing.network.layers import Array, Layer, axes_of, kernel, require

_MAX_TOP_K = 3840


def _only_axis(mask: int) -> int:
    require(mask.bit_count() == 1, f"exactly one axis is needed, not {axes_of(mask)}")
    return axes_of(mask)[0]


@kernel("REDUCE")
def reduce(layer: Layer, x: Array) -> Any:
    operation, axes, keep = layer.native.op.name, axes_of(layer.native.axes), layer.native.keep_dims
    is_float = x.dtype.kind == "f"
    if operation == "MAX":
        return np.fmax.reduce(x, axes, keepdims=keep, initial=-np.inf if is_float else np.iinfo(x.dtype).min)
    if operation == "MIN":
        return np.fmin.reduce(x, axes, keepdims=keep, initial=np.inf if is_float else np.iinfo(x.dtype).max)
    if operation == "PROD":
        return x.prod(axes, x.dtype, keepdims=keep)
    require(operation in ("SUM", "AVG"), f"{operation} is not modelled")
    total = _sum(x, axes) if keep else _sum(x, axes).squeeze(axes)
    if operation == "SUM":
        return total
    count = math.prod(x.shape[axis] for axis in axes)
    return divide(total, np.array(count if is_float else max(count, 1), x.dtype))


def _sum(x: Array, axes: tuple[int, ...]) -> Array:
    # Across rows NumPy adds one element at a time, which in float32 drifts as a GPU's tree does not.
    total = x.sum(axes, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=True)
    return np.asarray(total, x.dtype)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return _sum(x, axes) / math.prod(x.shape[axis] for axis in axes)


@kernel("TOPK")
def top_k(layer: Layer, x: Array, k: Array | None = None) -> tuple[Array, Array]:
    """Of equal elements, the first comes first."""
    axis, count = _only_axis(layer.native.axes), layer.native.k if k is None else k.item()
    require(0 <= count <= min(x.shape[axis], _MAX_TOP_K), f"k is {count}, for {x.shape[axis]} elements")
    keys = x if layer.native.op.name == "MIN" else -x if x.dtype.kind == "f" else ~x
    indices = np.argsort(keys, axis, kind="stable").take(np.arange(count), axis)
    return np.take_along_axis(x, indices, axis), indices.astype(layer.outputs[1].dtype)


@kernel("SOFTMAX")
def softmax(layer: Layer, x: Array) -> Any:
    axis = _only_axis(layer.native.axes)
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / _sum(weights, (axis,))


@kernel("CUMULATIVE")
def cumulative(layer: Layer, x: Array, axis: Array) -> Array:
    require(layer.native.op.name == "SUM", f"{layer.native.op.name} is not modelled")
    direction = -1 if layer.native.reverse else 1
    sums = np.moveaxis(x, axis.item(), 0)[::direction].cumsum(0, x.dtype)
    if layer.native.exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[::direction], 0, axis.item())


@kernel("NORMALIZATION")
def normalization(layer: Layer, x: Array, scale: Array, bias: Array) -> Array:
    axes, groups = axes_of(layer.native.axes), layer.native.num_groups

    def standardize(values: Array, axes: tuple[int, ...]) -> Array:
        centred = values - _mean(values, axes)
        return np.asarray(centred / np.sqrt(_mean(centred * centred, axes) + layer.native.epsilon))

    if groups == 1:
        standard = standardize(x, axes)
    else:
        require({*axes, 1} == set(range(1, x.ndim)), "groups are modelled only with all spatial axes reduced")
        grouped = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
        require(x.shape[1] % groups == 0, f"{x.shape[1]} channels do not make {groups} groups")
        standard = standardize(grouped, (2,)).reshape(x.shape)
        # The first version of the layer has a scale and a bias for each group, the second for each channel.
        if not getattr(layer.native, "is_v2", False):
            scale, bias = (np.repeat(values, x.shape[1] // groups, 1) for values in (scale, bias))
    return np.asarray(standard * np.broadcast_to(scale, x.shape) + np.broadcast_to(bias, x.shape))


@kernel("LRN")
def local_response_normalization(layer: Layer, x: Array) -> Any:
    window, channels = layer.native.window_size, x.shape[-3]
    squares = np.pad(x * x, [(0, 0)] * (x.ndim - 3) + [(window // 2, window // 2), (0, 0), (0, 0)])
    total = sum(squares[..., offset : offset + channels, :, :] for offset in range(window))
    return x / (layer.native.k + layer.native.alpha / window * total) ** layer.native.beta


@kernel("MATRIX_MULTIPLY")
def matrix_multiply(layer: Layer, a: Array, b: Array) -> Array:
    left, right = layer.native.op0.name, layer.native.op1.name
    product: Array = _as_matrix(a, left, -2) @ _as_matrix(b, right, -1)
    return product.squeeze(tuple(axis for axis, op in ((-2, left), (-1, right)) if op == "VECTOR"))


def _as_matrix(x: Array, operation: str, vector_axis: int) -> Array:
    if operation == "VECTOR":
        return np.expand_dims(x, vector_axis)
    # Without contiguous matrices, NumPy may not call BLAS.
    x = np.ascontiguousarray(x)
    return x.swapaxes(-1, -2) if operation == "TRANSPOSE" else x


@kernel("EINSUM")
def einsum(layer: Layer, *operands: Array) -> Any:
    return np.einsum(layer.native.equation, *operands, optimize=True)
