"""`Where` of a mask that is the same for every item of a batch, such as DLRM's triangle of interactions.

The mask cannot be folded while the batch is unknown, and its `Where` hides a size from whatever follows.
"""

import math
from typing import cast

import numpy as np

from passes.core._failures import keeping_errors
from passes.ir import Array, DType, Symbolic, Value, is_pure
from passes.manager import Builder, Const, Declined, Op, Outcome, rule
from passes.ops import CannotEvaluate, evaluate, traits
from passes.ops.sizes import known_array, known_ints

_ITEM_BY_ITEM = traits.EXACT_ELEMENTWISE | {"MatrixBandPart"}
_MAX_DEPTH, _MAX_ITEM_ELEMENTS = 8, 1 << 16


@keeping_errors
@rule(Op("Where", "mask"))
def fold_repeated_mask(build: Builder, mask: Value) -> Outcome:
    is_flat = mask.node.op == "Reshape" and mask.rank == 1
    batched = mask.node.inputs[0] if is_flat else mask
    batch, *sizes = batched.shape or [0]
    if not isinstance(batch, Symbolic) or not sizes or not all(isinstance(size, int) for size in sizes):
        return None
    shape = cast(tuple[int, ...], (1, *sizes))
    if not 0 < math.prod(shape) <= _MAX_ITEM_ELEMENTS or (is_flat and not _flattens(mask, batch, shape)):
        return None
    sources: list[Value] = []
    try:
        item = _item(batched, batched, sources, _MAX_DEPTH)
        (places,) = evaluate(build.node, [np.broadcast_to(item, shape).reshape(-1 if is_flat else shape)])
    except CannotEvaluate:
        return Declined("the mask may differ among the items of the batch")
    if not places.size:
        return Declined("the mask is empty")

    def integers(values: object) -> Value:
        return build.constant(np.array(values), DType.INT64)

    measured = build.op("Shape", sources[0], out_type=DType.INT64)
    count = build.op("GatherV2", measured, integers(0), integers(0))
    items = build.op("Reshape", build.op("Range", integers(0), count, integers(1)), integers([-1, 1, 1]))
    step = [math.prod(shape)] if is_flat else [1, *[0] * len(sizes)]
    shifted = build.op("AddV2", build.op("Mul", items, integers(step)), integers(places))
    return build.op("Reshape", shifted, integers([-1, len(step)]))


@rule(Op("Max|Min", Op("Where", "mask", single_use=True), Const("axes"), keep_dims=False))
def fold_outermost_position(build: Builder, mask: Value, axes: Array) -> Outcome:
    """The last or first position where a mask holds, by which T5 finds how full its key-value cache is."""
    if (
        mask.rank != 1
        or mask.dtype is not DType.BOOL
        or sorted(axes.reshape(-1).tolist()) not in ([0, 1], [-2, -1])
    ):
        return None
    zero, one = (build.constant(each, DType.INT64) for each in (0, 1))
    positions = build.op("Range", zero, build.op("Size", mask, out_type=DType.INT64), one)
    # What the reduction gives for no positions at all.
    neutral = np.iinfo(np.int64).min if build.node.op == "Max" else np.iinfo(np.int64).max
    chosen = build.op("SelectV2", mask, positions, build.constant(neutral, DType.INT64))
    return build.op(build.node.op, chosen, build.constant(0))


def _flattens(mask: Value, batch: Symbolic, item: tuple[int, ...]) -> bool:
    """Whether the Reshape cannot fail."""
    target = mask.node.inputs[1]
    total = Symbolic(batch.factor * math.prod(item), batch.unknowns)
    return known_ints(target) == (-1,) or target.elements == (total,)


def _item(value: Value, mask: Value, sources: list[Value], depth: int) -> Array:
    """What the value is for a batch of one. `sources` gets tensors whose first size is the batch."""
    node, rank = value.node, len(mask.shape or ())
    if (array := known_array(value)) is not None and (array.ndim < rank or array.shape[0] == 1):
        return array
    if depth == 0 or value.shape != mask.shape or not is_pure(node):
        raise CannotEvaluate("it does not follow from the batch")
    shape = cast(tuple[int, ...], (1, *(mask.shape or ())[1:]))
    if node.op in ("OnesLike", "ZerosLike"):
        sources.append(node.inputs[0])
        return np.full(shape, node.op == "OnesLike", value.dtype.numpy)
    if node.op in ("Fill", "BroadcastTo", "Tile"):
        repeated = known_array(node.inputs[1 if node.op == "Fill" else 0])
        if repeated is None or (repeated.ndim == rank and repeated.shape[0] != 1):
            raise CannotEvaluate("it repeats no single item")
        sources.append(value)
        return _broadcast(repeated, shape)
    if node.op not in _ITEM_BY_ITEM or (node.op == "MatrixBandPart" and rank < 3):
        raise CannotEvaluate("it may mix the items")
    return evaluate(node, [_item(each, mask, sources, depth - 1) for each in node.inputs])[0]


def _broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(array, shape)
    except ValueError as error:
        raise CannotEvaluate("it does not broadcast") from error
