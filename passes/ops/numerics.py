"""What kernels share: the checks that keep them to answers which every platform's TensorFlow gives."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bindings.numpy_types import is_bfloat16
from passes.ir import Array, Node
from passes.ops.registry import ElementRule, Elements, NumpyKernel, approximate_ops, kernel, require
from passes.ops.reproducibility import is_demanded
from passes.ops.sizes import array_of, elements_of

# A product that takes more would hold up the optimizer for seconds.
MAX_MULTIPLICATIONS = 2**30

# The least normal number by the size of its type; bfloat16 has the range of float32.
_TINY = {2: 2.0**-126, 4: 2.0**-126, 8: 2.0**-1022}
# TensorFlow has no kernel that broadcasts over more axes.
_MAX_BROADCAST_RANK = 5
_CHUNK = 1 << 16
# Beyond these, the rounding of partial sums shows: the terms over their sum, and their number.
_MAX_CANCELLATION, _MAX_TERMS = 64, 1 << 13


def kind(x: Array) -> str:
    """NumPy's letter for the kind of type, with bfloat16 among the floats."""
    return "f" if is_bfloat16(x.dtype) else x.dtype.kind


def compact(x: Array) -> Array:
    """A view that broadcasts to `x` and has none of the repeats of a broadcast view."""
    if 0 not in x.strides:
        return x
    return x[tuple(slice(None if step else 1) for step in x.strides)]


def require_kinds(kinds: str, *arrays: Array) -> None:
    require(all(kind(x) in kinds for x in arrays), "there is no kernel for this type")
    require(len({x.dtype for x in arrays}) <= 1, "the operands' types differ")


def require_normal(*arrays: Array) -> None:
    """TensorFlow flushes denormal numbers to zero in some kernels and on some threads."""
    for x in arrays if is_demanded.get() else ():
        if kind(x) == "f" and x.dtype != np.float16:
            tiny, flat = x.dtype.type(_TINY[x.itemsize]), compact(x).ravel("K")
            for start in range(0, flat.size, _CHUNK):
                chunk = flat[start : start + _CHUNK]
                require(not chunk[np.abs(chunk) < tiny].any(), "a number is denormal")


def require_finite(*arrays: Array) -> None:
    require(all(kind(x) != "f" or np.isfinite(x).all() for x in arrays), "a number is not finite")


def require_ordered(*arrays: Array) -> None:
    """Which of two numbers is larger depends on the platform for NaN, and for zeros of both signs."""
    if kind(arrays[0]) == "f" and is_demanded.get():
        require_normal(*arrays)
        require(not any(np.isnan(x).any() for x in arrays), "NaN has no order")
        signs = np.concatenate([np.signbit(x[x == 0]) for x in arrays])
        require(signs.all() or not signs.any(), "0.0 and -0.0 have no order")


def require_indices(indices: Array, limit: Any) -> None:
    require(((indices >= 0) & (indices < limit)).all(), "an index is out of range")


def scalar(x: Array) -> Any:
    require(x.ndim == 0, "an operand is not a scalar")
    return x.item()


def vector(x: Array) -> list[Any]:
    require(x.ndim == 1, "an operand is not a vector")
    return list(x.tolist())


def zero(dtype: np.dtype[Any]) -> Array:
    return np.array(b"" if dtype.kind == "O" else 0, dtype)


def broadcasting(function: Callable[..., Any], *operands: Array) -> Array:
    """Apply the function once for each element that a broadcast view really holds."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    is_plain = len({x.shape for x in operands if x.ndim}) <= 1
    require(is_plain or len(shape) <= _MAX_BROADCAST_RANK, "there are too many axes to broadcast")
    operands = tuple(map(compact, operands))
    require_normal(*operands)
    result = np.asarray(function(*operands), object if operands[-1].dtype == object else None)
    require_normal(result)
    return result if result.shape == shape else np.broadcast_to(result, shape)


def accumulate(function: Callable[..., Any], *arrays: Array) -> Array:
    """Apply a function that sums or multiplies many numbers, in an order that TensorFlow does not fix.

    Integers wrap, in any order alike. Floats are computed in double precision, and only where no order
    of summing overflows.
    """
    require_kinds("fiu", *arrays)
    dtype = arrays[0].dtype
    if dtype.kind in "iu":
        return np.asarray(function(*arrays)).astype(dtype)
    if not is_demanded.get():
        return np.asarray(function(*(x.astype(np.float64) for x in arrays))).astype(dtype)
    require(dtype.itemsize >= 4, "sums in half precision depend too much on their order")
    require_normal(*arrays)
    limit = math.sqrt(np.finfo(dtype).max) / 2**16
    require(all(np.abs(x).max(initial=0) < limit for x in arrays), "a sum may overflow, or is not finite")
    result = np.asarray(function(*(x.astype(np.float64) for x in arrays))).astype(dtype)
    require_finite(result)
    require_normal(result)
    return result


def add_up(function: Callable[..., Any], *arrays: Array) -> Array:
    """Like `accumulate`, for sums of the elements or of their products, unless the order shows in them."""
    result = accumulate(function, *arrays)
    if kind(result) == "f" and is_demanded.get():
        bound = accumulate(function, *map(np.abs, arrays)).max(initial=0)
        is_whole = all((x == np.rint(x)).all() for x in arrays)
        if not (is_whole and bound * np.finfo(result.dtype).eps < 1):
            require(bound <= _MAX_CANCELLATION * np.abs(result).max(initial=0), "the terms cancel")
            require(arrays[0].size <= _MAX_TERMS * result.size, "a sum is too long")
    return result


def approximate_kernel(*ops: str) -> Callable[[NumpyKernel], NumpyKernel]:
    """Register a kernel whose floating-point results may differ from TensorFlow's in the last places."""
    approximate_ops.update(ops)
    return kernel(*ops)


def moved_elements(data: slice) -> ElementRule:
    """The element rule of an op that only moves the contents of `node.inputs[data]`: run its kernel."""
    return functools.partial(_run_on_elements, data)


def _run_on_elements(data: slice, node: Node) -> Elements | list[Elements]:
    moved = range(len(node.inputs))[data]
    if moved and all(node.inputs[position].elements is None for position in moved):
        return None
    operands = [
        np.array(elements_of(value), object).reshape((-1,) if value.shape else ())
        if position in moved
        else array_of(value)
        for position, value in enumerate(node.inputs)
    ]
    result = kernel[node.op](node, *operands)
    return [tuple(np.ravel(each).tolist()) for each in (result if isinstance(result, list) else [result])]
