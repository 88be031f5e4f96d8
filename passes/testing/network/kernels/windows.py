"""Layers that slide a window over the last two or three dimensions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from passes.testing.network.kernels.shapes import pad_innermost
from passes.testing.network.layers import Array, Layer, along, kernel, require

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class _Window:
    size: Sizes
    stride: Sizes
    dilation: Sizes

    @classmethod
    def of_convolution(cls, layer: Layer) -> "_Window":
        return cls(*map(layer.integers, ("kernel_size_nd", "stride_nd", "dilation_nd")))

    @property
    def reach(self) -> Array:
        return np.asarray(1 + np.multiply(self.dilation, np.subtract(self.size, 1)))

    def taps(self, counts: Sizes) -> Iterator[tuple[Any, ...]]:
        """For each element of the window, the index of all that it meets in `counts` placements."""
        for offset in np.ndindex(self.size):
            axes = zip(offset, self.dilation, self.stride, counts)
            yield (..., *(slice(at * gap, at * gap + count * step, step) for at, gap, step, count in axes))


def _padding(layer: Layer, same_total: Array) -> tuple[Sizes, Sizes]:
    """The padding before and after, given how much the SAME modes add in all."""
    mode = layer.native.padding_mode.name
    if mode.startswith("EXPLICIT"):
        return layer.integers("pre_padding"), layer.integers("post_padding")
    total = np.maximum(same_total, 0)
    less, more = tuple((total // 2).tolist()), tuple((total - total // 2).tolist())
    return (less, more) if mode == "SAME_UPPER" else (more, less)


class _Placement:
    """Where a convolution or a pooling puts its window on an input of one shape."""

    def __init__(self, layer: Layer, window: _Window, shape: Sizes) -> None:
        self.window, self.extent = window, shape[-len(window.size) :]
        extent, stride = np.array(self.extent), np.array(window.stride)
        self.before, self.after = _padding(layer, (extent - 1) // stride * stride + window.reach - extent)
        slack = extent + self.before + self.after - window.reach
        rounds_up = layer.native.padding_mode.name == "EXPLICIT_ROUND_UP"
        moves = -(-slack // stride) if rounds_up else slack // stride
        require((moves >= 0).all(), f"a window of {window.reach.tolist()} does not fit {self.extent}")
        self.counts: Sizes = tuple((moves + 1).tolist())
        self._overhang: Sizes = tuple(np.maximum(moves * stride - slack, 0).tolist())

    def views(self, x: Array, padding: float, overhang: float) -> list[Array]:
        """What each element of the window meets. Rounding up lets windows overhang the padding."""
        x = pad_innermost(x, self.before, self.after, padding)
        x = pad_innermost(x, (0,) * len(self.counts), self._overhang, overhang)
        return [x[tap] for tap in self.window.taps(self.counts)]

    def overlap(self, counts_padding: bool) -> Array:
        """How many elements lie under each placement."""
        return reduce(np.add, self.views(np.ones(self.extent, np.float32), counts_padding, 0))


def _filters(layer: Layer, given: Array | None, shape: Sizes) -> Array:
    weights = layer.weights("kernel") if given is None else given
    require(weights.size == math.prod(shape), f"the input needs a kernel of {shape}, not {weights.shape}")
    return weights


def _images(layer: Layer, x: Array, rank: int) -> Array:
    """The input with exactly one batch dimension, and its channels split into groups."""
    groups, channels = layer.native.num_groups, x.shape[-rank - 1]
    require(channels % groups == 0, f"{channels} channels do not make {groups} groups")
    return x.reshape(math.prod(x.shape[: -rank - 1]), groups, channels // groups, *x.shape[-rank:])


def _add_bias(layer: Layer, y: Array, given: Array | None, rank: int) -> Array:
    bias = layer.weights("bias") if given is None else given
    return y + along(bias.reshape(y.shape[-rank - 1]), -rank - 1, y.ndim) if bias.size else y


@kernel("CONVOLUTION")
def convolution(layer: Layer, x: Array, filters: Array | None = None, bias: Array | None = None) -> Array:
    window = _Window.of_convolution(layer)
    placement, rank, maps = _Placement(layer, window, x.shape), len(window.size), layer.native.num_output_maps
    images = _images(layer, x, rank)
    batch, groups, channels = images.shape[:3]
    matrices = _filters(layer, filters, (maps, channels, *window.size)).reshape(groups, maps // groups, -1)
    y = np.empty((batch, groups, maps // groups, math.prod(placement.counts)), np.float32)
    # One image at a time, since its patches are many times its size.
    for image, result in zip(images, y):
        patches = np.stack(placement.views(image, 0, 0), 2)
        np.matmul(matrices, patches.reshape(groups, -1, y.shape[-1]), out=result)
    return _add_bias(layer, y.reshape(*x.shape[: -rank - 1], maps, *placement.counts), bias, rank)


@kernel("DECONVOLUTION")
def deconvolution(layer: Layer, x: Array, filters: Array | None = None, bias: Array | None = None) -> Array:
    window = _Window.of_convolution(layer)
    rank, maps = len(window.size), layer.native.num_output_maps
    images, extent = _images(layer, x, rank), x.shape[-rank:]
    batch, groups, channels = images.shape[:3]
    filters = _filters(layer, filters, (groups * channels, maps // groups, *window.size))
    matrices = filters.reshape(groups, channels, maps // groups, -1).transpose(3, 0, 2, 1).copy()
    pixels = np.ascontiguousarray(images).reshape(batch, groups, channels, math.prod(extent))
    full = np.subtract(extent, 1) * window.stride + window.reach
    y = np.zeros((*x.shape[: -rank - 1], maps, *full), np.float32)
    for tap, matrix in zip(window.taps(extent), matrices):
        y[tap] += (matrix @ pixels).reshape(y[tap].shape)
    before, after = _padding(layer, window.reach - window.stride)
    y = pad_innermost(y, tuple(-size for size in before), tuple(-size for size in after))
    return _add_bias(layer, y, bias, rank)


@kernel("POOLING")
def pooling(layer: Layer, x: Array) -> Array:
    size, kind = layer.integers("window_size_nd"), layer.native.type.name
    require(x.dtype.kind == "f", f"pooling {x.dtype} is not modelled")
    placement = _Placement(layer, _Window(size, layer.integers("stride_nd"), (1,) * len(size)), x.shape)
    require(placement.overlap(False).all(), "a window that lies wholly in the padding is undefined")

    def largest() -> Array:
        return reduce(np.maximum, placement.views(x, -np.inf, -np.inf))

    def average() -> Array:
        total: Array = reduce(np.add, placement.views(x, 0, 0))
        return total / placement.overlap(not layer.native.average_count_excludes_padding)

    if kind == "MAX_AVERAGE_BLEND":
        blend: float = layer.native.blend_factor
        return np.asarray((1 - blend) * largest() + blend * average())
    return largest() if kind == "MAX" else average()
