"""Arithmetic, logic, comparisons and conversions."""

import functools
import math

from bindings.stablehlo import Operation
from passes.ir import DType, Value
from passes.stablehlo.emitter import Size, require
from passes.stablehlo.translate import Scope, dtype_of, lowers, name_of
from passes.stablehlo.views import View, apply, cast, combine, dense, elements, sizes_of

_FUNCTIONS = {
    "atan2": "Atan2",
    "ceil": "Ceil",
    "cosine": "Cos",
    "exponential": "Exp",
    "exponential_minus_one": "Expm1",
    "floor": "Floor",
    "is_finite": "IsFinite",
    "log": "Log",
    "log_plus_one": "Log1p",
    "logistic": "Sigmoid",
    "power": "Pow",
    "round_nearest_even": "Round",
    "rsqrt": "Rsqrt",
    "sine": "Sin",
    "sqrt": "Sqrt",
    "tan": "Tan",
    "tanh": "Tanh",
    "custom_call @mhlo.erf": "Erf",
    "custom_call @mhlo.tan": "Tan",
    **{
        f"{form}.{op.lower()}": op
        for op in ("Acos", "Acosh", "Asin", "Asinh", "Atanh", "Cosh", "Erf", "Sinh")
        for form in ("composite @chlo", "custom_call @mhlo")
    },
}
# For numbers, and for booleans.
_BINARY = {
    "add": ("AddV2", "LogicalOr"),
    "subtract": ("Sub", "NotEqual"),
    "multiply": ("Mul", "LogicalAnd"),
    "maximum": ("Maximum", "LogicalOr"),
    "minimum": ("Minimum", "LogicalAnd"),
    "and": ("BitwiseAnd", "LogicalAnd"),
    "or": ("BitwiseOr", "LogicalOr"),
    "xor": ("BitwiseXor", "NotEqual"),
}
# The operand that leaves the other as it is. A zero is left to `fast-math`, since it changes -0.0.
_NEUTRAL = {"Maximum": -math.inf, "Minimum": math.inf, "Mul": 1, "LogicalAnd": True, "LogicalOr": False}
_COMPARISONS = {
    "EQ": "Equal",
    "NE": "NotEqual",
    "LT": "Less",
    "LE": "LessEqual",
    "GT": "Greater",
    "GE": "GreaterEqual",
}
_SIZE_OPS = ("AddV2", "Sub", "Mul", "Maximum", "Minimum")
_HALVES = (DType.FLOAT16, DType.BFLOAT16)


def is_unsigned(dtype: DType) -> bool:
    return dtype.numpy.kind == "u"


def _with_sign(dtype: DType, signed: bool) -> DType:
    return DType.of(f"{'i' if signed else 'u'}{dtype.numpy.itemsize}")


def _widened(scope: Scope, op: str, *operands: View) -> View:
    """In float32, for an op that has no CPU kernel for 16 bits."""
    dtype = operands[0].dtype
    wide = DType.FLOAT32 if dtype in _HALVES else dtype
    return cast(scope, apply(scope, op, *(cast(scope, x, wide) for x in operands)), dtype)


@lowers(*_FUNCTIONS)
def function(scope: Scope, op: Operation, *operands: View) -> View:
    name = _FUNCTIONS[name_of(op)]
    require(not operands[0].dtype.is_integer, "TensorFlow raises an error for a negative integer exponent")
    return apply(scope, name, *operands)


def binary(scope: Scope, name: str, a: View, b: View) -> View:
    """The StableHLO op of that name."""
    op = _BINARY[name][a.dtype is DType.BOOL]
    if op in ("Maximum", "Minimum") and a.number is not None:
        # Patterns take these operands in order, with the constant last.
        a, b = b, a
    for x, other in ((a, b), (b, a)):
        if op in _NEUTRAL and other.number == _NEUTRAL[op] and x.rank >= other.rank:
            return x
    if op in _SIZE_OPS and a.dtype is DType.INT32:
        if not a.varying and not b.varying and a.value.rank == b.value.rank == 0:
            return combine(scope, lambda x, y: scope.scalar(_of_sizes(scope, op, x, y)), a, b)
        if a.rank == b.rank == 1 and any(_is_packed_sizes(x.value) for x in (a, b)):
            pairs = zip(elements(scope, a), elements(scope, b))
            return View.of(scope.vector([scope.arithmetic(op, x, y) for x, y in pairs]))
    return apply(scope, op, a, b)


