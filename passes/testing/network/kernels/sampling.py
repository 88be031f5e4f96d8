"""Layers that read their input between its elements."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from passes.testing.network.layers import Array, Layer, along, kernel, require

Taps = list[tuple[Array, Array]]
"""Positions to read, which may be out of bounds, each with its weights."""

_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "HALF_UP": lambda at: np.floor(at + 0.5),
    "HALF_DOWN": lambda at: np.ceil(at - 0.5),
}
_INTERPOLATED_AXES = {"LINEAR": 3, "CUBIC": 2}
_GRID_CUBIC_COEFFICIENT = -0.75


def _taps(at: Array, mode: str, coefficient: float) -> Taps:
    below = np.floor(at).astype(np.int64)
    fraction = at - below
    if mode == "LINEAR":
        return [(below, 1 - fraction), (below + 1, fraction)]
    return [(below + offset, _cubic(np.abs(fraction - offset), coefficient)) for offset in (-1, 0, 1, 2)]


def _cubic(distance: Array, a: float) -> Array:
    """Keys's convolution kernel, for distances up to 2."""
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    return np.asarray(np.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2))


@kernel("RESIZE")
def resize(layer: Layer, x: Array, size: Array | None = None) -> Array:
    mode = layer.native.resize_mode.name
    if size is None and (scales := layer.native.scales):
        sizes = tuple(int(np.float32(length) * np.float32(scale)) for length, scale in zip(x.shape, scales))
    else:
        sizes = layer.integers("shape", size)
    require(min(sizes) >= 0, f"cannot resize to {sizes}")
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        if old == new:
            continue
        require(old > 0, "cannot resize an empty dimension")
        at = _source_coordinates(layer, old, new)
        if mode == "NEAREST":
            nearest = _ROUNDINGS[layer.native.nearest_rounding.name](at)
            x = x.take(nearest.astype(np.int64), axis, mode="clip")
        else:
            innermost = _INTERPOLATED_AXES[mode]
            require(x.ndim - axis <= innermost, f"{mode} resizes only the last {innermost} dimensions")
            x = _interpolate(layer, x, axis, _taps(at, mode, layer.native.cubic_coeff))
    return x


def _source_coordinates(layer: Layer, old: int, new: int) -> Array:
    """Dividing last keeps the coordinates that fall on an element, or halfway between two, exact."""
    transform, positions = layer.native.coordinate_transformation.name, np.arange(new)
    if new == 1 and layer.native.selector_for_single_pixel.name == "UPPER":
        return np.zeros(1)
    if transform == "ALIGN_CORNERS":
        return positions * (old - 1) / max(new - 1, 1)
    if transform == "HALF_PIXEL":
        return (positions + 0.5) * old / new - 0.5
    return positions * old / new


def _interpolate(layer: Layer, x: Array, axis: int, taps: Taps) -> Array:
    if layer.native.exclude_outside:
        taps = [(at, weight * ((at >= 0) & (at < x.shape[axis]))) for at, weight in taps]
    total = sum(weight for _, weight in taps)
    terms = (
        x.take(at, axis, mode="clip") * along((weight / total).astype(np.float32), axis, x.ndim)
        for at, weight in taps
    )
    return np.asarray(sum(terms))


@kernel("GRID_SAMPLE")
def grid_sample(layer: Layer, x: Array, grid: Array) -> Array:
    require(x.ndim == 4, "only images are modelled")
    require((len(grid), grid.shape[-1]) == (len(x), 2), f"a grid of {grid.shape} does not fit {x.shape}")
    rows, columns = _grid_taps(layer, grid[..., 1], x.shape[2]), _grid_taps(layer, grid[..., 0], x.shape[3])
    batch = along(np.arange(len(x)), 0, 3)
    terms = (
        x[batch, :, row, column] * (row_weight * column_weight)[..., None]
        for (row, row_weight), (column, column_weight) in itertools.product(rows, columns)
    )
    return np.moveaxis(np.asarray(sum(terms)), -1, 1)


def _grid_taps(layer: Layer, normalized: Array, length: int) -> Taps:
    """Taps along one axis, all in bounds. -1 and 1 are the outer elements' centres or their far edges."""
    mode, outside = layer.native.interpolation_mode.name, layer.native.sample_mode.name
    require(outside in ("FILL", "CLAMP", "REFLECT"), f"mode {outside} is not supported")
    low, span = (0.0, length - 1) if layer.native.align_corners else (-0.5, length)

    def fold(at: Array) -> Array:
        if outside == "REFLECT" and span > 0:
            at = low + span - np.abs((at - low) % (2 * span) - span)
        return at if outside == "FILL" else at.clip(0, length - 1)

    at = low + (normalized.astype(np.float64) + 1) / 2 * span
    if mode == "NEAREST":
        taps = [(np.rint(fold(at)), np.ones(at.shape))]
    else:
        taps = _taps(at if mode == "CUBIC" else fold(at), mode, _GRID_CUBIC_COEFFICIENT)
    taps = [(fold(at).astype(np.int64), weight) for at, weight in taps]
    return [(at.clip(0, length - 1), weight * ((at >= 0) & (at < length))) for at, weight in taps]
