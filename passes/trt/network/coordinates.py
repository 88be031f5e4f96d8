"""Float32 arithmetic on pixel coordinates, rounded at each step as TensorFlow's CPU kernels round it.

The last bit decides whether a sample on an image's edge is inside it. Each function takes NumPy arrays, if
everything is known while building, or else operands.
"""

from typing import Any

import numpy as np

from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size

_UNARY = {"FLOOR": np.floor, "ROUND": np.rint, "ABS": np.abs, "SIN": np.sin, "EXP": np.exp}
_LARGEST = float(np.finfo(np.float32).max)


def as_floats(net: Net, *values: Size) -> list[Any]:
    """Vectors of float32, all of one kind."""
    operands = [each if isinstance(each, Operand) else net.constant([each], np.int64) for each in values]
    floats = [net.cast(each, np.float32) for each in operands]
    return floats if any(each.array is None for each in floats) else [each.array for each in floats]


def positions(net: Net, count: Size, like: Any, axis: int) -> Any:
    """0, 1, 2... along one of two axes."""
    if isinstance(like, Operand):
        return net.expand_dims(net.iota(count, np.float32), [1 - axis])
    assert isinstance(count, int)
    return np.expand_dims(np.arange(count, dtype=np.float32), 1 - axis)


def as_operand(net: Net, x: Any) -> Operand:
    return x if isinstance(x, Operand) else net.constant(x, np.float32)


def unary(operation: str, x: Any) -> Any:
    return x.net.unary(operation, x) if isinstance(x, Operand) else _UNARY[operation](x)


def where(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, Operand):
        return condition.net.where(condition, a, b)
    return np.where(condition, a, b).astype(np.float32)


def minimum(a: Any, b: Any) -> Any:
    return a.net.binary("MIN", a, b) if isinstance(a, Operand) else np.minimum(a, b)


def maximum(a: Any, b: Any) -> Any:
    return a.net.binary("MAX", a, b) if isinstance(a, Operand) else np.maximum(a, b)


def row_sums(x: Any) -> Any:
    return x.net.reduce("SUM", x, [1], keep_dims=True) if isinstance(x, Operand) else x.sum(1, keepdims=True)


def rounded(x: Any) -> Any:
    """Keeps a GPU from fusing the operation that gave `x` with the next, which would skip a rounding."""
    return where(x > _LARGEST, np.inf, x) if isinstance(x, Operand) else x


def divide(a: Any, b: Any) -> Any:
    """Correctly rounded, although a GPU may divide approximately: the exact remainder corrects it."""
    quotient = rounded(a / b)
    if not isinstance(quotient, Operand):
        return quotient
    remainder = a
    for first in _halves(quotient):
        for second in _halves(b):
            remainder = rounded(remainder - first * second)
    return rounded(quotient + remainder / b)


def _halves(x: Operand) -> tuple[Operand, Operand]:
    """Veltkamp's split into two numbers of 12 bits, whose products are exact."""
    spread = rounded(x * 4097.0)
    high = rounded(spread - rounded(spread - x))
    return high, rounded(x - high)
