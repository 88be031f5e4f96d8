"""Values on which a GPU may take a short cut: NaN, infinity, and integers that floats cannot hold."""

import numpy as np
import tensorflow as tf

from tests.trt.converters.draw import cases, raw

_SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, 1, -2])


@cases("Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Sign", "Abs", count=1)
@cases("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Reciprocal", "Erf", "Floor", "Round", count=1)
def not_finite(d, op):
    return raw(op, d.fed([_SPECIAL]))


@cases("Maximum", "Minimum", "Pow", "RealDiv", count=1)
def pairs_not_finite(d, op):
    return raw(op, d.fed([_SPECIAL[:, None]]), d.fed([_SPECIAL]))


@cases("Maximum", "Minimum", count=1)
def bounded_not_finite(d, op):
    x = d.fed([_SPECIAL])
    return [raw(op, *pair) for bound in (0.0, 0.5) for pair in ((x, bound), (bound, x))]


@cases("ClipByValue", count=1)
def clipped_not_finite(d, op):
    return raw(op, d.fed([_SPECIAL]), -1.0, 0.5)


@cases("Relu6", count=1)
def infinite(d, op):
    """An engine makes NaN 0, as docs/ops.md says."""
    return raw(op, d.fed([_SPECIAL[1:]]))


@cases("Max", "Min", count=2)
def rows_not_finite(d, op):
    return raw(
        op, d.fed([np.tile(np.float32([[1, np.nan, 2], [-np.inf] * 3, [np.inf] * 3]), d.cycle(1, 3))]), 1
    )


@cases("Mul", "Sub", "RealDiv", count=1)
def cancelling(d, op):
    """What 0 * x, x - x and x / x are for other values, they are not for these."""
    x = d.fed([_SPECIAL])
    return raw(op, x, 0.0 if op == "Mul" else x)


@cases("Softmax", "LogSoftmax", count=2)
def masked(d, op):
    rows = np.float32([[1, -np.inf, 2], [-1e9, -1e9, -1e9], [3e38, 0, -1]])
    return raw(op, d.fed([np.tile(rows, d.cycle(1, 3))]))


def _large(d, shape):
    """Neighbours, which are equal as floats."""
    dtype, base = d.cycle(("int32", 2**29), ("int64", 2**55))
    return d.fed([d.array(shape, dtype, low=0, high=9) + base])


@cases("AddV2", "Sub", "Maximum", "Minimum", "Less", "Equal", count=2)
def large_pairs(d, op):
    return raw(op, _large(d, [8]), _large(d, [8]))


@cases("Sum", "Mean", "Max", "Min", "ArgMax", "ArgMin", "Cumsum", "TopKV2", count=2)
def large_rows(d, op):
    x = _large(d, [4, 3])
    return raw(op, x, 1), raw(op, tf.concat([x, -x, x], 1), 1)


@cases("Abs", "Neg", "Sign", "Relu", count=2)
def large_values(d, op):
    return raw(op, _large(d, [4]) * [1, -1, 3, -3])


@cases("PadV2", count=2)
def large_filling(d, op):
    x = _large(d, [3])
    return raw(op, x, [[1, 1]], tf.constant(x.dtype.max - 1, x.dtype))


@cases("Cast", count=1)
def whole_parts(d, op):
    x = d.fed([np.float32([-2.9, -1.5, -0.5, 0.5, 0.999, 1.5, 2.5, 255.9, 2**30])])
    wide = d.fed([np.int64([2**40 + 5, -(2**33) - 1, 2**31, 2**32])])
    return [raw(op, x, "int32"), raw(op, x * 2**20, "int64"), *(raw(op, wide, t) for t in ("int32", "bool"))]


@cases("Cast", count=1)
def there_and_back(d, op):
    """A pair of casts must not cancel."""
    x = d.fed([np.float32([0, 0.3, 1.0004, 2.7, 200.01])])
    return [raw(op, raw(op, x, dtype), "float32") for dtype in ("int32", "uint8", "bool", "float16")]


_EDGES = np.float32([*_SPECIAL, -0.0, -1, 0.3, 3e38, -3e38, 1e-30, -1e-30, 100, -100])


