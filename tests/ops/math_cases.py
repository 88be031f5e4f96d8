"""Operands for elementwise ops, reductions and linear algebra."""

import numpy as np
import tensorflow as tf

from tests.ops.draw import ANY, FLOATS, INTEGERS, NUMBERS, case

SINGLE = [np.float32]
WIDE = [np.float32, np.float64, np.int32, np.int64]


def types_for(op):
    if op.startswith("Logical"):
        return [np.bool_]
    if op.startswith("Bitwise") or op in ("Invert", "TruncateDiv", "LeftShift", "RightShift"):
        return INTEGERS
    return NUMBERS + [object] * 2 if op in ("Add", "Equal", "NotEqual") else NUMBERS


@case("Abs Invert LogicalNot Neg Relu Relu6 Sign Square ZerosLike OnesLike Identity Snapshot StopGradient")
def unary(d):
    return [d.array(d.shape() if d.chance(0.8) else [67], types_for(d.op))]


@case(
    """Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv IsFinite IsInf IsNan
    Log1p Reciprocal Rint Round Rsqrt Selu Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh Lgamma Digamma
    Log PreventGradient Softmax L2Loss"""
)
def float_unary(d):
    return [d.array(d.shape() if d.chance(0.8) else [67], FLOATS)]


@case(
    """Add AddV2 BitwiseAnd BitwiseOr BitwiseXor Div Equal FloorDiv FloorMod Greater GreaterEqual Less
    LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul NotEqual Pow SquaredDifference Sub TruncateDiv
    TruncateMod LeftShift RightShift"""
)
def binary(d, dtypes=None):
    shape, dtype = d.shape() if d.chance(0.8) else [35], d.one_of(*(dtypes or types_for(d.op)))
    operands = [d.array(d.damaged(d.broadcastable(shape)), dtype) for _ in range(2)]
    return [*operands, {"incompatible_shape_error": d.chance()} if d.op in ("Equal", "NotEqual") else {}]


case("Atan2 DivNoNan MulNoNan RealDiv Xlogy Xdivy")(lambda d: binary(d, FLOATS))
case("LogSoftmax")(lambda d: [d.array(d.shape(1), FLOATS) if d.chance() else d.floats(*d.sizes(2))])
case("LeakyRelu")(lambda d: [d.array(None, FLOATS), {"alpha": d.one_of(0.2, -0.3, 1.7, 0.0)}])
case("CheckNumerics")(lambda d: [d.array(None, FLOATS), {"message": "checked"}])
case("Cast")(lambda d: [d.array(None, [*NUMBERS, bool]), {"DstT": tf.as_dtype(d.one_of(*NUMBERS, bool))}])
case("Bitcast")(lambda d: [d.array(None, NUMBERS), {"type": tf.as_dtype(d.one_of(*NUMBERS))}])


@case(
    """FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel
    QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4"""
)
def quantizing(d):
    x, is_fake = d.floats(*d.sizes(d.int(1, 3))), d.op.startswith("Fake")
    axis = x.ndim - 1 if d.op.endswith("Channel") else d.int(-1, x.ndim - 1) if d.op.endswith("3") else -1
    ends = [sign * np.abs(d.floats(*x.shape[axis:][: axis >= 0])) for sign in (-1, 1)]
    attrs = {"narrow_range": d.chance(), "num_bits": d.one_of(2, 8, 8, 12)}
    if d.op.endswith("Args"):
        return [x, attrs | {"min": ends[0].item(), "max": ends[1].item()}]
    if not is_fake:
        attrs |= {"axis": axis, "signed_input": d.chance(0.7), "range_given": d.chance(0.7)}
    if d.op.endswith("3"):
        ends.append(np.int32(attrs.pop("num_bits")))
    elif not is_fake:
        attrs["round_mode"] = d.one_of("HALF_UP", "HALF_TO_EVEN")
    return [x, *map(np.asarray, ends), attrs]


@case("Dequantize")
def dequantize(d):
    dtype, shape = d.one_of(tf.quint8, tf.qint8, tf.quint16, tf.qint16), d.sizes(2)
    limits, axis = np.iinfo(dtype.name[1:]), d.one_of(-1, -1, 0, 1)
    levels = d.ints(limits.min, limits.max, shape, limits.dtype).view(dtype.as_numpy_dtype)
    low, width = (d.floats(*shape[axis:][: axis >= 0]) for _ in range(2))
    attrs = {
        "mode": d.one_of("MIN_COMBINED", "MIN_FIRST", "SCALED"),
        "narrow_range": d.chance(),
        "axis": axis,
    }
    return [levels, low, np.asarray(low + np.abs(width)), attrs]


@case("ClipByValue")
def clip(d):
    x = d.array(None, NUMBERS)
    return [x, *(d.array(d.one_of([], [], x.shape), x.dtype) for _ in range(2))]


