"""Resizes that TensorRT's resize layer cannot match, and CropAndResize."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from passes.ir import Dim, DType, Node, Value
from passes.trt.converters.resizing import new_sizes
from passes.trt.network import coordinates as xp
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import NUMBERS, Arithmetic, converter, require

_IMAGE_TYPES = (*NUMBERS, DType.UINT8)
_SPATIAL_AXES = (1, 2)
# TensorFlow looks the bicubic weights up in a table with this many steps for each pixel.
_CUBIC_STEPS = 1024
_SMALLEST_SUM = 1000 * float(np.finfo(np.float32).tiny)


def _keys_cubic(a: float, x: Any) -> Any:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return xp.where(x < 1, near, xp.where(x < 2, far, 0))


def _mitchell_cubic(x: Any) -> Any:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return xp.where(x < 1, near, xp.where(x < 2, far, 0))


def _lanczos(radius: int, x: Any) -> Any:
    angle = math.pi * xp.maximum(x, 1e-3)
    weight = radius * xp.unary("SIN", angle) * xp.unary("SIN", angle / radius) / (angle * angle)
    return xp.where(x > radius, 0, xp.where(x > 1e-3, weight, 1))


# Each filter's radius, and its weight at a distance that is not negative.
_FILTERS: dict[str, tuple[float, Callable[[Any], Any]]] = {
    **{f"lanczos{radius}": (radius, functools.partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: xp.where(x < 1.5, xp.unary("EXP", -2 * x * x), 0)),
    "box": (0.5, lambda x: xp.where(x < 0.5, 1, xp.where(x > 0.5, 0, 0.5))),
    "triangle": (1, lambda x: xp.maximum(1 - x, 0)),
    "keyscubic": (2, functools.partial(_keys_cubic, -0.5)),
    "mitchellcubic": (2, _mitchell_cubic),
}


@converter("ResizeBicubic", dtypes=_IMAGE_TYPES, arithmetic=Arithmetic.BOUNDED)
def bicubic(net: Net, node: Node, x: Operand, size: Operand) -> Operand:
    halves = node.attr("half_pixel_centers")
    for axis, new in zip(_SPATIAL_AXES, new_sizes(net, node, x, size)):
        length, scale = _length_and_scale(net, node, net.size(x, axis), new)
        at = xp.positions(net, new, scale, 0)
        at = xp.rounded((at + 0.5) * scale) - 0.5 if halves else xp.rounded(at * scale)
        below, offsets = xp.unary("FLOOR", at), xp.positions(net, 4, scale, 1) - 1
        fraction = xp.unary("ROUND", (at - below) * _CUBIC_STEPS) / _CUBIC_STEPS
        weights = _keys_cubic(-0.5 if halves else -0.75, xp.unary("ABS", fraction - offsets))
        pixels = below + offsets
        x = _resample(net, x, axis, length, pixels, _inside(length, pixels, weights) if halves else weights)
    return x


@converter("ResizeArea", dtypes=_IMAGE_TYPES, arithmetic=Arithmetic.BOUNDED)
def area(net: Net, node: Node, x: Operand, size: Operand) -> Operand:
    for axis, new in zip(_SPATIAL_AXES, new_sizes(net, node, x, size)):
        length, scale = _length_and_scale(net, node, old := net.size(x, axis), new)
        at = xp.positions(net, new, scale, 0)
        start, stop = xp.rounded(at * scale), xp.rounded((at + 1) * scale)
        corners = _corners(net, node, new)
        taps = (old - corners) // net.maximum(new - corners, 1) + 2
        pixels = xp.unary("FLOOR", start) + xp.positions(net, taps, scale, 1)
        covered = xp.maximum(xp.minimum(stop, pixels + 1) - xp.maximum(start, pixels), 0)
        with np.errstate(invalid="ignore"):
            x = _resample(net, x, axis, length, pixels, covered / scale)
    return x


@converter("ScaleAndTranslate", dtypes=_IMAGE_TYPES, arithmetic=Arithmetic.BOUNDED)
def scale_and_translate(
    net: Net, node: Node, x: Operand, size: Operand, scales: Operand, shifts: Operand
) -> Operand:
    kind = node.attr("kernel_type").lower()
    require(kind in _FILTERS and scales.shape == shifts.shape == (2,), "its kernel or its scale is malformed")
    require(scales.array is None or (scales.array > 0).all(), "a scale is not positive")
    # These two end abruptly, so the last bit of the scale decides which pixels count.
    require(scales.array is not None or kind not in ("box", "gaussian"), "its scale is not constant")
    radius, weight_at = _FILTERS[kind]
    for index, (axis, new) in enumerate(zip(_SPATIAL_AXES, new_sizes(net, node, x, size))):
        old, settings = net.size(x, axis), [_entry(net, each, index) for each in (scales, shifts)]
        length, _, one, scale, shift = xp.as_floats(net, old, new, 1, *settings)
        step = xp.divide(one, scale)
        at = xp.rounded((xp.positions(net, new, step, 0) + 0.5) * step) - xp.rounded(step * shift)
        width = xp.maximum(step, 1) if node.attr("antialias") else one
        taps = _filter_taps(net, node, settings[0], int(2 * radius), old, new)
        pixels = xp.unary("FLOOR", at - 0.5 - width * radius) + xp.positions(net, taps, step, 1)
        weights = weight_at(xp.unary("ABS", xp.rounded(pixels + 0.5 - at) * xp.divide(one, width)))
        weights = xp.where((at < 0) | (at > length), 0, _inside(length, pixels, weights))
        x = _resample(net, x, axis, length, pixels, weights)
    return x


def _filter_taps(net: Net, node: Node, scale: Operand, diameter: int, old: Size, new: Size) -> Size:
    """How many pixels the filter can cover. With antialiasing, it widens as the image shrinks."""
    if not node.attr("antialias"):
        return diameter + 2
    if scale.array is not None:
        return math.ceil(diameter * max(1 / scale.array.item(), 1)) + 2
    require(_is_ratio_of_sizes(node), "its scale is neither constant nor the ratio of the sizes")
    return net.maximum(old * diameter // new, diameter) + 3


def _is_ratio_of_sizes(node: Node) -> bool:
    """As `tf.image.resize` computes the scale."""
    x, size, scale = node.inputs[:3]
    if scale.node.op != "RealDiv" or x.shape is None:
        return False
    new, old = (each.node.inputs[0] if each.node.op == "Cast" else each for each in scale.node.inputs)
    return (new is size or _holds(new, size.elements)) and _holds(old, x.shape[1:3])


def _holds(value: Value, sizes: Sequence[Dim | None] | None) -> bool:
    held = value.elements if value.constant is None else tuple(value.constant.flat)
    return sizes is not None and None not in sizes and held == sizes


def _corners(net: Net, node: Node, new: Size) -> Size:
    return net.minimum(new - 1, 1) if node.attr("align_corners") else 0


def _length_and_scale(net: Net, node: Node, old: Size, new: Size) -> tuple[Any, Any]:
    corners = _corners(net, node, new)
    length, top, bottom = xp.as_floats(net, old, old - corners, new - corners)
    return length, xp.divide(top, bottom)


def _entry(net: Net, vector: Operand, index: int) -> Operand:
    if vector.array is None:
        return net.slice_axis(vector, 0, index, 1)
    return net.constant(vector.array[index : index + 1])


def _inside(length: Any, pixels: Any, weights: Any) -> Any:
    """The weights of the pixels in the image, scaled to a sum of 1."""
    weights = xp.where((pixels > -1) & (pixels < length), weights, 0)
    is_void = xp.unary("ABS", total := xp.row_sums(weights)) < _SMALLEST_SUM
    return weights * xp.where(is_void, 0, 1 / xp.where(is_void, 1, total))


def _resample(net: Net, x: Operand, axis: int, length: Any, pixels: Any, weights: Any) -> Operand:
    """`pixels` and `weights` have a row for each new pixel. The image's edge repeats.

    A matrix product would be shorter, but TensorRT rounds its operands to TF32.
    """
    indices = net.cast(xp.as_operand(net, xp.minimum(xp.maximum(pixels, 0), length - 1)), np.int32)
    factors = net.expand_dims(xp.as_operand(net, weights), range(2, x.rank + 1 - axis))
    return net.reduce("SUM", net.take(net.cast(x, np.float32), indices, axis) * factors, [axis + 1])


@converter("CropAndResize", dtypes=_IMAGE_TYPES, arithmetic=Arithmetic.BOUNDED)
def crop_and_resize(
    net: Net, node: Node, x: Operand, boxes: Operand, images: Operand, size: Operand
) -> Operand:
    require(x.rank == 4 and boxes.rank == 2 and images.rank == 1, "the ranks are wrong")
    require(boxes.shape[1] in (4, None) and size.shape == (2,), "the boxes or the size are malformed")
    batch, height, width, channels = net.sizes(x)
    if images.array is not None and isinstance(batch, int):
        require(((images.array >= 0) & (images.array < batch)).all(), "a box is in no image")
    sizes = net.as_sizes(size, "the size")
    require(all(each > 0 for each in sizes if isinstance(each, int)), "the size is not positive")
    (rows, has_row), (columns, has_column) = (
        _crop_taps(net, node, boxes, corner, old, new)
        for corner, (old, new) in enumerate(zip((height, width), sizes))
    )
    pixels = net.reshape(net.cast(x, np.float32), [batch * height * width, channels])
    lengths = [net.cast(net.vector([each]), np.int32) for each in (height, width)]
    first_rows = net.expand_dims(images, [1]) * lengths[0]

    def along_row(row: Operand) -> Operand:
        starts = net.expand_dims((first_rows + row) * lengths[1], [2])
        read = [net.take(pixels, starts + net.expand_dims(column, [1]), 0) for column in columns[:2]]
        return _blend(net, read, columns[2:], [1, 3])

    crops = _blend(net, [along_row(row) for row in rows[:2]], rows[2:], [2, 3])
    is_inside = net.expand_dims(has_row, [2, 3]) & net.expand_dims(has_column, [1, 3])
    return net.where(is_inside, crops, node.attr("extrapolation_value"))


def _crop_taps(
    net: Net, node: Node, boxes: Operand, corner: int, old: Size, new: Size
) -> tuple[list[Operand], Operand]:
    """For each box and new pixel: the nearest pixel, or two and a fraction; and whether it is inside."""
    low, high = (net.slice_axis(boxes, 1, corner + offset, 1) for offset in (0, 2))
    last, steps = (xp.as_operand(net, each) for each in xp.as_floats(net, old - 1, new - 1))
    step = xp.divide(xp.rounded(xp.rounded(high - low) * last), xp.maximum(steps, 1))
    spread = xp.rounded(low * last) + xp.rounded(xp.positions(net, new, step, 1) * step)
    at = net.where(steps > 0, spread, xp.rounded(low + high) * 0.5 * last)
    is_inside = ((at > 0) | net.equal(at, 0)) & ~(at > last)
    at = net.where(is_inside, at, 0)
    below = net.unary("FLOOR", at)
    if node.attr("method") == "nearest":
        return [net.cast(net.where(at - below < 0.5, below, below + 1), np.int32)], is_inside
    return [*(net.cast(each, np.int32) for each in (below, net.unary("CEIL", at))), at - below], is_inside


def _blend(net: Net, samples: Sequence[Operand], fractions: Sequence[Operand], axes: list[int]) -> Operand:
    if not fractions:
        return samples[0]
    return samples[0] + (samples[1] - samples[0]) * net.expand_dims(fractions[0], axes)
