"""Layers that pick or place elements by position."""

import numpy as np

from bindings import tensorrt
from passes.testing.network.layers import Array, Layer, along, kernel, require


@kernel("SLICE")
def slice_(
    layer: Layer,
    x: Array,
    start: Array | None = None,
    size: Array | None = None,
    stride: Array | None = None,
    fill: Array | None = None,
    axes: Array | None = None,
) -> Array:
    mode = layer.native.mode.name
    require(fill is None or mode == "FILL", f"a fill value is not allowed in mode {mode}")
    has_axes = axes is not None or tensorrt.dims(layer.native.axes) is not None
    ranges = zip(
        layer.integers("axes", axes) if has_axes else range(x.ndim),
        layer.integers("start", start),
        layer.integers("shape", size),
        layer.integers("stride", stride),
        strict=True,
    )
    for axis, first, count, step in ranges:
        require(count >= 0, f"the size on axis {axis} is {count}")
        positions, length = first + step * np.arange(count), x.shape[axis]
        inside = (positions >= 0) & (positions < length)
        if not inside.all():
            if mode == "FILL":
                filler = np.zeros((), x.dtype) if fill is None else fill.astype(x.dtype).reshape(())
                x = _append(x, axis, filler)
                positions = np.where(inside, positions, length)
            else:
                require(
                    mode != "STRICT_BOUNDS" and length > 0,
                    f"start {first}, size {count}, stride {step} is out of bounds on axis {axis} of {length}",
                )
                positions = _fold(positions, length, mode)
        x = x.take(positions, axis)
    return x


def _append(x: Array, axis: int, value: Array) -> Array:
    shape = list(x.shape)
    shape[axis] = 1
    return np.concatenate([x, np.broadcast_to(value, shape)], axis)


def _fold(positions: Array, length: int, mode: str) -> Array:
    if mode == "WRAP":
        return positions % length
    if mode == "CLAMP" or length == 1:
        return positions.clip(0, length - 1)
    # A reflection does not repeat the element at the edge.
    folded: Array = length - 1 - np.abs(positions % (2 * length - 2) - (length - 1))
    return folded


def _coordinates(shape: tuple[int, ...], rank: int) -> list[Array]:
    """Each axis's own positions, shaped to broadcast over the first axes of an array of that rank."""
    return [along(np.arange(size), axis, rank) for axis, size in enumerate(shape)]


def _element_positions(indices: Array, axis: int) -> list[Array]:
    positions = _coordinates(indices.shape, indices.ndim)
    positions[axis] = indices
    return positions


@kernel("GATHER")
def gather(layer: Layer, data: Array, indices: Array) -> Array:
    mode, batch_rank = layer.native.mode.name, layer.native.num_elementwise_dims
    if mode == "ND":
        require(data.shape[:batch_rank] == indices.shape[:batch_rank], "the elementwise dimensions differ")
        positions = _coordinates(indices.shape[:batch_rank], indices.ndim - 1)
        for axis, column in enumerate(np.moveaxis(indices, -1, 0), batch_rank):
            data, column = _guard(layer, data, column, axis)
            positions.append(column)
        if not positions:
            return np.broadcast_to(data, indices.shape[:-1] + data.shape)
        return np.asarray(data[tuple(positions)])
    axis = layer.native.axis
    data, indices = _guard(layer, data, indices, axis)
    if mode == "ELEMENT":
        return np.asarray(data[tuple(_element_positions(indices, axis))])
    if batch_rank == 0:
        return data.take(indices, axis)
    require(axis >= 1, "the axis is an elementwise dimension")
    (batch,) = np.broadcast_shapes(data.shape[:1], indices.shape[:1])
    result = np.empty((batch, *data.shape[1:axis], *indices.shape[1:], *data.shape[axis + 1 :]), data.dtype)
    for row in range(batch):
        result[row] = data[row % len(data)].take(indices[row % len(indices)], axis - 1)
    return result


def _guard(layer: Layer, data: Array, indices: Array, axis: int) -> tuple[Array, Array]:
    """Data and indices for which NumPy gathers as TensorRT does: zero where out of bounds."""
    length = data.shape[axis]
    is_static = layer.input(0).shape[axis] >= 0
    require(is_static or (indices >= 0).all(), "a negative index into a dynamic dimension is undefined")
    indices = np.where(indices < 0, indices + length, indices)
    inside = (indices >= 0) & (indices < length)
    if inside.all():
        return data, indices
    return _append(data, axis, np.zeros((), data.dtype)), np.where(inside, indices, length)


@kernel("SCATTER")
def scatter(layer: Layer, data: Array, indices: Array, updates: Array) -> Array:
    if layer.native.mode.name == "ND":
        positions = tuple(np.moveaxis(indices, -1, 0))
        expected = indices.shape[:-1] + data.shape[len(positions) :]
    else:
        positions, expected = tuple(_element_positions(indices, layer.native.axis)), indices.shape
    require(updates.shape == expected, f"updates are {updates.shape}, not {expected}")
    require((indices >= 0).all(), "scattering to a negative index is undefined")
    result = data.copy()
    result[positions] = updates
    require(
        np.array_equal(result[positions], updates, equal_nan=True),
        "scattering different values to one index is undefined",
    )
    return result


@kernel("ONE_HOT")
def one_hot(layer: Layer, indices: Array, values: Array, depth: Array) -> Array:
    classes = depth.item()
    require(classes > 0, f"the depth is {classes}")
    # ONNX, whose layer this is, counts these from the end; TensorRT does not say.
    require(not ((indices < 0) & (indices >= -classes)).any(), "an index from -depth to -1 is undefined")
    off, on = values
    encoded: Array = np.where(indices[..., None] == np.arange(classes), on, off)
    return np.moveaxis(encoded, -1, layer.native.axis)


@kernel("REVERSE_SEQUENCE")
def reverse_sequence(layer: Layer, x: Array, lengths: Array) -> Array:
    batch_axis, axis = layer.native.batch_axis, layer.native.sequence_axis
    require(lengths.shape == (x.shape[batch_axis],), f"{lengths.shape} lengths do not fit {x.shape}")
    require(((lengths >= 0) & (lengths <= x.shape[axis])).all(), "a length is out of bounds")
    steps, ends = along(np.arange(x.shape[axis]), axis, x.ndim), along(lengths, batch_axis, x.ndim)
    return np.take_along_axis(x, np.where(steps < ends, ends - 1 - steps, steps), axis)
