"""Rewrites that hold for real numbers but not for floats."""

import numpy as np

from passes.core._algebra.facts import axis_of, fits_into, uniform
from passes.core._algebra.sinking import sink_transposes
from passes.core.simplify_layout import CANCELLING_RULES
from passes.ir import Array, DType, Model, Value
from passes.manager import Builder, Const, Context, Declined, Op, Outcome, apply_rules, register_pass, rule
from passes.ops import traits

_POWERS = {2.0: "Square", 0.5: "Sqrt", -0.5: "Rsqrt", -1.0: "Reciprocal"}
_MAX_CONSTANT_SIZE = 65536


def _is_wide(value: Value) -> bool:
    """Half precision overflows too easily for any of this."""
    return value.dtype in (DType.FLOAT32, DType.FLOAT64)


def _is_filled_with(number: float, operand: Value, target: Value) -> bool:
    return _is_wide(target) and uniform(operand) == number and fits_into(operand, target)


def _with_constant(build: Builder, op: str, x: Value, constant: Array) -> Outcome:
    if not np.isfinite(constant).all():
        return Declined("the constant would not be finite")
    return build.op(op, x, build.constant(constant, x.dtype))


def _can_combine(x: Value, first: Array, second: Array) -> bool:
    """Whether two constants broadcast together, into no more than the larger."""
    pairs = zip(first.shape[::-1], second.shape[::-1])
    if not _is_wide(x) or any(a != b and 1 not in (a, b) for a, b in pairs):
        return False
    return np.broadcast(first, second).size <= min(max(first.size, second.size), _MAX_CONSTANT_SIZE)


@rule(Op((*traits.ADD, "Sub"), "x", "zero"))
def drop_added_zero(build: Builder, x: Value, zero: Value) -> Outcome:
    return x if _is_filled_with(0, zero, x) else None


@rule(Op("Mul", "x", "zero"))
def multiply_by_zero(build: Builder, x: Value, zero: Value) -> Outcome:
    return build.op("ZerosLike", x) if _is_filled_with(0, zero, x) else None


@rule(Op("RealDiv|Div", "x", Const("divisor")))
def multiply_by_reciprocal(build: Builder, x: Value, divisor: Array) -> Outcome:
    is_cheap = _is_wide(x) and divisor.size <= _MAX_CONSTANT_SIZE
    return _with_constant(build, "Mul", x, 1 / divisor) if is_cheap else None


@rule(Op("RealDiv|Div", "x", Op("Sqrt", "y", single_use=True)))
def multiply_by_rsqrt(build: Builder, x: Value, y: Value) -> Outcome:
    return build.op("Mul", x, build.op("Rsqrt", y)) if _is_wide(x) else None


@rule(Op("Mul", Op("Mul", "x", Const("first"), single_use=True), Const("second")))
def combine_factors(build: Builder, x: Value, first: Array, second: Array) -> Outcome:
    return _with_constant(build, "Mul", x, first * second) if _can_combine(x, first, second) else None


@rule(Op(traits.ADD, Op(traits.ADD, "x", Const("first"), single_use=True), Const("second")))
def combine_terms(build: Builder, x: Value, first: Array, second: Array) -> Outcome:
    return _with_constant(build, "AddV2", x, first + second) if _can_combine(x, first, second) else None


@rule(Op("Pow", "x", "exponent"))
def name_power(build: Builder, x: Value, exponent: Value) -> Outcome:
    if _is_filled_with(1, exponent, x):
        return x
    if _is_filled_with(3, exponent, x):
        return build.op("Mul", build.op("Square", x), x)
    return next(
        (build.op(op, x) for power, op in _POWERS.items() if _is_filled_with(power, exponent, x)), None
    )


@rule(Op("Reciprocal", Op("Reciprocal", "x")))
def cancel_reciprocals(build: Builder, x: Value) -> Outcome:
    return x if _is_wide(x) else None


@rule(Op("Log", Op(traits.ADD, "x", "one", single_use=True)))
def fuse_log1p(build: Builder, x: Value, one: Value) -> Outcome:
    return build.op("Log1p", x) if _is_filled_with(1, one, x) else None


@rule(Op("Sub", Op("Exp", "x", single_use=True), "one"))
def fuse_expm1(build: Builder, x: Value, one: Value) -> Outcome:
    return build.op("Expm1", x) if _is_filled_with(1, one, x) else None


@rule(Op("Log", Op("Softmax", "x", single_use=True)))
def fuse_log_softmax(build: Builder, x: Value) -> Outcome:
    return build.op("LogSoftmax", x) if _is_wide(x) else None


@rule(Op("ArgMax|ArgMin", Op("Sigmoid|Tanh|Exp|Softmax|LogSoftmax", "x"), Const("axis")))
def rank_before_squashing(build: Builder, x: Value, axis: Array) -> Outcome:
    squashed, given = build.node.inputs
    if "Softmax" in squashed.node.op and (x.rank is None or axis_of(axis, x.rank) != x.rank - 1):
        return Declined("softmax keeps the order only along the last axis")
    return build.like(build.node, x, given) if _is_wide(x) else None


_RULES = (
    drop_added_zero,
    multiply_by_zero,
    multiply_by_reciprocal,
    multiply_by_rsqrt,
    combine_factors,
    combine_terms,
    name_power,
    cancel_reciprocals,
    fuse_log1p,
    fuse_expm1,
    fuse_log_softmax,
    rank_before_squashing,
)


@register_pass("relax-arithmetic")
def relax_arithmetic(model: Model, context: Context) -> None:
    """Treat float32 and float64 as real numbers. This can change results, though not shapes or types.

    - `x + 0` becomes `x`, which keeps -0.0, and `x * 0` becomes zeros, which hides NaN and infinity.
    - `x / c` and `x / sqrt(y)` become products, and `(x * a) * b` and `(x + a) + b` take one constant,
      which changes rounding and where values overflow.
    - Powers of 1, 2, 3, 0.5, -0.5 and -1 use cheaper ops, and two reciprocals cancel, which changes
      rounding and the results for -0.0 and negative infinity.
    - `log(1 + x)`, `exp(x) - 1` and `log(softmax(x))` become one op, which keeps values that underflowed.
    - ArgMax and ArgMin skip a softmax, sigmoid, tanh or exp, which breaks the ties of saturated values.
    - Transposes also move through approximated functions such as tanh, which can change the last bit.

    Example: `RealDiv(x, 4.5)` becomes `Mul(x, 0.22222222)`.
    """
    sink = sink_transposes.bind(movable=traits.ELEMENTWISE, rejected=set())
    with np.errstate(all="ignore"):
        apply_rules(model, [*_RULES, *CANCELLING_RULES, sink], context, pure_only=True)
