"""Reductions over whole axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bindings.stablehlo import Block, Operation
from passes.ir import DType
from passes.stablehlo.emitter import Unsupported
from passes.stablehlo.ops.elementwise import binary
from passes.stablehlo.translate import Scope, dtype_of, lowers
from passes.stablehlo.views import View, cast, sizes_of, spread

# For numbers, and for booleans.
_REDUCTIONS = {
    "add": ("Sum", "Any"),
    "multiply": ("Prod", "All"),
    "maximum": ("Max", "Any"),
    "minimum": ("Min", "All"),
    "and": (None, "All"),
    "or": (None, "Any"),
}


def reducer_of(body: Block) -> str:
    """The one op that a body applies to its two arguments; `second` if it returns that one; or nothing."""
    if not body.operations:
        return "second" if body.results == body.arguments[1:] else ""
    op = body.operations[-1]
    is_plain = op.operands == body.arguments or (
        op.operands == body.arguments[::-1] and op.name in _REDUCTIONS
    )
    return op.name if is_plain and body.results == op.results else ""


def is_neutral(reducer: str, initial: View) -> bool:
    """Whether combining with it changes nothing."""
    dtype = initial.dtype
    low: Any = False if dtype is DType.BOOL else np.iinfo(dtype.numpy).min if dtype.is_integer else -math.inf
    high: Any = True if dtype is DType.BOOL else np.iinfo(dtype.numpy).max if dtype.is_integer else math.inf
    neutral = {"add": 0, "multiply": 1, "maximum": low, "minimum": high, "or": 0, "and": True}
    return reducer in neutral and bool(initial.number == neutral[reducer])


def _reduced(scope: Scope, name: str, x: View, axes: Sequence[int]) -> View:
    """The value keeps the axes, as the patterns of softmax and layer normalization expect."""
    x = spread(scope, x, axes)
    positions = scope.constant(sorted(map(x.position, axes)))
    return x.holding(scope.op(name, x.value, positions, keep_dims=True)).without(axes) if axes else x


@lowers("reduce")
def reduce(scope: Scope, op: Operation, *operands: View) -> View | Sequence[View]:
    axes, x = op.attrs["dimensions"], operands[0]
    if extreme := _searched_extreme(op):
        return _reduced(scope, extreme, x, axes), _position(scope, op, extreme, x, axes[0])
    reducer = reducer_of(op.regions[0])
    if (name := _REDUCTIONS.get(reducer, (None, None))[x.dtype is DType.BOOL]) is None:
        raise Unsupported("its body is not a sum, product, maximum, minimum, all, any, argmax or argmin")
    dtype = dtype_of(op.results[0])
    # TensorFlow's sums in 16 bits round every partial result.
    is_narrow = name in ("Sum", "Prod") and dtype in (DType.FLOAT16, DType.BFLOAT16)
    result = cast(
        scope, _reduced(scope, name, cast(scope, x, DType.FLOAT32 if is_narrow else dtype), axes), dtype
    )
    initial = cast(scope, operands[1], dtype)
    return result if is_neutral(reducer, initial) else binary(scope, reducer, result, initial)


def _searched_extreme(op: Operation) -> str | None:
    """Max or Min, if it is JAX's search for the first such element and its index."""
    if len(op.results) != 2 or len(op.attrs["dimensions"]) != 1 or "iota" not in op.operands[1].defined_by:
        return None
    body = op.regions[0]
    terms = dict(zip(body.arguments, "aibj"))
    for each in body.operations:
        operands = ",".join(terms.get(operand, "?") for operand in each.operands)
        terms[each.results[0]] = f"{each.attrs.get('comparison_direction', each.name)}({operands})"[:200]
    for extreme, test in (("Max", "GT(a,b)"), ("Min", "LT(a,b)")):
        for wins in (f"or({test},NE(a,a))", test):
            expected = [f"select({wins},a,b)", f"select(or({wins},and(EQ(a,b),LT(i,j))),i,j)"]
            if [terms.get(result) for result in body.results] == expected:
                return extreme
    return None


def _position(scope: Scope, op: Operation, extreme: str, x: View, axis: int) -> View:
    if scope.program.views[op.operands[1]].varying - {axis}:
        raise Unsupported("its indices count along another axis")
    x = spread(scope, cast(scope, x, DType.INT32) if x.dtype is DType.BOOL else x, [axis])
    found = scope.op(f"Arg{extreme}", x.value, x.position(axis), output_type=DType.INT32)
    result = View.of(found, [each for each in x.layout if each != axis], sizes_of(scope, x)).without([axis])
    return cast(scope, result, dtype_of(op.results[1]))
