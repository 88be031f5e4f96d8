"""Layers that make, convert or rearrange tensors."""

import math

import numpy as np

from bindings import tensorrt
from passes.testing.network.layers import Array, Layer, along, kernel, require, working_dtype


@kernel("CONSTANT")
def constant(layer: Layer) -> Array:
    return layer.weights("weights").reshape(layer.integers("shape"))


@kernel("IDENTITY")
def identity(layer: Layer, x: Array) -> Array:
    return x


@kernel("CAST")
def cast(layer: Layer, x: Array) -> Array:
    dtype = working_dtype(tensorrt.numpy_dtype(layer.native.to_type))
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    # A GPU truncates, saturates and takes NaN to zero.
    limits, wide = np.iinfo(dtype), np.nan_to_num(x.astype(np.float64))
    saturated = np.where(wide <= limits.min, dtype.type(limits.min), wide.astype(dtype))
    return np.where(wide >= limits.max, dtype.type(limits.max), saturated)


@kernel("SHAPE")
def shape(layer: Layer, x: Array) -> Array:
    return np.array(x.shape, np.int64)


@kernel("ASSERTION")
def assertion(layer: Layer, condition: Array) -> tuple[()]:
    require(condition.all(), f"assertion failed: {layer.native.message}")
    return ()


@kernel("FILL")
def fill(
    layer: Layer, size: Array | None = None, start: Array | None = None, delta: Array | None = None
) -> Array:
    require(layer.native.operation.name == "LINSPACE", "random values are not modelled")
    dtype = working_dtype(tensorrt.numpy_dtype(layer.native.to_type))
    sizes = layer.integers("shape", size)
    start = np.array(layer.native.alpha) if start is None else start
    delta = np.array([layer.native.beta]) if delta is None else delta
    require(delta.shape == (len(sizes),), f"{len(sizes)} dimensions need as many deltas, not {delta.shape}")
    result = np.full(sizes, start.astype(dtype))
    for axis, step in enumerate(delta.astype(dtype)):
        result += along(np.arange(sizes[axis], dtype=dtype) * step, axis, len(sizes))
    return result


@kernel("SHUFFLE")
def shuffle(layer: Layer, x: Array, size: Array | None = None) -> Array:
    x = x.transpose(list(layer.native.first_transpose)[: x.ndim])
    if size is not None or tensorrt.dims(layer.native.reshape_dims) is not None:
        x = _reshape(x, layer.integers("reshape_dims", size), layer.native.zero_is_placeholder)
    return x.transpose(list(layer.native.second_transpose)[: x.ndim])


def _reshape(x: Array, sizes: tuple[int, ...], zero_is_placeholder: bool) -> Array:
    require(min(sizes, default=0) >= -1, f"cannot reshape to {sizes}")
    if zero_is_placeholder:
        require(0 not in sizes[x.ndim :], f"a 0 in {sizes} has no dimension of {x.shape} to copy")
        sizes = tuple(size or x.shape[axis] for axis, size in enumerate(sizes))
    require(-1 not in sizes or math.prod(sizes) != 0, f"the -1 in {sizes} is indeterminate")
    return x.reshape(sizes)


@kernel("SQUEEZE")
def squeeze(layer: Layer, x: Array, axes: Array) -> Array:
    return np.squeeze(x, tuple(axes.ravel().tolist()))


@kernel("UNSQUEEZE")
def unsqueeze(layer: Layer, x: Array, axes: Array) -> Array:
    return np.expand_dims(x, axes.ravel().tolist())


@kernel("CONCATENATION")
def concatenation(layer: Layer, *parts: Array) -> Array:
    return np.concatenate(parts, layer.native.axis)


@kernel("PADDING")
def padding(layer: Layer, x: Array) -> Array:
    return pad_innermost(x, layer.integers("pre_padding_nd"), layer.integers("post_padding_nd"))


def pad_innermost(x: Array, before: tuple[int, ...], after: tuple[int, ...], value: float = 0) -> Array:
    """Pad the last dimensions. Negative amounts trim."""
    amounts = [(0, 0)] * (x.ndim - len(before)) + list(zip(before, after))
    if not any(before + after):
        return x
    require(all(size + a + b >= 0 for size, (a, b) in zip(x.shape, amounts)), "padding trims too much")
    x = np.pad(x, [(max(a, 0), max(b, 0)) for a, b in amounts], constant_values=value)
    return x[tuple(slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in zip(x.shape, amounts))]
