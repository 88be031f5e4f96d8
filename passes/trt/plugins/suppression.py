"""Built-in kernels for the NonMaxSuppression ops."""

from typing import Any

import numpy as np

from passes import ops
from passes.ir import Array, Node
from passes.ops.families import suppression
from passes.trt.plugins.plugin import BuiltIn, Kernel, Launches, built_in
from passes.trt.plugins.sources import C_TYPES, THREADS, WARP, blocks_for, cuda_source
from passes.trt.plugins.symbolic import SizeTensor, TensorDesc

# The sizes of the structs in suppression.cu, in 32-bit words.
_BOX_WORDS, _QUEUED_WORDS = 7, 2
_MOST_SCALARS = 4


def _single_class(node: Node, boxes: Any, scores: Any, *scalars: Array) -> Launches:
    limits = suppression.single_class_limits(node, boxes, scores, *scalars)
    (count,), is_padded = scores.shape, node.attr("pad_to_max_output_size", False)
    room = limits.size if is_padded else min(limits.size, count)
    size, valid = SizeTensor(room), TensorDesc((), np.int32)
    indices = TensorDesc([room if is_padded else size.expr], np.int32)
    final_scores = indices.like(scores.dtype)
    scratch = TensorDesc([room, _BOX_WORDS], np.int32), TensorDesc([count, _QUEUED_WORDS], np.int32)
    thresholds = map(float, (limits.iou_threshold, limits.score_threshold, limits.sigma))
    arguments = [boxes, scores, count, *thresholds, *scratch, room, indices, final_scores, valid, size]
    outputs = suppression.single_class_outputs(node, indices, final_scores, valid)
    kernel = Kernel(_source(node, scores), "suppress", [1], [THREADS], arguments)
    return Launches(outputs if is_padded else [*outputs, size], [kernel])


def _combined(node: Node, boxes: Any, scores: Any, *scalars: Array) -> Launches:
    limits, room = suppression.combined_limits(node, boxes, scores, *scalars)
    batch, count, classes = scores.shape
    outputs = [TensorDesc([batch, room, *corners], np.float32) for corners in ([4], [], [])]
    outputs.append(TensorDesc([batch], np.int32))
    grouped = TensorDesc([batch, classes, count], scores.dtype)
    slots = TensorDesc([batch, classes, limits.size, _BOX_WORDS], np.int32)

    source, sizes = _source(node, scores), (count, classes, boxes.shape[2])
    tiles = batch * blocks_for(count, WARP) * blocks_for(classes, WARP)
    each_class = [boxes, grouped, *sizes, limits.iou_threshold, limits.score_threshold, slots, limits.size]
    merged = [boxes, *sizes, slots, limits.size, int(node.attr("clip_boxes")), room, *outputs]
    kernels = [
        Kernel(source, "group_by_class", [tiles], [WARP, 8], [scores, grouped, count, classes]),
        Kernel(source, "suppress_each_class", [batch * classes], [THREADS], each_class),
        Kernel(source, "merge_classes", [batch], [THREADS], merged),
    ]
    return Launches(outputs, kernels)


def _source(node: Node, scores: TensorDesc) -> str:
    has_overlaps = node.op == suppression.WITH_OVERLAPS
    return cuda_source("suppression.cu", T=C_TYPES[scores.dtype], GIVEN_OVERLAPS=int(has_overlaps))


def _reference(node: Node, *inputs: Array) -> list[Array]:
    return ops.evaluate(node, inputs)


for _op in suppression.SINGLE_CLASS:
    built_in[_op] = BuiltIn(_op, 2, _MOST_SCALARS, _single_class, _reference)
built_in[suppression.COMBINED] = BuiltIn(suppression.COMBINED, 2, _MOST_SCALARS, _combined, _reference)