@cases("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cosh", "Sinh", "Erfc", count=1)
@cases("Softsign", "Square", "Rint", "Neg", "IsFinite", count=1)
def edges(d, op):
    """A result for each, so that the large ones hide no error in the others."""
    return tf.unstack(raw(op, d.fed([_EDGES])))


@cases("Atan2", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "SquaredDifference", count=1)
@cases("Pow", "LessEqual", "GreaterEqual", "NotEqual", "ApproximateEqual", count=1)
def pairs_of_edges(d, op):
    return raw(op, *(d.fed([each]) for each in np.meshgrid(_EDGES, _EDGES)))


@cases("FloorMod", "TruncateMod", "Mod", count=1)
def remainders_of_edges(d, op):
    x = d.fed([_EDGES])
    return [raw(op, x, divisor) for divisor in (0.25, -4.0, 2.0**100)]


@cases("Cumsum", "Cumprod", "Sum", "Prod", "Mean", count=1)
def accumulated_edges(d, op):
    return raw(
        op, d.fed([np.float32([[1, np.inf, 2], [np.inf, -np.inf, 1], [0, 2, np.nan], [1, 0, np.inf]])]), 1
    )


@cases("Bucketize", count=1)
def bucketed_edges(d, op):
    return raw(op, d.fed([_EDGES]), [-1.0, 0.0, 0.3])


@cases("LinSpace", count=1)
def infinite_span(d, op):
    return raw(op, d.fed([np.float32(1)]), d.fed([np.float32(np.inf)]), 3)


@cases("ComplexAbs", "Angle", count=1)
def complex_edges(d, op):
    return raw(op, tf.complex(*(d.fed([each]) for each in np.meshgrid(_EDGES, _EDGES))))


@cases("MaxPoolWithArgmax", count=1)
def pooled_edges(d, op):
    x = d.fed([np.float32([1, np.inf, np.inf, -3e38, -3e38]).reshape(1, 1, 5, 1)])
    return raw(op, x, [1, 1, 3, 1], [1, 1, 2, 1], "SAME")


@cases("Sin", "Cos", "Tan", count=1)
def large_angles(d, op):
    return raw(op, d.fed([np.float32([np.inf, np.nan, -0.0, 1e-30, 100, -4097, 131071, 1e7])]))


@cases("Cumsum", "Cumprod", count=2)
def excluding_an_infinity(d, op):
    return raw(op, d.fed([np.float32([[1, np.inf, 2], [3, 0, np.nan]])]), 1, True, d.cycle(False, True))


@cases("ArgMax", "ArgMin", "TopKV2", count=2)
def ranked_infinities(d, op):
    rows = np.float32([[-np.inf] * 3, [np.inf] * 3, [-np.inf, -3e38, -np.inf], [np.inf, 1, np.inf]])
    return raw(op, d.fed([np.tile(rows, d.cycle(1, 3))]), 2 if op == "TopKV2" else 1)


@cases("MaxPool", "AvgPool", count=1)
def pooled_infinities(d, op):
    x = d.fed([np.float32([1, np.inf, 2, -np.inf, -np.inf, 3, 4]).reshape(1, 1, 7, 1)])
    return raw(op, x, [1, 1, 3, 1], [1, 1, 1, 1], "SAME")


@cases(*(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min")), count=2)
def infinite_segments(d, op):
    x = d.fed([np.float32([[np.inf, -np.inf]] * 3)])
    return raw(op, x, d.cycle([0, 0, 0], [0, 2, 0]), 3)


@cases("FakeQuantWithMinMaxArgs", "QuantizeAndDequantizeV2", count=1)
def quantized_edges(d, op):
    attrs = {"range_given": True} if op.endswith("2") else {}
    return raw(op, d.fed([_EDGES[1:]]), -1.0, 1.0, **attrs)


@cases("Abs", "Neg", "Square", "FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod", count=2)
def ends_of_integers(d, op):
    limits = np.iinfo(d.cycle("int32", "int64"))
    x = d.fed([np.array([limits.min, limits.min + 1, -1, limits.max], limits.dtype)])
    if op in ("Abs", "Neg", "Square"):
        return raw(op, x)
    return raw(op, x, d.fed([np.array([[3], [-7], [limits.max], [limits.min]], limits.dtype)]))
