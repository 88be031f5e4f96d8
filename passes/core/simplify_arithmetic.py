"""Arithmetic and logic that can be dropped or shortened without changing a result."""

import numpy as np

from passes.core._algebra.facts import axes_of, fits_into, same_shape, uniform
from passes.core._failures import keeping_errors
from passes.ir import Array, DType, Model, Node, Value
from passes.manager import Builder, Const, Context, Declined, Op, Outcome, apply_rules, register_pass, rule
from passes.ops import traits

_NEUTRAL = {
    **dict.fromkeys((*traits.ADD, "Sub", "LogicalOr", "BitwiseOr", "BitwiseXor"), 0),
    **dict.fromkeys(("Mul", "RealDiv", "Div", "FloorDiv", "TruncateDiv", "Pow", "LogicalAnd"), 1),
}
_NEUTRAL_FOR_FLOATS = frozenset({*traits.ADD, "Sub", "Mul", "RealDiv", "Div"})
_SHIFTED = Op((*traits.ADD, "Sub"), "x", Const("first"), name="shift", single_use=True)
_INVOLUTIONS = "Neg|LogicalNot|Invert|Conj"
_NEVER_NEGATIVE_ZERO = frozenset({"Abs", "Exp", "Sigmoid", "Softmax", "Square", "SquaredDifference"})
_OPPOSITES = {"Equal": "NotEqual", "Less": "GreaterEqual", "Greater": "LessEqual"}
_OPPOSITES |= {opposite: op for op, opposite in _OPPOSITES.items()}
# These have a kernel for every op that the rules below introduce.
_COMMON_TYPES = (DType.FLOAT32, DType.FLOAT64, DType.INT32, DType.INT64)


@keeping_errors
@rule(Op(_NEUTRAL, "x", "other"))
def drop_neutral_operand(build: Builder, x: Value, other: Value) -> Outcome:
    op, dtype = build.node.op, x.dtype
    if not (op in _NEUTRAL_FOR_FLOATS if dtype.is_floating else dtype.is_integer or dtype is DType.BOOL):
        return None
    if (number := uniform(other)) is None or number != _NEUTRAL[op]:
        return None
    if not fits_into(other, x):
        return Declined("the operand may broadcast")
    adds_positive_zero = number == 0 and dtype.is_floating and np.signbit(float(number)) == (op == "Sub")
    if adds_positive_zero and _may_be_negative_zero(x):
        return Declined("adding 0.0 turns -0.0 into 0.0")
    return x


def _may_be_negative_zero(value: Value) -> bool:
    if value.node.op == "Cast":
        return not (value.node.inputs[0].dtype.is_integer or value.node.inputs[0].dtype is DType.BOOL)
    return value.node.op not in _NEVER_NEGATIVE_ZERO


@rule(Op(_INVOLUTIONS, Op(_INVOLUTIONS, "x", name="inner")))
def cancel_involution(build: Builder, x: Value, inner: Node) -> Outcome:
    return x if inner.op == build.node.op else None


@rule(Op("Abs|Ceil|Floor|Relu|Relu6|Rint|Round", "inner"))
def drop_repeated_op(build: Builder, inner: Value) -> Outcome:
    return inner if inner.node.op == build.node.op else None


@rule(Op("LogicalAnd|LogicalOr|Maximum|Minimum", "x", "x"))
def drop_op_on_equal_operands(build: Builder, x: Value) -> Outcome:
    return x


@rule(Op("AddN", "x"))
def drop_sum_of_one(build: Builder, x: Value) -> Outcome:
    return x


@rule(Op((*traits.ADD, "Sub"), "x", Op("Neg", "y")))
def absorb_negation(build: Builder, x: Value, y: Value) -> Outcome:
    return build.op("AddV2" if build.node.op == "Sub" else "Sub", x, y) if x.dtype in _COMMON_TYPES else None


@rule(Op(traits.ADD, Op("Mul", _SHIFTED, Const("factor"), single_use=True), Const("last")))
def combine_integer_terms(
    build: Builder, x: Value, shift: Node, first: Array, factor: Array, last: Array
) -> Outcome:
    """`(n - 1) * 2 + 2`, the size of a transposed convolution, is `n * 2`, also where it wraps."""
    if x.dtype not in (DType.INT32, DType.INT64) or first.ndim or factor.ndim or last.ndim:
        return None
    offset = (np.subtract if shift.op == "Sub" else np.add)(last, np.multiply(first, factor))
    return build.op("AddV2", build.op("Mul", x, build.constant(factor)), build.constant(offset))


