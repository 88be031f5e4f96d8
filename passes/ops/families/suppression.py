"""Non-max suppression."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from passes.ir import Array, Node
from passes.ops.registry import PartialShape, kernel, require, shape_rule
from passes.ops.sizes import known_int, with_rank

WITH_OVERLAPS = "NonMaxSuppressionWithOverlaps"
SINGLE_CLASS = (*(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")), WITH_OVERLAPS)
COMBINED = "CombinedNonMaxSuppression"

# The overlaps of a candidate with each of the chosen boxes.
_Overlaps = Callable[[int, list[int]], Array]


@dataclass(frozen=True)
class Limits:
    """An op's scalar operands, with the thresholds rounded to the type of the scores."""

    size: int
    iou_threshold: Any
    score_threshold: Any
    sigma: Any


def single_class_limits(node: Node, boxes: Any, scores: Any, size: Array, *thresholds: Array) -> Limits:
    """Checks what TensorFlow checks. Of `boxes` and `scores` it reads only the shapes and the dtype."""
    require(len(scores.shape) == 1, "the scores are not a vector")
    columns = scores.shape[0] if node.op == WITH_OVERLAPS else 4
    require(boxes.shape == (*scores.shape, columns), "the shapes of the boxes and the scores do not agree")
    require(not any(each.ndim for each in (size, *thresholds)), "a size or a threshold is not a scalar")
    given = thresholds or (node.attr("iou_threshold"),)
    defaults = (None, np.finfo(scores.dtype).min, 0)
    limits = Limits(int(size), *map(scores.dtype.type, (*given, *defaults[len(given) :])))
    require(limits.size >= 0, "max_output_size is negative")
    require(node.op == WITH_OVERLAPS or 0 <= limits.iou_threshold <= 1, "iou_threshold is not in [0, 1]")
    require(limits.sigma >= 0, "soft_nms_sigma is negative")
    return limits


def combined_limits(node: Node, boxes: Any, scores: Any, *scalars: Array) -> tuple[Limits, int]:
    """The limits for one class, and the number of results for each image. Checks what TensorFlow checks."""
    require(len(scores.shape) == 3, "the scores do not have rank 3")
    batch, count, classes = scores.shape
    allowed = (batch, count, 1, 4), (batch, count, classes, 4)
    require(boxes.shape in allowed, "the shapes of the boxes and the scores do not agree")
    require(not any(each.ndim for each in scalars), "a size or a threshold is not a scalar")
    per_class, total, iou_threshold, score_threshold = (each[()] for each in scalars)
    require(per_class > 0 and total > 0, "a maximum size is not positive")
    require(0 <= iou_threshold <= 1, "iou_threshold is not in [0, 1]")
    room = min(int(total), int(per_class) * classes) if node.attr("pad_per_class") else int(total)
    return Limits(min(int(per_class), count), iou_threshold, score_threshold, 0), room


def single_class_outputs(node: Node, indices: Any, scores: Any, valid: Any) -> list[Any]:
    """Those of the three that this version of the op has."""
    by_version = {"NonMaxSuppressionV4": [indices, valid], "NonMaxSuppressionV5": [indices, scores, valid]}
    return by_version.get(node.op, [indices])


@shape_rule(*SINGLE_CLASS)
def single_class_shape(node: Node) -> list[PartialShape]:
    count = known_int(node.inputs[2]) if node.attr("pad_to_max_output_size", False) else None
    kept = (node.outputs[0].own_size(0) if count is None else count,)
    return single_class_outputs(node, kept, kept, ())


@shape_rule(COMBINED)
def combined_shape(node: Node) -> list[PartialShape]:
    batch, _, classes = with_rank(node.inputs[1], 3)
    per_class, total = map(known_int, node.inputs[2:4])
    if node.attr("pad_per_class"):
        total = min(total, per_class * classes) if total and per_class and isinstance(classes, int) else None
    count = node.outputs[0].own_size(1) if total is None else total
    return [(batch, count, 4), (batch, count), (batch, count), (batch,)]


@kernel(*SINGLE_CLASS)
def single_class(node: Node, boxes: Array, scores: Array, *scalars: Array) -> list[Any]:
    limits = single_class_limits(node, boxes, scores, *scalars)
    overlaps = (lambda box, chosen: boxes[box, chosen]) if node.op == WITH_OVERLAPS else _iou_of(boxes)
    chosen, final_scores = _choose_by_queue(overlaps, scores, limits)
    padding = [0] * (limits.size - len(chosen)) if node.attr("pad_to_max_output_size", False) else []
    return single_class_outputs(node, chosen + padding, final_scores + padding, len(chosen))