def _of_sizes(scope: Scope, op: str, a: Value, b: Value) -> Size:
    return scope.arithmetic(op, scope.as_size(a), scope.as_size(b))


def _is_packed_sizes(value: Value) -> bool:
    return value.node.op == "Pack" and value.rank == 1


@lowers(*_BINARY)
def arithmetic(scope: Scope, op: Operation, a: View, b: View) -> View:
    return binary(scope, op.name, a, b)


@lowers("clamp")
def clamp(scope: Scope, op: Operation, low: View, x: View, high: View) -> View:
    return binary(scope, "minimum", binary(scope, "maximum", x, low), high)


@lowers("divide", "remainder")
def divide(scope: Scope, op: Operation, a: View, b: View) -> View:
    is_quotient = op.name == "divide"
    if not a.dtype.is_integer:
        return apply(scope, "RealDiv", a, b) if is_quotient else _widened(scope, "TruncateMod", a, b)
    dtype = a.dtype
    if is_unsigned(dtype):
        name = "Div" if is_quotient else "FloorMod"
    else:
        name = "TruncateDiv" if is_quotient else "TruncateMod"
        a, b = (cast(scope, x, dtype if dtype is DType.INT64 else DType.INT32) for x in (a, b))
    if (divisors := b.value.constant) is not None and divisors.all():
        return cast(scope, apply(scope, name, a, b), dtype)
    # TensorFlow raises an error where XLA gives -1, or the dividend.
    is_zero = apply(scope, "Equal", b, 0)
    result = apply(scope, name, a, apply(scope, "SelectV2", is_zero, 1, b))
    return cast(scope, apply(scope, "SelectV2", is_zero, -1 if is_quotient else a, result), dtype)


@lowers("negate")
def negate(scope: Scope, op: Operation, x: View) -> View:
    return apply(scope, "Sub", 0, x) if is_unsigned(x.dtype) else apply(scope, "Neg", x)


@lowers("abs")
def absolute(scope: Scope, op: Operation, x: View) -> View:
    if x.dtype.is_complex:
        return x.holding(scope.op("ComplexAbs", x.value, Tout=dtype_of(op.results[0])))
    return apply(scope, "Abs", x)


@lowers("sign")
def sign(scope: Scope, op: Operation, x: View) -> View:
    return apply(scope, "Sign", x)


@lowers("not")
def invert(scope: Scope, op: Operation, x: View) -> View:
    return apply(scope, "LogicalNot" if x.dtype is DType.BOOL else "Invert", x)


def _real(scope: Scope, number: float, like: View) -> View:
    return View.of(scope.constant(number, like.dtype))


@lowers("cbrt")
def cube_root(scope: Scope, op: Operation, x: View) -> View:
    root = apply(scope, "Pow", apply(scope, "Abs", x), _real(scope, 1 / 3, x))
    return apply(scope, "Mul", apply(scope, "Sign", x), root)


@lowers("round_nearest_afz")
def round_away_from_zero(scope: Scope, op: Operation, x: View) -> View:
    """Adding a half first would round the largest number below a half up."""
    magnitude = apply(scope, "Abs", x)
    whole = apply(scope, "Floor", magnitude)
    is_up = apply(scope, "GreaterEqual", apply(scope, "Sub", magnitude, whole), _real(scope, 0.5, x))
    return apply(
        scope, "Mul", apply(scope, "Sign", x), apply(scope, "AddV2", whole, cast(scope, is_up, x.dtype))
    )


