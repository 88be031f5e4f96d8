"""Ops that work on each element by itself, or on broadcast pairs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passes.ir import Array, Node
from passes.ir.shape import quotient
from passes.ops.numerics import (
    add_up,
    approximate_kernel,
    broadcasting,
    kind,
    require_finite,
    require_kinds,
    require_normal,
    require_ordered,
)
from passes.ops.registry import Elements, PartialShape, element_rule, kernel, require, shape_rule
from passes.ops.reproducibility import is_demanded, require_reproducible
from passes.ops.sizes import (
    Size,
    add,
    broadcast_shapes,
    elements_of,
    known_int,
    multiply,
    replaced,
    same_shape,
    same_size,
)
from passes.ops.windows import channel_axis

Function = Callable[..., Any]

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _integer_division(function: Function) -> Function:
    def divide(a: Array, b: Array) -> Any:
        if kind(a) != "f":
            require(b.all(), "integer division by zero")
            overflows = kind(a) == "i" and (b == -1).any() and (a == np.iinfo(a.dtype).min).any()
            require(not overflows, "integer division overflows")
        return function(a, b)

    return divide


def _divide(a: Array, b: Array) -> Any:
    return a / b if kind(a) == "f" else (a - np.fmod(a, b)) // b


def _floor_divide(a: Array, b: Array) -> Any:
    require_reproducible(kind(a) != "f" or a.itemsize >= 4, "half precision is rounded twice")
    if kind(a) != "f":
        return a // b
    require_normal(ratio := np.asarray(a / b))
    return np.floor(ratio)


def _floor_mod(a: Array, b: Array) -> Any:
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((b < 0) != (rest < 0)), rest + b, rest)


def _ordered(function: Function) -> Function:
    def choose(*operands: Array) -> Any:
        require_ordered(*operands)
        return function(*operands)

    return choose


def _clip(x: Array, low: Any, high: Any) -> Any:
    low, high = np.asarray(low, x.dtype), np.asarray(high, x.dtype)
    require_ordered(x, low, high)
    require((low <= high).all(), "the bounds are reversed")
    return np.maximum(np.minimum(x, high), low)


def _round(x: Array) -> Any:
    result = np.rint(x)
    require_reproducible(
        not np.signbit(result[result == 0]).any(), "the sign of a rounded zero depends on the platform"
    )
    return result


def _shift(places: Array) -> Any:
    return np.clip(places, 0, 8 * places.itemsize - 1)


def _power(a: Array, b: Array) -> Any:
    require(kind(a) == "f" or (b >= 0).all(), "an integer has a negative power")
    return np.power(a, b)


def _elu(x: Array) -> Any:
    # TensorFlow subtracts 1 from the exponential, which leaves few digits near zero.
    require_reproducible(not ((x < 0) & (x > -0.125)).any(), "TensorFlow's result is inexact near zero")
    return np.where(x < 0, np.expm1(x), x)


# The function of each op, and the kinds of type that it takes.
_EXACT_UNARY: dict[str, tuple[Function, str]] = {
    "Abs": (np.abs, "fi"),
    "Ceil": (np.ceil, "f"),
    "Floor": (np.floor, "f"),
    "Invert": (np.invert, "iu"),
    "IsFinite": (np.isfinite, "f"),
    "IsInf": (np.isinf, "f"),
    "IsNan": (np.isnan, "f"),
    "LogicalNot": (np.logical_not, "b"),
    "Neg": (np.negative, "fi"),
    "Relu": (lambda x: _clip(x, 0, x.max(initial=0)), "fiu"),
    "Relu6": (lambda x: _clip(x, 0, 6), "fiu"),
    "Rint": (np.rint, "f"),
    "Round": (_round, "f"),
    "Sign": (lambda x: np.sign(_clip(x, -1, 0) + _clip(x, 0, 1)), "fi"),
    "Square": (np.square, "fiu"),
}
_EXACT_BINARY: dict[str, tuple[Function, str]] = {
    "Add": (np.add, "fiuO"),
    "AddV2": (np.add, "fiu"),
    "BitwiseAnd": (np.bitwise_and, "iu"),
    "BitwiseOr": (np.bitwise_or, "iu"),
    "BitwiseXor": (np.bitwise_xor, "iu"),
    "Div": (_integer_division(_divide), "fiu"),
    "DivNoNan": (lambda a, b: np.where(b == 0, np.zeros_like(a), a / b), "f"),
    "Equal": (np.equal, "fiubO"),
    "FloorDiv": (_integer_division(_floor_divide), "fiu"),
    "FloorMod": (_integer_division(_floor_mod), "fiu"),
    "Greater": (np.greater, "fiu"),
    "GreaterEqual": (np.greater_equal, "fiu"),
    "Less": (np.less, "fiu"),
    "LeftShift": (lambda a, b: a << _shift(b), "iu"),
    "LessEqual": (np.less_equal, "fiu"),
    "LogicalAnd": (np.logical_and, "b"),
    "LogicalOr": (np.logical_or, "b"),
    "Maximum": (_ordered(np.maximum), "fiu"),
    "Minimum": (_ordered(np.minimum), "fiu"),
    "Mod": (_integer_division(np.fmod), "fi"),
    "Mul": (np.multiply, "fiu"),
    "MulNoNan": (lambda a, b: np.where(b == 0, np.zeros_like(a), a * b), "f"),
    "NotEqual": (np.not_equal, "fiubO"),
    "RealDiv": (np.divide, "f"),
    "RightShift": (lambda a, b: a >> _shift(b), "iu"),
    "SquaredDifference": (lambda a, b: np.square(a - b), "fi"),
    "Sub": (np.subtract, "fiu"),
    "TruncateDiv": (_integer_division(_divide), "iu"),
    "TruncateMod": (_integer_division(np.fmod), "fi"),
}
_EXACT = _EXACT_UNARY | _EXACT_BINARY
_WIDE_TYPES_ONLY = frozenset({"Mod", "Rint", "SquaredDifference", "TruncateMod"})
# These are computed in double precision and then rounded.
_APPROXIMATE_UNARY: dict[str, Function] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Elu": _elu,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Erfc": np.vectorize(math.erfc, otypes=[float]),
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Inv": np.reciprocal,
    "Log": np.log,
    "Log1p": np.log1p,
    "Reciprocal": np.reciprocal,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Selu": lambda x: _SELU_SCALE * np.where(x < 0, _SELU_ALPHA * _elu(x), x),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_APPROXIMATE: dict[str, Function] = _APPROXIMATE_UNARY | {"Atan2": np.arctan2, "Pow": _power}
# Beyond these magnitudes, TensorFlow's approximations saturate or lose digits.
_LIMITS = {"Erf": 3.0, "Erfc": 4.0, "Sigmoid": 12.0, "Tanh": 6.0}
_LIMITS |= dict.fromkeys(("Cosh", "Exp", "Expm1", "Sinh", "Softplus"), 80.0)
# In double precision, its error in a power grows with the result's exponent.
_MAX_POWER_BITS = 72
_STEPWISE = ("Elu", "Selu", "Softplus", "Softsign")

_LIKE_FIRST_INPUT = """
    Angle AsString BesselI0e BesselI1e Cast CheckNumerics CheckNumericsV2 ClipByValue ComplexAbs Conj Digamma
    Erfinv Imag LeakyRelu Lgamma Ndtri PopulationCount Real Bucketize Dequantize FakeQuantWithMinMaxArgs
    FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel QuantizeAndDequantize QuantizeAndDequantizeV2
    QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad
    RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad SqrtGrad TanhGrad
