"""A built-in kernel for the loops of `tf.image.non_max_suppression_padded` and of its ports.

It serves a call that `tiled_loops` has outlined. The inputs start with the sorted boxes, padded to whole
tiles, the IoU threshold and max_output_size. The outputs are, for each image, the rank from the end of each
box that survives, and their number.
"""

from typing import Any

import numpy as np

from passes.ir import Array, Node
from passes.ops.registry import require
from passes.trt.plugins.plugin import BuiltIn, Kernel, Launches, built_in
from passes.trt.plugins.sources import THREADS, cuda_source
from passes.trt.plugins.symbolic import TensorDesc

NAME = "tiled-nms"
TILE_ATTR = "_graphpass_tile_size"
# A bit for each pair of a tile's boxes must fit in shared memory.
LARGEST_TILE = 512
_EPSILON = np.float32(1e-8)


def overlaps(a: Array, b: Array) -> Array:
    """The IoU of each box of `a` with each of `b`."""
    a = a[:, None]
    shared = (np.minimum(a[..., 2:], b[:, 2:]) - np.maximum(a[..., :2], b[:, :2])).clip(0).prod(axis=-1)
    area_a, area_b = ((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) for boxes in (a, b))
    return np.asarray(shared / (area_a + area_b - shared + _EPSILON))


def suppress_tile(earlier: Array, tile: Array, threshold: Array) -> Array:
    """The tile, with zeros for the boxes that earlier tiles or its own boxes suppress."""
    is_clear = (overlaps(earlier[earlier.any(axis=1)], tile) < threshold).all(axis=0)
    tile = tile * np.expand_dims(is_clear, 1)
    threats = np.triu(overlaps(tile, tile), 1)
    threats[threats < threshold] = 0
    removed = np.inf
    while removed > threshold:
        is_beaten = threats[~threats.any(axis=0)].any(axis=0)
        removed, threats[is_beaten] = threats[is_beaten].sum(), 0
    return np.asarray(tile * np.expand_dims(~threats.any(axis=0), 1))


def _check(node: Node, boxes: Any, threshold: Array, limit: Array) -> None:
    require(threshold > 0, "iou_threshold is not positive")
    require(0 <= limit <= boxes.shape[1], "max_output_size is negative or above the number of boxes")
    require(boxes.shape[1] % node.attr(TILE_ATTR) == 0, "the boxes are not padded to whole tiles")


def _reference(node: Node, boxes: Array, threshold: Array, limit: Array) -> list[Array]:
    _check(node, boxes, threshold, limit)
    (batch, count, _), tile = boxes.shape, node.attr(TILE_ATTR)
    ranks = np.zeros((batch, int(limit)), np.int32)
    for image, row in zip(boxes.copy(), ranks):
        found = np.zeros(0, np.intp)
        for start in range(0, count, tile):
            if found.size < limit and (own := image[start : start + tile]).any():
                own[:] = suppress_tile(image[:start], own, threshold)
                found = np.flatnonzero((image[: start + tile] > 0).any(axis=1))[:limit]
        row[: found.size] = count - found
    return [ranks, np.count_nonzero(ranks, axis=1)]


def _plan(node: Node, boxes: Any, threshold: Array, limit: Array) -> Launches:
    _check(node, boxes, threshold, limit)
    batch, count, _ = boxes.shape
    outputs = TensorDesc([batch, int(limit)], np.int32), TensorDesc([batch], np.int32)
    source = cuda_source("tiled_suppression.cu", TILE=node.attr(TILE_ATTR))
    arguments = [boxes, count, float(threshold), int(limit), boxes.like(), *outputs]
    return Launches(outputs, [Kernel(source, "suppress_by_tiles", [batch], [THREADS], arguments)])


built_in[NAME] = BuiltIn(NAME, 1, 2, _plan, _reference)
