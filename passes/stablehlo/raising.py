"""Rules that turn what JAX spells out back into the ops that TensorFlow and the fusions have for it."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from passes.ir import Array, DType, Node, Value
from passes.ir.shape import product, static
from passes.manager import Builder, Const, Either, Op, Outcome, Rule, rule
from passes.manager.patterns import Pattern
from passes.ops import traits
from passes.stablehlo.padding import named_padding, window_counts

_ZERO, _ONE = Const(equal_to=0), Const(equal_to=1)


def _unary(op: str, build: Builder, x: Value, **captures: object) -> Outcome:
    """`op` of `x`, unless a constant has broadcast it."""
    is_like = x.dtype.is_floating and build.node.output.shape == x.shape
    return build.op(op, x) if is_like else None


def _raises_to(op: str, pattern: Op) -> Rule:
    return Rule(op.lower(), pattern, functools.partial(_unary, op))


@rule(Op("Maximum", "x", _ZERO))
def relu(build: Builder, x: Value) -> Outcome:
    # The layer normalization fusion looks for a variance that is clamped by Maximum.
    is_variance = x.node.op == "Sub" and x.node.inputs[0].node.op == "Mean"
    return None if is_variance else _unary("Relu", build, x)


@rule(Op("SelectV2", Op("GreaterEqual|Greater", "x", _ZERO), "x", Op("Mul", "x", Const("slope"))))
def leaky_relu(build: Builder, x: Value, slope: Array) -> Outcome:
    is_plain = slope.ndim == 0 and x.dtype.is_floating and x.dtype is not DType.FLOAT64
    return build.op("LeakyRelu", x, alpha=float(slope)) if is_plain and 0 < slope < 1 else None


@rule(Op("RealDiv", Op("Sum", "x", Const("axes"), name="total"), "count"))
def mean(build: Builder, x: Value, axes: Array, total: Node, count: Value) -> Outcome:
    if not x.shape or not x.dtype.is_floating or count.rank != 0:
        return None
    size = product(x.shape[axis] for axis in axes.reshape(-1).tolist())
    if count.constant is not None:
        is_count = count.constant.item() == size
    else:
        is_count = count.node.op == "Cast" and count.node.inputs[0].elements == (size,)
    return build.op("Mean", *total.inputs, keep_dims=total.attr("keep_dims")) if is_count else None


@rule(
    Op("Reshape", Op("Sum|Mean|Max|Min|Prod|All|Any", "x", Const("axes"), name="kept", single_use=True), "_")
)
def drop_reduced_axes(build: Builder, x: Value, axes: Array, kept: Node) -> Outcome:
    shape = tuple(size for axis, size in enumerate(x.shape or ()) if axis not in axes)
    return build.like(kept, *kept.inputs, keep_dims=False) if build.node.output.shape == shape else None


_SHIFTED = Op("Sub", "x", Op("Max", "x", Const("axes"), keep_dims=True))
_TOTAL = Op("Sum", Op("Exp", _SHIFTED), Const("axes"), keep_dims=True)


def _softmax(op: str, build: Builder, x: Value, axes: Array) -> Outcome:
    if axes.size != 1 or not x.rank or not x.dtype.is_floating:
        return None
    order = list(range(x.rank))
    order[axes.item()], order[-1] = order[-1], order[axes.item()]
    if order == sorted(order):
        return build.op(op, x)
    swap = build.constant(order)
    return build.op("Transpose", build.op(op, build.op("Transpose", x, swap)), swap)


# JAX sums 16-bit numbers in float32.
_ANY_TOTAL = Either(
    _TOTAL, Op("Cast", Op("Sum", Op("Cast", Op("Exp", _SHIFTED)), Const("axes"), keep_dims=True))
)
_POOL = Op("AvgPool|AvgPool3D", "x", name="pool", padding="VALID")


@rule(Op("RealDiv", Op("Mul", _POOL, Const("area")), Const("counts")))
def average_pool(build: Builder, x: Value, pool: Node, area: Array, counts: Array) -> Outcome:
    spans, strides = pool.attr("ksize"), pool.attr("strides")
    if area.size != 1 or area.item() != math.prod(spans) or build.node.output.shape != pool.output.shape:
        return None
    if (counts == area).all():
        return pool.output
    if x.node.op != "Pad" or (table := x.node.inputs[1].constant) is None:
        return None
    x, padding = x.node.inputs[0], table.tolist()
    sizes = static((x.shape or ())[1:-1])
    if not sizes or named_padding(x.shape or (), spans, strides, padding) != "SAME":
        return None
    expected = window_counts(sizes, spans[1:-1], strides[1:-1], padding[1:-1])
    return build.like(pool, x, padding="SAME") if (counts == expected[..., None]).all() else None


@rule(
    Op(
        "AddV2",
        Op((*traits.MATRIX_PRODUCT, *traits.CONVOLUTION, *traits.TRANSPOSED_CONVOLUTION), name="linear"),
        "bias",
    )
)
def bias_add(build: Builder, linear: Node, bias: Value) -> Outcome:
    shape = linear.output.shape or ()
    if not static(bias.shape) or bias.shape != shape[-1:] or not bias.dtype.is_floating:
        return None
    # TensorFlow fuses a BiasAdd into a kernel that refuses groups.
    if linear.op == "Conv2D" and (linear.inputs[0].shape or ())[-1:] != (linear.inputs[1].shape or ())[-2:-1]:
        return None
    return build.op("BiasAdd", linear.output, bias)


def _near(number: float) -> Const:
    return Const(equal_to=float(np.float32(number)))


def _polynomial(x: Pattern, coefficients: Sequence[float]) -> Pattern:
    """In Horner's form, from the highest power down."""
    pattern: Pattern = _near(coefficients[0])
    for coefficient in coefficients[1:]:
        pattern = Op("AddV2", Op("Mul", pattern, x), _near(coefficient))
    return pattern


