"""Resizes that TensorRT's resize layer cannot match, and CropAndResize."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from passes.ir import DType, Node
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


# The weight at a distance that is not negative.
_KERNELS: dict[str, Callable[[Any], Any]] = {
    **{f"lanczos{radius}": functools.partial(_lanczos, radius) for radius in (1, 3, 5)},
    "gaussian": lambda x: xp.where(x < 1.5, xp.unary("EXP", -2 * x * x), 0),
    "box": lambda x: xp.where(x < 0.5, 1, xp.where(x > 0.5, 0, 0.5)),
    "triangle": lambda x: xp.maximum(1 - x, 0),
    "keyscubic": functools.partial(_keys_cubic, -0.5),
    "mitchellcubic": _mitchell_cubic,
}


@converter("ResizeBicubic", dtypes=_IMAGE_TYPES, arithmetic=Arithmetic.BOUNDED)
def bicubic(net: Net, node: Node, x: Operand, size: Operand) -> Operand:
    sizes, halves = new_sizes(net, node, x, size), node.attr("half_pixel_centers")
    x = net.cast(x, np.float32)
    for axis, new in reversed(list(zip(_SPATIAL_AXES, sizes))):
        length, scale = _length_and_scale(net, node, net.size(x, axis), new)
        at = xp.positions(net, new, scale, 0)
        at = xp.rounded((at + 0.5) * scale) - 0.5 if halves else xp.rounded(at * scale)
        below = xp.unary("FLOOR", at)
        fraction = xp.unary("ROUND", (at - below) * _CUBIC_STEPS) / _CUBIC_STEPS
        pixels, weights = [], []
        for offset in (-1, 0, 1, 2):
            pixels.append(xp.minimum(xp.maximum(below + offset, 0), length - 1))
            weight = _keys_cubic(-0.5 if halves else -0.75, xp.unary("ABS", fraction - offset))
            # With half-pixel centers, pixels outside the image do not count. Without, the edge repeats.
            is_outside = xp.unary("ABS", pixels[-1] - below - offset) > 0
            weights.append(xp.where(is_outside, 0, weight) if halves else weight)
        total = sum(weights[1:], weights[0]) if halves else 1
        terms = [_tap(net, x, axis, pixel, weight / total) for pixel, weight in zip(pixels, weights)]
        x = sum(terms[1:], terms[0])
    return x


def _tap(net: Net, x: Operand, axis: int, pixels: Any, weights: Any) -> Operand:
    """Takes columns of pixels and of their weights, with a row for each new pixel."""
    indices = net.cast(net.squeeze(xp.as_operand(net, pixels), [1]), np.int32)
    taken = net.result(net.add("gather", net.held(x), net.tensor(indices), x.position(axis)), x.layout)
    return taken * net.expand_dims(xp.as_operand(net, weights), range(2, x.rank - axis))


def _length_and_scale(net: Net, node: Node, old: Size, new: Size) -> tuple[Any, Any]:
    corners = net.minimum(new - 1, 1) if node.attr("align_corners") else 0
    length, top, bottom = xp.as_floats(net, old, old - corners, new - corners)
    return length, xp.divide(top, bottom)


@converter("ResizeArea", dtypes=_IMAGE_TYPES, arithmetic=Arithmetic.BOUNDED)
def area(net: Net, node: Node, x: Operand, size: Operand) -> Operand:
    matrices = []
    for axis, new in zip(_SPATIAL_AXES, new_sizes(net, node, x, size)):
        length, scale = _length_and_scale(net, node, old := net.size(x, axis), new)
        at, pixel = xp.positions(net, new, scale, 0), xp.positions(net, old, scale, 1)
        start, stop = xp.rounded(at * scale), xp.rounded((at + 1) * scale)
        # The last pixel stands for all that is beyond it.
        covered = xp.where(pixel + 1 < length, xp.minimum(stop, pixel + 1), stop) - xp.maximum(start, pixel)
        with np.errstate(invalid="ignore"):
            matrices.append(xp.maximum(covered, 0) / scale)
    return _resample(net, x, matrices)


@converter("ScaleAndTranslate", dtypes=_IMAGE_TYPES, arithmetic=Arithmetic.BOUNDED)
def scale_and_translate(
    net: Net, node: Node, x: Operand, size: Operand, scales: Operand, shifts: Operand
) -> Operand:
    kind = node.attr("kernel_type").lower()
    require(kind in _KERNELS and scales.shape == shifts.shape == (2,), "its kernel or its scale is malformed")
    require(scales.array is None or (scales.array > 0).all(), "a scale is not positive")
    # These two end abruptly, so the last bit of the scale decides which pixels count.
    require(scales.array is not None or kind not in ("box", "gaussian"), "its scale is not constant")
    matrices = []
    for index, (axis, new) in enumerate(zip(_SPATIAL_AXES, new_sizes(net, node, x, size))):
        old, settings = net.size(x, axis), [_entry(net, each, index) for each in (scales, shifts)]
        length, _, one, scale, shift = xp.as_floats(net, old, new, 1, *settings)
        step = xp.divide(one, scale)
        at = xp.rounded((xp.positions(net, new, step, 0) + 0.5) * step) - xp.rounded(step * shift)
        narrowing = xp.divide(one, xp.maximum(step, 1)) if node.attr("antialias") else one
        distance = xp.unary("ABS", xp.rounded(xp.positions(net, old, step, 1) + 0.5 - at) * narrowing)
        weights = _KERNELS[kind](distance)
        total = xp.row_sums(weights)
        is_void = (at < 0) | (at > length) | (xp.unary("ABS", total) < _SMALLEST_SUM)
        matrices.append(weights * xp.where(is_void, 0, 1 / xp.where(is_void, 1, total)))
    return _resample(net, x, matrices)


def _entry(net: Net, vector: Operand, index: int) -> Operand:
    if vector.array is None:
        return net.slice_axis(vector, 0, index, 1)
    return net.constant(vector.array[index : index + 1])


def _resample(net: Net, x: Operand, matrices: Sequence[Any]) -> Operand:
    """Each matrix has a row for each new pixel. A product suits filters whose width grows with the scale."""
    rows, columns = (xp.as_operand(net, each) for each in matrices)
    planes = net.transpose(net.cast(x, np.float32), [0, 3, 1, 2])
    return net.transpose(net.matmul(rows, net.matmul(planes, net.transpose(columns, [1, 0]))), [0, 2, 3, 1])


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