@kernel(COMBINED)
def combined(node: Node, boxes: Array, scores: Array, *scalars: Array) -> list[Any]:
    """TensorFlow leaves the order of equal scores to the C++ library. Here it is by class, then by box."""
    limits, room = combined_limits(node, boxes, scores, *scalars)
    batch, _, classes = scores.shape
    results, valid = np.zeros((batch, room, 6), np.float32), []
    for image in range(batch):
        # Four corners, the score and the class. TensorFlow ranks an unused slot too, by a score of -1.
        slots = np.tile(np.array([0, 0, 0, 0, -1, -1], np.float32), (classes, limits.size, 1))
        for label in range(classes):
            own_boxes, own_scores = boxes[image, :, label % boxes.shape[2]], scores[image, :, label]
            chosen = _choose_greedily(_iou_of(own_boxes), own_scores, limits)
            used = slots[label, : len(chosen)]
            used[:, :4], used[:, 4], used[:, 5] = own_boxes[chosen], own_scores[chosen], label
        rows = slots.reshape(-1, 6)
        valid.append(found := min(int((rows[:, 5] >= 0).sum()), room))
        results[image, :found] = rows[np.argsort(-rows[:, 4], kind="stable")[:found]]
    corners = results[..., :4].clip(0, 1) if node.attr("clip_boxes") else results[..., :4]
    return [corners, results[..., 4], results[..., 5], valid]


def _lesser(a: Any, b: Any) -> Array:
    """As std::min, which differs from NumPy's on NaN."""
    return np.asarray(np.where(b < a, b, a))


def _greater(a: Any, b: Any) -> Array:
    return np.asarray(np.where(a < b, b, a))


def _iou_of(boxes: Array) -> _Overlaps:
    first, second = np.split(boxes.astype(np.float32), 2, axis=1)
    low, high = _lesser(first, second), _greater(first, second)
    area = (high - low).prod(axis=1)

    def overlaps(box: int, chosen: list[int]) -> Array:
        others = np.array(chosen, np.intp)
        sides = _lesser(high[box], high[others]) - _greater(low[box], low[others])
        shared = _greater(sides, np.float32(0)).prod(axis=1)
        is_empty = (area[box] <= 0) | (area[others] <= 0)
        return np.where(is_empty, np.float32(0), shared / (area[box] + area[others] - shared))

    return overlaps


def _ranked(scores: Array, limits: Limits) -> list[int]:
    candidates = np.flatnonzero(scores > limits.score_threshold)
    return list(candidates[np.argsort(-scores[candidates], kind="stable")].tolist())


def _choose_greedily(overlaps: _Overlaps, scores: Array, limits: Limits) -> list[int]:
    chosen: list[int] = []
    for box in _ranked(scores, limits):
        if len(chosen) == limits.size:
            break
        if not (overlaps(box, chosen) > limits.iou_threshold).any():
            chosen.append(box)
    return chosen


def _choose_by_queue(overlaps: _Overlaps, scores: Array, limits: Limits) -> tuple[list[int], list[float]]:
    """A score is lowered only at the front of the queue, newest boxes first, which fixes its rounding."""
    dtype, is_soft = scores.dtype.type, limits.sigma > 0
    scale = dtype(-0.5) / limits.sigma if is_soft else dtype(0)
    queue = [(-float(scores[box]), box, 0) for box in _ranked(scores, limits)]
    chosen: list[int] = []
    final_scores: list[float] = []
    while queue and len(chosen) < limits.size:
        negated, box, compared = heapq.heappop(queue)
        overlap = overlaps(box, chosen[compared:][::-1]).astype(dtype)
        if not is_soft and (overlap > limits.iou_threshold).any():
            continue
        weights = np.exp(scale * overlap * overlap, dtype=np.float64).astype(np.float32).astype(dtype)
        weights[~(is_soft | (overlap <= limits.iou_threshold))] = 0
        score = dtype(-negated)
        for weight in weights[weights != 1]:
            score *= weight
        if score == -negated:
            chosen.append(box)
            final_scores.append(-negated)
        elif score > limits.score_threshold:
            heapq.heappush(queue, (-float(score), box, len(chosen)))
    return chosen, final_scores