def _erfc() -> Op:
    """The float32 approximation that an export holds in place of `erfc`."""
    square, magnitude = Op("Square", "x"), Op("Abs", "x")
    inverse, two = Op("RealDiv", _ONE, square), Const(equal_to=2)
    near = (7.85386146e-5, -8.0101937e-4, 0.00518832775, -0.0268538129, 0.112835854, -0.37612626, 1.12837911)
    middle = (2.32682e-2, -0.138703942, 0.368742466, -0.582473278, 0.621000468, -0.494451523, 0.340488)
    far = (-10.477664, 12.9772, -7.49551868, 2.92101908, -1.01526523, 0.42184633, -0.282076746, 0.564189494)
    series = Op(
        "SelectV2",
        Op("Less", magnitude, two),
        _polynomial(inverse, (*middle, -0.274112701, 0.563825965)),
        _polynomial(inverse, far),
    )
    decay = Op("Mul", Op("Exp", Op("Neg", square)), Op("RealDiv", _ONE, magnitude))
    tail = Op("SelectV2", Op("Less", Op("Neg", square), _near(-88.7228394)), _ZERO, Op("Mul", decay, series))
    return Op(
        "SelectV2",
        Op("Less", magnitude, _ONE),
        Op("Sub", _ONE, Op("Mul", "x", _polynomial(square, near))),
        Op("SelectV2", Op("Less", "x", _ZERO), Op("Sub", two, tail), tail),
    )


@functools.cache
def raising_rules() -> list[Rule]:
    is_positive = Op("Greater", "x", _ZERO)
    difference = Either("x", Op("Sub", "x", _ZERO))
    softplus = Op("AddV2", Op("Relu", "x"), Op("Log1p", Op("Exp", Op("Neg", Op("Abs", difference)))))
    return [
        _raises_to("Square", Op("Mul", "x", "x")),
        relu,
        _raises_to("Relu6", Op("Minimum", Op("Relu", "x"), Const(equal_to=6))),
        leaky_relu,
        _raises_to(
            "Elu", Op("SelectV2", is_positive, "x", Op("Expm1", Op("SelectV2", is_positive, _ZERO, "x")))
        ),
        _raises_to("Sigmoid", Op("RealDiv", _ONE, Op("AddV2", _ONE, Op("Exp", Op("Neg", "x"))))),
        _raises_to(
            "Softplus",
            Op("SelectV2", Op("NotEqual", difference, difference), Op("AddV2", "x", _ZERO), softplus),
        ),
        _raises_to("Erfc", _erfc()),
        mean,
        drop_reduced_axes,
        Rule(
            "softmax", Op("RealDiv", Op("Exp", _SHIFTED), _ANY_TOTAL), functools.partial(_softmax, "Softmax")
        ),
        Rule(
            "log_softmax",
            Op("Sub", _SHIFTED, Op("Log", _ANY_TOTAL)),
            functools.partial(_softmax, "LogSoftmax"),
        ),
        average_pool,
        bias_add,
    ]