@rule(Op("Square", Op("Sub", "x", "y", single_use=True)))
def fuse_squared_difference(build: Builder, x: Value, y: Value) -> Outcome:
    return build.op("SquaredDifference", x, y) if x.dtype in _COMMON_TYPES else None


@rule(Op("LogicalNot", Op(_OPPOSITES, "x", "y", single_use=True)))
def invert_comparison(build: Builder, x: Value, y: Value) -> Outcome:
    comparison = build.node.inputs[0].node
    if x.dtype not in _COMMON_TYPES or not comparison.attr("incompatible_shape_error", True):
        return None
    if x.dtype.is_floating and comparison.op not in ("Equal", "NotEqual"):
        return Declined("NaN fails both an order and its opposite")
    return build.op(_OPPOSITES[comparison.op], x, y)


@keeping_errors
@rule(Op("Select|SelectV2", "condition", "chosen", "other"))
def resolve_select(build: Builder, condition: Value, chosen: Value, other: Value) -> Outcome:
    if chosen is not other:
        if (truth := uniform(condition)) is None:
            return None
        if not truth:
            chosen, other = other, chosen
    if build.node.op == "SelectV2":
        is_safe = fits_into(condition, chosen) and fits_into(other, chosen)
    else:
        is_safe = same_shape(chosen, other) and condition.shape in (
            (),
            chosen.shape,
            (chosen.shape or ())[:1],
        )
    return chosen if is_safe else Declined("the operands may broadcast or disagree")


@rule(Op("Sum|Mean|Prod|Max|Min|All|Any", "x", Const("given")))
def drop_trivial_reduction(build: Builder, x: Value, given: Array) -> Outcome:
    if given.shape == (0,):
        return x
    axes = axes_of(given, x.rank)
    if axes is None or x.shape is None or any(x.shape[axis] != 1 for axis in axes):
        return None
    return x if build.node.attr("keep_dims") else build.op("Squeeze", x, squeeze_dims=sorted(axes))


@rule(Op("Cast|Bitcast", "x"))
def drop_cast_to_same_type(build: Builder, x: Value) -> Outcome:
    return x if x.dtype is build.node.output.dtype else None


@rule(Op("Cast", Op("Cast", "x", name="inner", Truncate=False), Truncate=False))
def merge_casts(build: Builder, x: Value, inner: Node) -> Outcome:
    middle, target = inner.output.dtype, build.node.output.dtype
    if not _holds_every_value(middle, x.dtype):
        return Declined("the first cast may lose something")
    if target is x.dtype:
        return x
    # From a float, an integer that is out of range saturates instead of wrapping.
    is_alike = target in _COMMON_TYPES and (not middle.is_floating or target.is_floating)
    return build.op("Cast", x, DstT=target) if is_alike else None


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if not all(each.is_floating or each.is_integer or each is DType.BOOL for each in (wide, narrow)):
        return False
    if narrow.is_integer and wide.is_floating:
        # NumPy calls int64 to float64 safe.
        return wide is not DType.BFLOAT16 and narrow.numpy.itemsize < wide.numpy.itemsize
    return bool(np.can_cast(narrow.numpy, wide.numpy))


_RULES = (
    drop_neutral_operand,
    cancel_involution,
    drop_repeated_op,
    drop_op_on_equal_operands,
    drop_sum_of_one,
    absorb_negation,
    combine_integer_terms,
    fuse_squared_difference,
    invert_comparison,
    resolve_select,
    drop_trivial_reduction,
    drop_cast_to_same_type,
    merge_casts,
)


@register_pass("simplify-arithmetic")
def simplify_arithmetic(model: Model, context: Context) -> None:
    """Drop neutral operands, double negations, and casts, selects and reductions that do nothing.

    Results are the same for NaN, infinities, signed zeros, integers that wrap and operands that
    broadcast. So `x + 0.0`, `x * 0.0` and `not (x < y)` on floats stay. A subnormal number that a dropped
    op would have flushed to zero on a CPU passes through.

    Example: `Sub(Mul(x, 1.0), Neg(y))` becomes `AddV2(x, y)`.
    """
    apply_rules(model, _RULES, context, pure_only=True)
