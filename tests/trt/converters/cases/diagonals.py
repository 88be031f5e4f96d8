"""The diagonals of matrices."""

import tensorflow as tf

from tests.trt.converters.draw import FLOAT32, INTEGERS, NUMBERS, cases, raw

_TYPES = FLOAT32 + INTEGERS


def _band(d, op):
    """The inputs and attributes that choose diagonals, for a matrix of at least 3 by 3."""
    if not op.endswith(("V2", "V3")):
        return [], {}
    low = d.randint(-2, 2)
    k = [low, d.randint(low + 1, 2)] if d.number % 4 and low < 2 else low
    align = d.choice(["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"])
    return [k], {"align": align} if op.endswith("3") else {}


def _matrices(d):
    return d.tensor([*d.shape(0, 1), d.size(3, 5), d.size(3, 5)], d.dtype(_TYPES))


@cases("MatrixDiagPart", "MatrixDiagPartV2", count=3)
@cases("MatrixDiagPartV3", count=8)
def read(d, op):
    x, (k, attrs) = _matrices(d), _band(d, op)
    return raw(op, x, *k, *[tf.constant(7, x.dtype) for _ in k], **attrs)


@cases("MatrixSetDiag", "MatrixSetDiagV2", "MatrixDiag", "MatrixDiagV2", count=3)
@cases("MatrixSetDiagV3", "MatrixDiagV3", count=8)
def write(d, op):
    k, attrs = _band(d, op)
    if "Set" in op and k and isinstance(k[0], list):
        # TensorFlow infers the wrong rank when it sets a band in a matrix of unknown size.
        d.is_dynamic = False
    x = _matrices(d)
    padding = [tf.constant(7, x.dtype) for _ in k]
    diagonals = raw(op.replace("Set", "").replace("Diag", "DiagPart"), x, *k, *padding, **attrs) * 2
    if "Set" in op:
        return raw(op, x, diagonals, *k, **attrs)
    sizes = [tf.shape(x)[axis] if d.flip() else -1 for axis in (-2, -1)] if k else []
    return raw(op, diagonals, *k, *sizes, *padding, **attrs)


@cases("Diag", "DiagPart", count=3)
def of_tensors(d, op):
    return raw(op, d.tensor(d.shape(1, 2) * (1 if op == "Diag" else 2), d.dtype(_TYPES)))


@cases("MatrixBandPart")
def band(d, op):
    x, dtype = d.tensor([size + 2 for size in d.shape(2, 3)], d.dtype(NUMBERS)), d.index_type()
    return raw(op, x, *(d.tensor([], dtype, low=-1, high=2) for _ in range(2)))
