"""Reading what is known about values, and arithmetic on sizes of which some are unknown (None).

Whatever needs a fact that is missing raises CannotEvaluate, which leaves a rule's outputs unknown.
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias, cast

import numpy as np

from passes.ir import Array, Dim, Shape, Symbolic, Value
from passes.ir.shape import product
from passes.ops.registry import CannotEvaluate, PartialShape, require
from passes.ops.traits import PASS_THROUGH

Size: TypeAlias = Dim | None
Sizes: TypeAlias = tuple[Size, ...]

# Only integer vectors up to this length have `elements`.
MAX_ELEMENTS = 64
# Ops whose output, if there is one, is their first input.
FORWARDING = (*PASS_THROUGH, "Enter", "Exit", "NextIteration", "LoopCond", "DebugIdentityV2")
_MAX_FORWARDS = 16


def shape_of(value: Value) -> Shape:
    if value.shape is None:
        raise CannotEvaluate("the rank is unknown")
    return value.shape


def with_rank(value: Value, rank: int) -> Sizes:
    """The shape of a value that must have this rank for its reader to succeed."""
    if value.shape is None:
        return (None,) * rank
    require(len(value.shape) == rank, "an input has the wrong rank")
    return value.shape


def elements_of(value: Value) -> Sizes:
    """The contents of a scalar, or of a short vector of known length."""
    if value.elements is not None:
        return value.elements
    shape = shape_of(value)
    length = shape[0] if shape else 1
    if len(shape) > 1 or not isinstance(length, int) or length > MAX_ELEMENTS:
        raise CannotEvaluate("an operand is not a short vector")
    return (None,) * length


def known_ints(value: Value) -> tuple[int, ...] | None:
    """The contents of an integer scalar or short vector, if all are known."""
    elements = value.elements
    if elements is None or not all(type(element) is int for element in elements):
        return None
    return cast(tuple[int, ...], elements)


def known_int(value: Value) -> int | None:
    ints = known_ints(value)
    return ints[0] if ints is not None and len(ints) == 1 else None


def known_array(value: Value) -> Array | None:
    """The contents of any value that is a constant in effect."""
    if (ints := known_ints(value)) is not None:
        return np.array(ints, value.dtype.numpy).reshape((len(ints),) if value.shape else ())
    for _ in range(_MAX_FORWARDS):
        if value.node.op not in FORWARDING:
            break
        value = value.node.inputs[0]
    return value.constant


def array_of(value: Value) -> Array:
    if (array := known_array(value)) is None:
        raise CannotEvaluate("an operand is not constant")
    return array


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, "an axis is out of range")
    return int(axis % rank)


def replaced(shape: Sequence[Size], axis: int, *sizes: Size) -> Sizes:
    """The shape with any number of sizes in place of the one at `axis`."""
    axis = normalize_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def add(*sizes: Size) -> Size:
    terms = [size for size in sizes if size != 0]
    if all(isinstance(term, int) for term in terms):
        return sum(cast(list[int], terms))
    symbols = [term for term in terms if isinstance(term, Symbolic)]
    if len(symbols) == len(terms) and len({symbol.unknowns for symbol in symbols}) == 1:
        return Symbolic(sum(symbol.factor for symbol in symbols), symbols[0].unknowns)
    return None


def multiply(*sizes: Size) -> Size:
    if None in sizes:
        return 0 if 0 in sizes else None
    result = product(cast(Shape, sizes))
    return None if isinstance(result, Symbolic) and result.factor < 0 else result


def same_size(*sizes: Size) -> Size:
    """The best description of sizes that must be equal for an op to succeed."""
    best: Size = None
    for size in sizes:
        if isinstance(size, int):
            require(not isinstance(best, int) or best == size, "sizes that must be equal differ")
            best = size
        elif best is None:
            best = size
    return best


def same_shape(shapes: Iterable[PartialShape]) -> PartialShape:
    """The best description of shapes that must be equal for an op to succeed."""
    known = [shape for shape in shapes if shape is not None]
    return tuple([same_size(*sizes) for sizes in zip(*known, strict=True)]) if known else None


def either_shape(shapes: Sequence[PartialShape]) -> PartialShape:
    """What holds of a value that has any one of these shapes."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) != 1:
        return None
    return tuple([sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known)])


def broadcast_shapes(a: PartialShape, b: PartialShape) -> PartialShape:
    """The shape of an elementwise result. A symbolic size may be 1, so two that differ give None."""
    if a is None or b is None:
        return None
    if not b or a == b:
        return a
    if len(a) < len(b):
        a, b = b, a
    lead = len(a) - len(b)
    return (*a[:lead], *map(_broadcast_size, a[lead:], b))


def _broadcast_size(a: Size, b: Size) -> Size:
    if b == 1 or a == b:
        return a
    if a == 1:
        return b
    return same_size(a, b) if isinstance(a, int) or isinstance(b, int) else None