@case("BiasAdd")
def bias_add(d):
    x, layout = d.array(d.shape(2, 5), WIDE), d.one_of("NHWC", "NCHW")
    return [x, d.array(d.damaged([x.shape[1 if layout == "NCHW" else -1]]), x.dtype), {"data_format": layout}]


@case("AddN")
def add_n(d):
    x = d.array(None, WIDE)
    return [[x, *(d.array(d.damaged(x.shape), x.dtype) for _ in range(d.int(0, 3)))]]


@case("Select")
def select(d):
    x = d.array()
    return [d.array(d.one_of([], x.shape[:1], x.shape, d.shape()), bool), x, d.array(x.shape, x.dtype)]


@case("SelectV2")
def select_v2(d):
    shape, dtype = d.shape(), d.one_of(*ANY)
    return [d.array(d.broadcastable(shape), each) for each in (bool, dtype, dtype)]


@case("Sum Prod Mean Max Min All Any")
def reduction(d):
    x = d.array(None, [bool] if d.op in ("All", "Any") else NUMBERS)
    axes = [d.axis(x.ndim) for _ in range(d.int(0, 2))] if d.chance(0.8) else d.axis(x.ndim)
    return [x, np.int32(axes), {"keep_dims": d.chance()}]


@case("ArgMax ArgMin Cumsum Cumprod")
def along_axis(d):
    x = d.array(d.shape(1), NUMBERS)
    attrs = {"exclusive": d.chance(), "reverse": d.chance()} if d.op.startswith("Cum") else {}
    return [x, np.int32(d.axis(x.ndim)), attrs]


case("TopKV2")(lambda d: [d.array(d.shape(1), WIDE), np.int32(d.int(0, 3))])


@case("MatMul BatchMatMul BatchMatMulV2")
def matmul(d):
    batch, (m, k, n), dtype = d.shape(0, 2) * (d.op != "MatMul"), d.shape(3, 3), d.one_of(*WIDE)
    flips = [d.chance(), d.chance()]
    operands = [
        d.array(d.damaged(d.broadcastable(batch) + sizes[:: -1 if flip else 1]), dtype)
        for sizes, flip in zip(([m, k], [k, n]), flips)
    ]
    return [
        *operands,
        dict(zip(["transpose_a", "transpose_b"] if d.op == "MatMul" else ["adj_x", "adj_y"], flips)),
    ]


case("BatchMatMulV3")(lambda d: [d.floats(d.int(1, 2), 2, 3), d.floats(3, d.int(1, 3)), {"Tout": tf.float32}])


@case("Einsum")
def einsum(d):
    equation = d.one_of(
        "ab,bc->ac",
        "abc,cde->abde",
        "aecd,abcd->acbe",
        "...ab,...bc->...ac",
        "a...b,b->...a",
        "aa->a",
        "ab->",
    )
    sizes, batch, dtype = dict(zip("abcde", d.shape(5, 5))), d.shape(0, 2), d.one_of(*WIDE)
    shapes = [
        [size for label in term for size in (d.broadcastable(batch) if label == "." else [sizes[label]])]
        for term in equation.split("->")[0].replace("...", ".").split(",")
    ]
    return [[d.array(d.damaged(shape), dtype) for shape in shapes], {"equation": equation}]


case("MatrixBandPart")(lambda d: [d.array(d.shape(2), WIDE), np.int64(d.int(-1, 2)), np.int64(d.int(-1, 2))])
case("MatrixDiag MatrixDiagPart Diag")(lambda d: [d.array(d.shape(1), WIDE)])
case("MatrixSetDiag")(lambda d: [d.floats(2, d.int(2, 3), 3), d.floats(2, d.int(2, 3))])
case("DiagPart")(lambda d: [d.floats(*d.sizes(d.int(1, 2)) * 2)])


@case("MatrixDiagV2 MatrixDiagV3 MatrixDiagPartV2 MatrixDiagPartV3 MatrixSetDiagV2 MatrixSetDiagV3")
def offset_diagonal(d):
    offset, padding = np.int32(d.chance(0.2)), np.float32(d.int(0, 1))
    if "Set" in d.op:
        return [d.floats(2, d.int(2, 3), 3), d.floats(2, d.int(2, 3)), offset]
    if "Part" in d.op:
        return [d.floats(*d.sizes(d.int(2, 3))), offset, padding]
    rows = np.int32(4 if d.chance(0.2) else -1)
    return [d.floats(*d.sizes(d.int(1, 2))), offset, rows, np.int32(-1), padding]


@case("Cholesky MatrixInverse MatrixDeterminant LogMatrixDeterminant MatrixSolve MatrixTriangularSolve")
def square(d):
    batch, size = d.sizes(d.int(0, 1)), d.int(1, 3)
    matrix = np.broadcast_to(np.eye(size, dtype=np.float32), [*batch, size, size])
    return [matrix, d.floats(*batch, size, 2)] if "Solve" in d.op else [matrix]