"""
_BROADCASTING = """
    ApproximateEqual Atan2 Complex Igamma Igammac NextAfter Polygamma Pow Xdivy Xlog1py Xlogy Zeta
"""


@shape_rule(*_EXACT_UNARY, *_APPROXIMATE_UNARY, *_LIKE_FIRST_INPUT.split())
def first_input_shape(node: Node) -> PartialShape:
    return node.inputs[0].shape


@shape_rule(*_EXACT_BINARY, *_BROADCASTING.split())
def broadcast_shape(node: Node) -> PartialShape:
    a, b = node.inputs
    return broadcast_shapes(a.shape, b.shape)


@shape_rule("Equal", "NotEqual")
def comparison_shape(node: Node) -> PartialShape:
    a, b = (value.shape for value in node.inputs)
    # Without the error, operands that do not broadcast give a scalar.
    must_broadcast = node.attr("incompatible_shape_error") or a == b or () in (a, b)
    return broadcast_shapes(a, b) if must_broadcast else None


@kernel(*_EXACT)
def exact(node: Node, *operands: Array) -> Array:
    function, kinds = _EXACT[node.op]
    require_kinds(kinds, *operands)
    require(node.op not in _WIDE_TYPES_ONLY or operands[0].itemsize >= 4, "there is no kernel for this type")
    require(len(operands) == 1 + (node.op in _EXACT_BINARY), "the number of inputs is wrong")
    return broadcasting(function, *operands)


@approximate_kernel(*_APPROXIMATE)
def approximate(node: Node, *operands: Array) -> Array:
    function, dtype = _APPROXIMATE[node.op], operands[0].dtype
    require_kinds("fi" if node.op == "Pow" else "f", *operands)
    require(len(operands) == 2 - (node.op in _APPROXIMATE_UNARY), "the number of inputs is wrong")

    def in_double_precision(*arrays: Array) -> Array:
        if not is_demanded.get():
            return np.asarray(function(*(x.astype(np.float64) for x in arrays))).astype(dtype)
        require(dtype.itemsize >= 4 or node.op not in _STEPWISE, "TensorFlow rounds each step to 16 bits")
        require_finite(*arrays)
        in_range = np.abs(arrays[0]).max(initial=0) < _LIMITS.get(node.op, math.inf)
        require(in_range, "TensorFlow's approximation may saturate")
        result = np.asarray(function(*(x.astype(np.float64) for x in arrays))).astype(dtype)
        if node.op == "Pow" and dtype == np.float64:
            exponents = np.frexp(result)[1]
            require(np.abs(exponents).max(initial=0) <= _MAX_POWER_BITS, "TensorFlow's power loses digits")
        return result

    return broadcasting(function if dtype.kind == "i" else in_double_precision, *operands)


@kernel("LeakyRelu")
def leaky_relu(node: Node, x: Array) -> Array:
    require_kinds("f", x)
    alpha = np.asarray(node.attr("alpha"), np.float32).astype(x.dtype)
    return broadcasting(lambda x: np.where(x > 0, x, x * alpha), x)


@kernel("ClipByValue")
def clip_by_value(node: Node, x: Array, low: Array, high: Array) -> Array:
    require_kinds("fiu", x, low, high)
    require({low.shape, high.shape} <= {(), x.shape}, "the bounds have the wrong shape")
    return broadcasting(_clip, x, low, high)


@kernel("CheckNumerics")
def check_numerics(node: Node, x: Array) -> Array:
    require_finite(x)
    return x


@shape_rule("BiasAdd", "BiasAddV1")
def bias_add_shape(node: Node) -> PartialShape:
    x, bias = (value.shape for value in node.inputs)
    if x is None or not bias:
        return x
    axis = channel_axis(node, len(x))
    return replaced(x, axis, same_size(x[axis], bias[0]))


@kernel("BiasAdd")
def bias_add(node: Node, x: Array, bias: Array) -> Array:
    require_kinds("fiu", x, bias)
    axis = channel_axis(node, x.ndim)
    require(x.ndim >= 2 and bias.shape == (x.shape[axis],), "the bias does not match the channels")
    return broadcasting(np.add, x, bias.reshape(bias.shape + (1,) * (x.ndim - 1 - axis)))


@shape_rule("AddN", "AccumulateNV2")
def add_n_shape(node: Node) -> PartialShape:
    return same_shape(value.shape for value in node.inputs)


@approximate_kernel("AddN")
def add_n(node: Node, *terms: Array) -> Array:
    require(len({x.shape for x in terms}) == 1, "the terms' shapes differ")
    return add_up(lambda *arrays: functools.reduce(np.add, arrays), *terms)


@shape_rule("Select")
def select_shape(node: Node) -> PartialShape:
    return same_shape(value.shape for value in node.inputs[1:])


@kernel("Select")
def select(node: Node, condition: Array, a: Array, b: Array) -> Array:
    require(a.shape == b.shape and condition.shape in ((), a.shape[:1], a.shape), "the shapes differ")
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


@shape_rule("SelectV2", "Betainc")
def select_v2_shape(node: Node) -> PartialShape:
    condition, a, b = (value.shape for value in node.inputs)
    return broadcast_shapes(condition, broadcast_shapes(a, b))


@kernel("SelectV2")
def select_v2(node: Node, condition: Array, a: Array, b: Array) -> Array:
    return broadcasting(np.where, condition, a, b)


def _subtract_sizes(a: Size, b: Size) -> Size:
    if isinstance(b, int):
        return add(a, -b)
    return 0 if a is not None and a == b else None


def _divide_sizes(a: Size, b: Size) -> Size:
    if a is None or not isinstance(b, int) or b <= 0:
        return None
    return a // b if isinstance(a, int) else quotient(a, b)


def _extreme_size(choose: Callable[[int, int], int], a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return choose(a, b)
    return a if a == b else None


_ON_SIZES: dict[str, Callable[[Size, Size], Size]] = {
    "Add": add,
    "AddV2": add,
    "FloorDiv": _divide_sizes,
    "FloorMod": lambda a, b: a % b if isinstance(a, int) and isinstance(b, int) and b > 0 else None,
    "Maximum": functools.partial(_extreme_size, max),
    "Minimum": functools.partial(_extreme_size, min),
    "Mul": multiply,
    "Sub": _subtract_sizes,
}


def _pinned_by_clip(node: Node) -> int | None:
    """Of min(n, max(n, x)), which is how a bincount fixes its length."""
    for bound, other in (node.inputs, node.inputs[::-1]):
        if other.node.op == "Maximum" and (high := known_int(bound)) is not None and other.shape == ():
            lows = (known_int(value) for value in other.node.inputs)
            return high if any(low is not None and low >= high for low in lows) else None
    return None


@element_rule(*_ON_SIZES)
def arithmetic_elements(node: Node) -> Elements:
    if node.op == "Minimum" and (bound := _pinned_by_clip(node)) is not None:
        return (bound,)
    # Zero times anything is known, but folding that would lose the errors of whatever computes it.
    if any(value.elements is None for value in node.inputs):
        return None
    a, b = map(elements_of, node.inputs)
    return tuple(map(_ON_SIZES[node.op], a * len(b) if len(a) == 1 else a, b * len(a) if len(b) == 1 else b))
