"""Resizing and cropping images, with coordinates in float32 as TensorFlow has them."""

import numpy as np

from passes.ir import Array, Node
from passes.ops.numerics import require_kinds
from passes.ops.registry import approximate_ops, kernel, require

approximate_ops.update(("ResizeBilinear", "CropAndResize"))


def nearest_pixels(node: Node, old: int, new: int) -> Array:
    """The pixel that each new one copies."""
    at = _scaled_positions(node, old, new).astype(np.float64)
    return np.asarray(np.minimum(np.floor(at + node.attr("align_corners") / 2), old - 1), np.int32)


def _scaled_positions(node: Node, old: int, new: int) -> Array:
    require(old > 0 and new > 0, "an image is empty")
    require(not (node.attr("align_corners") and node.attr("half_pixel_centers")), "its modes conflict")
    corners = int(node.attr("align_corners") and new > 1)
    scale = np.float32(old - corners) / np.float32(new - corners)
    return np.asarray(
        (np.arange(new, dtype=np.float32) + np.float32(node.attr("half_pixel_centers") / 2)) * scale
    )


def _neighbours(at: Array, length: int) -> tuple[Array, Array, Array]:
    """The pixels on either side, and how far it is from the first."""
    below, above = (np.clip(side(at), 0, length - 1).astype(np.intp) for side in (np.floor, np.ceil))
    return below, above, at - np.floor(at)


def _check(images: Array, size: Array) -> None:
    require_kinds("fiu", images)
    require(images.ndim == 4 and size.shape == (2,), "the input is not a batch of images")


@kernel("ResizeNearestNeighbor")
def nearest(node: Node, images: Array, size: Array) -> Array:
    _check(images, size)
    rows, columns = (nearest_pixels(node, old, new) for old, new in zip(images.shape[1:3], size.tolist()))
    return images[:, rows][:, :, columns]


@kernel("ResizeBilinear")
def bilinear(node: Node, images: Array, size: Array) -> Array:
    _check(images, size)
    x = images.astype(np.float32)
    for axis in () if x.shape[1:3] == tuple(size) else (2, 1):
        at = _scaled_positions(node, x.shape[axis], int(size[axis - 1]))
        below, above, fraction = _neighbours(
            at - np.float32(node.attr("half_pixel_centers") / 2), x.shape[axis]
        )
        first = x.take(below, axis)
        x = first + (x.take(above, axis) - first) * fraction.reshape(-1, *[1] * (3 - axis))
    return x


@kernel("CropAndResize")
def crop_and_resize(node: Node, images: Array, boxes: Array, indices: Array, size: Array) -> Array:
    _check(images, size)
    require(boxes.shape == (*indices.shape, 4) and indices.ndim == 1, "the boxes are malformed")
    require(min(*images.shape[1:3], *size) > 0 and np.isfinite(boxes).all(), "a size or a box is invalid")
    require(((indices >= 0) & (indices < len(images))).all(), "a box is in no image")
    taps, is_inside = [], np.ones((), bool)
    for axis, (old, new) in enumerate(zip(images.shape[1:3], size.tolist())):
        low, high, last = boxes[:, axis, None], boxes[:, axis + 2, None], np.float32(old - 1)
        at = low * last + np.arange(new, dtype=np.float32) * ((high - low) * last / np.float32(new - 1))
        at = np.expand_dims(at if new > 1 else (low + high) / 2 * last, 2 - axis)
        is_inside = is_inside & (at >= 0) & (at <= last)
        taps.append(
            _neighbours(np.floor(at + np.array([0.5])) if node.attr("method") == "nearest" else at, old)
        )
    (top, bottom, down), (left, right, across) = taps

    def along(row: Array) -> Array:
        first, second = (
            images[indices[:, None, None], row, each].astype(np.float32) for each in (left, right)
        )
        return np.asarray(first + (second - first) * across[..., None])

    crops = along(top)
    crops = crops + (along(bottom) - crops) * down[..., None]
    return np.asarray(np.where(is_inside[..., None], crops, node.attr("extrapolation_value")))