@lowers("shift_left", "shift_right_logical", "shift_right_arithmetic")
def shift(scope: Scope, op: Operation, x: View, count: View) -> View:
    """TensorFlow clamps the count below the width, and shifts right as the type's sign says."""
    dtype, bits = x.dtype, 8 * x.dtype.numpy.itemsize
    is_arithmetic = op.name == "shift_right_arithmetic"
    used = dtype if op.name == "shift_left" else _with_sign(dtype, is_arithmetic)
    name = "LeftShift" if op.name == "shift_left" else "RightShift"
    if count.number is not None and 0 <= count.number < bits:
        return cast(scope, apply(scope, name, cast(scope, x, used), cast(scope, count, used)), dtype)
    fits = apply(scope, "Less", cast(scope, count, _with_sign(dtype, False)), bits)
    count = cast(scope, apply(scope, "SelectV2", fits, count, bits - 1), used)
    shifted = cast(scope, apply(scope, name, cast(scope, x, used), count), dtype)
    return shifted if is_arithmetic else apply(scope, "SelectV2", fits, shifted, 0)


@lowers("compare")
def compare(scope: Scope, op: Operation, a: View, b: View) -> View:
    name = _COMPARISONS[op.attrs["comparison_direction"]]
    if op.attrs.get("compare_type") == "TOTALORDER" and a.dtype.is_floating:
        a, b = _ordered_bits(scope, a), _ordered_bits(scope, b)
    elif a.dtype is DType.BOOL and name not in ("Equal", "NotEqual"):
        a, b = cast(scope, a, DType.INT32), cast(scope, b, DType.INT32)
    return apply(scope, name, a, b)


def _ordered_bits(scope: Scope, x: View) -> View:
    """Integers in the total order of the floats, which tells the zeros apart and includes NaN."""
    dtype = _with_sign(x.dtype, True)
    bits = x.holding(scope.op("Bitcast", x.value, type=dtype))
    magnitude = View.of(scope.constant(2 ** (8 * dtype.numpy.itemsize - 1) - 1, dtype))
    return apply(
        scope, "SelectV2", apply(scope, "Less", bits, 0), apply(scope, "BitwiseXor", bits, magnitude), bits
    )


@lowers("select")
def select(scope: Scope, op: Operation, condition: View, a: View, b: View) -> View:
    if condition.number is not None:
        return a if condition.number else b
    return apply(scope, "SelectV2", condition, a, b)


@lowers("convert")
def convert(scope: Scope, op: Operation, x: View) -> View:
    dtype = dtype_of(op.results[0])
    if x.rank == 1 and _is_packed_sizes(x.value):
        return x.holding(scope.op("Pack", *(scope.cast(each, dtype) for each in x.value.node.inputs)))
    return cast(scope, x, dtype)


@lowers("bitcast_convert")
def bitcast(scope: Scope, op: Operation, x: View) -> View:
    dtype = dtype_of(op.results[0])
    require(DType.BOOL not in (dtype, x.dtype), "a boolean has one bit in StableHLO and eight in TensorFlow")
    if dtype.numpy.itemsize == x.dtype.numpy.itemsize:
        return x.holding(scope.op("Bitcast", x.value, type=dtype))
    return View.of(scope.op("Bitcast", dense(scope, x), type=dtype))


@lowers("reduce_precision")
def reduce_precision(scope: Scope, op: Operation, x: View) -> View:
    formats = {
        (5, 10): DType.FLOAT16,
        (8, 7): DType.BFLOAT16,
        (8, 23): DType.FLOAT32,
        (11, 52): DType.FLOAT64,
    }
    bits = op.attrs["exponent_bits"], op.attrs["mantissa_bits"]
    require(bits in formats, "TensorFlow has no type with those bits")
    return cast(scope, cast(scope, x, formats[bits]), x.dtype)


@lowers("complex")
def make_complex(scope: Scope, op: Operation, real: View, imaginary: View) -> View:
    return combine(
        scope, functools.partial(scope.op, "Complex", Tout=dtype_of(op.results[0])), real, imaginary
    )


@lowers("real", "imag")
def complex_part(scope: Scope, op: Operation, x: View) -> View:
    if x.dtype.is_complex:
        return x.holding(scope.op(op.name.title(), x.value, Tout=dtype_of(op.results[0])))
    return x if op.name == "real" else View(scope.constant(0, x.dtype), tuple(sizes_of(scope, x)))
