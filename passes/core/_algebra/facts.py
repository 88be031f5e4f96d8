"""What can be told about operands."""

from collections.abc import Iterable

import numpy as np

from passes.ir import Array, DType, Node, Value, is_pure
from passes.manager import Builder


def is_private(value: Value) -> bool:
    """Whether its node goes away with its one reader."""
    return value.has_one_use and not value.node.control_users


def uniform(value: Value) -> Array | None:
    """The scalar that fills the whole value, down to the sign of a zero."""
    if value.node.op in ("ZerosLike", "OnesLike") and value.dtype.has_numpy:
        return np.array(value.node.op == "OnesLike").astype(value.dtype.numpy)
    if _is_cast_mask(value):
        truth = uniform(value.node.inputs[0])
        return None if truth is None else truth.astype(value.dtype.numpy)
    tensor = (value.node.inputs[1] if value.node.op == "Fill" else value).tensor
    if tensor is None or not tensor.size or tensor.dtype.numpy.hasobject:
        return None
    array = tensor.array
    first = array.flat[:1].reshape(())
    if tensor.size == 1 or tensor.is_splat:
        return first
    # The last element rules out most weights without reading them.
    is_uniform = array.flat[-1] == first and array.tobytes() == first.tobytes() * array.size
    return first if is_uniform else None


def _is_cast_mask(value: Value) -> bool:
    if value.node.op != "Cast" or not (value.dtype.is_floating or value.dtype.is_integer):
        return False
    return value.node.inputs[0].dtype is DType.BOOL


def _has_shape_of(operand: Value, target: Value) -> bool:
    """Whether it is filled to the other's shape, which holds although the rank is unknown."""
    fill = (operand.node.inputs[0] if operand.node.op == "Cast" else operand).node
    return fill.op == "Fill" and fill.inputs[0].node.op == "Shape" and fill.inputs[0].node.inputs[0] is target


def fits_into(operand: Value, target: Value) -> bool:
    """Whether broadcasting the two together cannot fail and gives the shape of `target`."""
    if operand.shape == () or _has_shape_of(operand, target):
        return True
    if operand.shape is None or target.shape is None or len(operand.shape) > len(target.shape):
        return False
    return all(size in (1, wanted) for size, wanted in zip(operand.shape[::-1], target.shape[::-1]))


def same_shape(first: Value, *others: Value) -> bool:
    return first.shape is not None and all(other.shape == first.shape for other in others)


def axes_of(given: Array | Iterable[int] | int | None, rank: int | None) -> list[int] | None:
    """Axes counted from 0, or None unless they are known, in range and distinct."""
    if given is None or rank is None or np.ndim(given) > 1:  # type: ignore[arg-type]
        return None
    listed = np.ravel(given).tolist()  # type: ignore[arg-type]
    axes = [axis % rank for axis in listed if -rank <= axis < rank]
    return axes if len(set(axes)) == len(listed) else None


def axis_of(given: Array | int | None, rank: int | None) -> int | None:
    """Like `axes_of`, for a scalar."""
    axes = axes_of(given, rank) if given is not None and np.ndim(given) == 0 else None
    return axes[0] if axes else None


def concat_axis(concat: Node) -> int | None:
    """The axis of a ConcatV2 whose parts are known to agree on all others."""
    *parts, given = concat.inputs
    axis = axis_of(given.constant, parts[0].rank)
    if axis is None or any(part.rank != parts[0].rank for part in parts):
        return None
    others = {shape[:axis] + shape[axis + 1 :] for part in parts if (shape := part.shape) is not None}
    return axis if len(others) == 1 else None


def permutation(transposed: Value) -> tuple[int, ...] | None:
    """The order of a Transpose, if the value is a valid one."""
    node = transposed.node
    if node.op != "Transpose" or (order := node.inputs[1].constant) is None or order.ndim != 1:
        return None
    axes = tuple(order.tolist())
    is_valid = sorted(axes) == list(range(len(axes))) and node.inputs[0].rank in (None, len(axes))
    return axes if is_valid and is_pure(node) else None


def transpose(build: Builder, value: Value, order: Iterable[int]) -> Value:
    return build.op("Transpose", value, build.constant(np.array(list(order), np.int32)))
