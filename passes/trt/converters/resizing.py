"""Resizing images."""

import numpy as np

from passes.ir import DType, Node
from passes.ir.shape import quotient
from passes.ops.families.resampling import nearest_pixels
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size, channels_first
from passes.trt.network.registry import FLOATS, NUMBERS, Arithmetic, converter, require

_SPATIAL_AXES = (1, 2)
# Up to here, rounding the scale to float32 never moves TensorFlow's choice of pixel.
_MAX_EXACT_FACTOR = 32


@converter("ResizeBilinear", dtypes=(*NUMBERS, DType.UINT8))
def bilinear(net: Net, node: Node, x: Operand, size: Operand) -> Operand:
    sizes = new_sizes(net, node, x, size)
    if node.inputs[0].dtype is not DType.FLOAT32:
        x = net.cast(x, np.float32)
    halves = "HALF_PIXEL" if node.attr("half_pixel_centers") else "ASYMMETRIC"
    return _resize(net, x, sizes, "LINEAR", "ALIGN_CORNERS" if node.attr("align_corners") else halves)


@converter("ResizeNearestNeighbor", dtypes=(*NUMBERS, DType.UINT8), arithmetic=Arithmetic.NONE)
def nearest(net: Net, node: Node, x: Operand, size: Operand) -> Operand:
    sizes = new_sizes(net, node, x, size)
    if _only_repeats(node):
        # No coordinate of this mode is halfway between two pixels, so TensorRT's rounding cannot matter.
        return _resize(net, x, sizes, "NEAREST", "HALF_PIXEL")
    for axis, new in zip(_SPATIAL_AXES, sizes):
        x = net.take(x, _nearest_pixels(net, node, net.size(x, axis), new), axis)
    return x


def new_sizes(net: Net, node: Node, x: Operand, size: Operand) -> list[Size]:
    require(x.rank == 4 and size.shape == (2,), "the input is not a batch of images")
    require(
        not (node.attr("align_corners", False) and node.attr("half_pixel_centers", False)),
        "its modes conflict",
    )
    sizes = net.as_sizes(size, "the size")
    require(all(each > 0 for each in sizes if isinstance(each, int)), "the size is not positive")
    # TensorRT builds a resize only if it can prove that.
    return [net.maximum(each, 1) for each in sizes]


def _only_repeats(node: Node) -> bool:
    old, new = node.inputs[0].shape, node.output.shape
    if old is None or new is None or node.attr("align_corners") or node.output.dtype not in FLOATS:
        return False
    factors = [quotient(new[axis], old[axis]) for axis in _SPATIAL_AXES]
    return all(isinstance(factor, int) and factor <= _MAX_EXACT_FACTOR for factor in factors)


def _nearest_pixels(net: Net, node: Node, old: Size, new: Size) -> Operand:
    """The pixel that each new one copies, by the same float32 arithmetic as TensorFlow's."""
    if not (isinstance(old, int) and isinstance(new, int)):
        return _nearest_pixels_at_run_time(net, node, old, new)
    return net.constant(nearest_pixels(node, old, new))


def _nearest_pixels_at_run_time(net: Net, node: Node, old: Size, new: Size) -> Operand:
    """TensorFlow's float32 arithmetic in integers, since a GPU may divide approximately."""
    aligns = node.attr("align_corners")
    corners = net.minimum(new - 1, 1) if aligns else 0
    top, bottom = net.vector([old - corners]), net.vector([new - corners])
    # The scale, rounded to 24 bits, is `mantissa / unit`.
    powers = net.constant(2 ** np.arange(42), np.int64)
    unit = net.reduce("MAX", net.where(top * powers < bottom * 2**24, powers, 1), [0], keep_dims=True)
    mantissa = (top * unit * 2 + bottom) // (bottom * 2)
    doubled = net.iota(new, np.int64) * 2 + int(node.attr("half_pixel_centers"))
    # Rounded to 24 bits too, ties to even. TensorRT would drop a cast to float32 and back.
    exact = doubled * mantissa
    step = net.reduce("MAX", net.where(net.expand_dims(exact // 2**23, [1]) < powers, 1, powers), [1])
    is_odd = exact // step - exact // (step * 2) * 2
    product = (exact * 2 + step - 1 + is_odd) // (step * 2) * step
    return net.binary("MIN", (product + unit if aligns else product) // (unit * 2), old - 1)


def _resize(net: Net, x: Operand, sizes: list[Size], mode: str, coordinates: str) -> Operand:
    layout = channels_first(4)
    shape = net.vector([net.size(x, 0), net.size(x, 3), *sizes])
    layer = net.add(
        "resize",
        net.tensor(x, layout),
        resize_mode=getattr(net.trt.InterpolationMode, mode),
        coordinate_transformation=getattr(net.trt.ResizeCoordinateTransformation, coordinates),
        nearest_rounding=net.trt.ResizeRoundMode.HALF_UP,
    )
    if shape.array is None:
        layer.set_input(1, net.tensor(shape))
    else:
        layer.shape = tuple(shape.array.tolist())
    return net.result(layer, layout)
