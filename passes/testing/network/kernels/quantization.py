"""Quantize and Dequantize, with one scale for the tensor or one for each channel."""

import numpy as np

from passes.testing.network.layers import Array, Layer, along, kernel, require

_LARGEST_FP8 = 448


def _scales(layer: Layer, x: Array, scale: Array, zero_point: Array | None) -> Array:
    require(zero_point is None or not zero_point.any(), "the zero point must be zero")
    require((scale > 0).all(), "scales must be positive")
    if scale.size == 1:
        return scale.reshape(())
    axis = layer.native.axis
    require(scale.ndim == 1, "scales for blocks are not modelled")
    require(axis >= 0, "scales for each channel need an axis")
    require(scale.size == x.shape[axis], f"{scale.size} scales do not fit axis {axis} of {x.shape}")
    return along(scale, axis, x.ndim)


@kernel("QUANTIZE")
def quantize(layer: Layer, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
    scaled: Array = x / _scales(layer, x, scale, zero_point)
    dtype = layer.outputs[0].dtype
    if dtype.kind in "iu":
        return np.asarray(np.rint(scaled).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype))
    return scaled.clip(-_LARGEST_FP8, _LARGEST_FP8)


@kernel("DEQUANTIZE")
def dequantize(layer: Layer, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
    return np.asarray(x.astype(np.float32) * _scales(layer, x, scale, zero_point))
