"""Functions of one, two or three elements."""

import numpy as np
import tensorflow as tf

from tests.trt.converters.draw import ANY_TYPE, FLOAT32, FLOATS, INTEGERS, NUMBERS, cases, raw

_DOMAINS = {
    **dict.fromkeys(["Acos", "Asin", "Atanh", "Tan"], (-0.9, 0.9)),
    **dict.fromkeys(["Log", "Rsqrt", "Sqrt", "Inv", "Reciprocal"], (0.1, 8)),
    "Acosh": (1, 8),
    "Log1p": (-0.9, 4),
    "Relu6": (-4, 9),
}
_NOT_ZERO = [-7, -3, -2, -1, 1, 2, 3, 5, 6]
_SPECIAL = [np.nan, np.inf, -np.inf, 0, 1, -2]


@cases(*_DOMAINS, "Asinh", "Atan", "Cos", "Cosh", "Erf", "Erfc", "Exp", "Expm1", "Sin", "Sinh", count=3)
@cases("Ceil", "Floor", "Rint", "Round", "Elu", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", count=3)
def of_floats(d, op):
    low, high = _DOMAINS.get(op, (-4, 4))
    shape, dtype = d.shape(), d.dtype(FLOATS[:-1])
    # TensorFlow has Rint in float16 only on a GPU.
    return raw(op, d.tensor(shape, "float32" if op == "Rint" else dtype, low=low, high=high))


@cases("Abs", "Neg", "Sign", "Square", "Relu")
def of_numbers(d, op):
    return raw(op, d.tensor(d.shape(), d.cycle("float32", "int32", "int64", "bfloat16")))


@cases("Rint", "Round", count=1)
def halves(d, op):
    return raw(op, d.fed([np.arange(-4.5, 5, dtype=np.float32)]))


@cases("Log1p", "Expm1", count=1)
def near_zero(d, op):
    return [raw(op, d.fed([np.float32([-x, x])])) for x in (1e-9, 1e-4, 0.06, 0.07)]


@cases("Softplus", "Sigmoid", "Tanh", "Elu", "Selu", "Softsign", "Erf", "Atan", "Sin", "Cos", count=1)
def far_from_zero(d, op):
    return raw(op, d.fed([np.float32([-200, -90, -20, 0.5, 20, 90, 200])]))


@cases("Erfc", count=1)
def tail(d, op):
    return [raw(op, d.fed([np.float32([x])])) for x in (-np.inf, 0, 3, 5, 9, np.inf)]


@cases("LeakyRelu")
def leaky_relu(d, op):
    return raw(op, d.tensor(d.shape(), d.dtype(FLOATS)), alpha=d.cycle(0.2, 0.0, -0.5, 2.0))


@cases("IsNan", "IsInf", "IsFinite", count=3)
def classify(d, op):
    return raw(op, d.tensor([d.size(), 8], d.dtype(FLOATS), among=_SPECIAL))


@cases("Cast", count=7)
def cast(d, op):
    source = d.cycle("float32", "int32", "bool", "uint8", "int64", "float16", "bfloat16")
    is_integer = source in INTEGERS
    x = d.tensor([d.size(), 6], source, low=-300 if is_integer else -4, high=300 if is_integer else 4)
    # A negative float has no defined value as uint8.
    return [
        raw(op, abs(x) if target == "uint8" and x.dtype.is_floating else x, target)
        for target in dict.fromkeys(ANY_TYPE)
    ]


def pair(d, dtype, **second):
    shape = d.shape()
    shapes = [shape, d.broadcastable(shape)]
    d.shuffle(shapes)
    return d.tensor(shapes[0], dtype), d.tensor(shapes[1], dtype, **second)


@cases("Add", "AddV2", "Sub", "Mul", "Maximum", "Minimum", "SquaredDifference", count=6)
@cases("Less", "LessEqual", "Greater", "GreaterEqual")
def of_two_numbers(d, op):
    return raw(op, *pair(d, d.dtype(NUMBERS)))


@cases("Equal", "NotEqual", count=7)
def equality(d, op):
    dtype, shape = d.cycle(*dict.fromkeys(ANY_TYPE)), d.shape(1)
    return raw(op, *(d.tensor(each, dtype, among=[0, 1, 2]) for each in (shape, d.broadcastable(shape))))


@cases("Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual", count=1)
def with_nan(d, op):
    return raw(op, d.fed([np.float32(_SPECIAL)[:, None]]), d.fed([np.float32(_SPECIAL)]))


@cases("ApproximateEqual", count=3)
def approximately_equal(d, op):
    shape = d.shape(1)
    return raw(op, d.tensor(shape), d.tensor(shape), tolerance=2.0)


@cases("ApproximateEqual", count=2)
def at_the_tolerance(d, op):
    x = d.fed([np.float32([0, 1, 1.5, 2, 2.5, np.nan])])
    return raw(op, x, tf.ones([6]), tolerance=d.cycle(0.0, 1.0))


@cases("RealDiv", "Div")
def divide(d, op):
    return raw(op, *pair(d, d.dtype(FLOATS), among=_NOT_ZERO))


@cases("Div", "TruncateDiv", "FloorDiv", "FloorMod", "TruncateMod", "Mod")
def divide_integers(d, op):
    """Beyond 2**24, a quotient by way of float32 would be wrong."""
    dtype, limit = d.cycle("int32", "int32", "int64", "int64"), d.cycle(20, 2**30, 20, 2**50)
    shape = [d.size(), 6]
    return raw(
        op, d.tensor(shape, dtype, low=-limit, high=limit), d.tensor(shape[1:], dtype, among=_NOT_ZERO)
    )


@cases("FloorDiv", count=2)
def exact_multiples(d, op):
    """An approximate division would fall just short of some whole quotients."""
    divisors = np.arange(1, 64, dtype=np.float32)
    multiples = np.float32([[-3], [1], [7]]) * divisors
    return raw(op, d.fed([multiples]), d.fed([divisors]) if d.number else tf.constant(divisors))


@cases("FloorMod", "TruncateMod", "Mod", count=2)
def remainder_of_floats(d, op):
    return raw(op, d.tensor([d.size(), 6]), d.tensor([6], constant=True, among=[-2, -0.5, 0.25, 1]))


@cases("DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "Atan2", count=3)
def with_zeros(d, op):
    shape = [d.size(2), 8]
    seconds = [0, 0.5, 2] if "log" in op else [0, -0.0, 0.5, 2, -3]
    return raw(op, d.tensor(shape, among=[0, -0.0, -2, 1.5]), d.tensor(shape[1:], among=seconds))


@cases("Pow", count=6)
def power(d, op):
    shape = d.shape(1)
    if d.number < 2:
        return raw(op, d.tensor(shape, low=0.1), d.tensor(d.broadcastable(shape), low=-2, high=2))
    if d.number < 4:
        return raw(op, d.tensor([8], among=_NOT_ZERO), d.tensor([8], among=[-2, -1, 0, 2, 3]))
    dtype = d.cycle("int32", "float32")
    return raw(op, d.tensor(shape, dtype), tf.constant(d.randint(1, 5), dtype))


@cases("AddN")
def add_all(d, op):
    shape, dtype = d.shape(), d.dtype(NUMBERS)
    return raw(op, [d.tensor(shape, dtype) for _ in range(d.randint(1, 4))])


@cases("BiasAdd", "BiasAddV1")
def bias_add(d, op):
    shape, dtype = d.shape(2), d.dtype(NUMBERS)
    attrs = {"data_format": d.choice(["NHWC", "NCHW"])} if op == "BiasAdd" else {}
    if len(shape) < 3 and attrs:
        attrs["data_format"] = "NHWC"
    channels = shape[1 if "NCHW" in attrs.values() else -1]
    return raw(op, d.tensor(shape, dtype), d.tensor([channels], dtype), **attrs)


@cases("ClipByValue")
def clip(d, op):
    shape, dtype = d.shape(), d.dtype(FLOAT32 + INTEGERS)
    bounds = shape if d.flip() else []
    return raw(op, d.tensor(shape, dtype), d.tensor(bounds, dtype, high=0), d.tensor(bounds, dtype, low=0))


@cases("LogicalAnd", "LogicalOr", count=3)
def connective(d, op):
    return raw(op, *pair(d, "bool"))


@cases("LogicalNot", count=2)
def negation(d, op):
    return raw(op, d.tensor(d.shape(), "bool"))


@cases("Select", "SelectV2", count=8)
def select(d, op):
    shape, dtype = d.shape(1), d.dtype(ANY_TYPE)
    if op == "Select":
        shapes = [d.choice([shape, shape[:1], []]), shape, shape]
    else:
        shapes = [d.broadcastable(shape) for _ in range(3)]
    return raw(op, d.tensor(shapes[0], "bool"), d.tensor(shapes[1], dtype), d.tensor(shapes[2], dtype))
