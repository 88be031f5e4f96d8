"""Bitwise ops as integer arithmetic, since TensorRT has none. Keras unpacks int4 weights with them."""

import re

import numpy as np

from passes.ir import DType, Node
from passes.trt.converters.binary import has_minus_sign
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import BYTES, INTEGERS, Arithmetic, converter, require

_TYPES = (*INTEGERS, *BYTES)
_SIGN_BIT = -(2**31)


def _as_integers(net: Net, x: Operand) -> Operand:
    return net.cast(x, np.int32) if x.is_floating else x


@converter("Invert", dtypes=_TYPES)
def invert(net: Net, node: Node, x: Operand) -> Operand:
    return net.wrap_around(-1 - x, node.output.dtype)


@converter("LeftShift", "RightShift", dtypes=_TYPES)
def shift(net: Net, node: Node, x: Operand, amount: Operand) -> Operand:
    x, dtype = _as_integers(net, x), node.output.dtype
    # TensorFlow clamps the amount to the type's width.
    places = np.clip(amount.constant("the amount"), 0, 8 * dtype.numpy.itemsize - 1).astype(np.int64)
    # In two steps where the power of two would not fit the type.
    first = np.minimum(places, 8 * x.dtype.itemsize - 2)
    for step in [first, places - first] if (places > first).any() else [first]:
        factor = net.constant(2**step, x.dtype)
        x = x * factor if node.op == "LeftShift" else x // factor
    return net.wrap_around(x, dtype) if node.op == "LeftShift" else x


@converter("BitwiseAnd", "BitwiseOr", "BitwiseXor", dtypes=_TYPES)
def with_mask(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    a, b = (_as_integers(net, x) for x in ((b, a) if b.array is None else (a, b)))
    masks = np.unique(b.constant("the mask"))
    require(masks.size == 1 and b.rank <= a.rank and set(b.shape) <= {1}, "the mask is not a scalar")
    mask = int(masks[0])
    common = _masked(a, mask) if mask >= 0 else a - _masked(a, ~mask)
    if node.op == "BitwiseAnd":
        return common
    return a - common + (mask if node.op == "BitwiseOr" else mask - common)


def _masked(x: Operand, mask: int) -> Operand:
    """`x & mask` for a mask that is not negative: the sum of its runs of set bits."""
    total = None
    for run in re.finditer("1+", f"{mask:b}"[::-1]):
        low, span = 2 ** run.start(), 2 ** len(run.group())
        field = x // low if low > 1 else x
        # Halving first keeps the divisor within the type.
        field = (field - field // 2 // (span // 2) * (span // 2) * 2) * low
        total = field if total is None else total + field
    return x * 0 if total is None else total


@converter("Bitcast", dtypes=[DType.FLOAT32], arithmetic=Arithmetic.WIDE)
def sign_bit(net: Net, node: Node, x: Operand) -> Operand:
    """Only the sign, which is all that Keras's signbit reads, as do its argmax and argmin."""
    is_masked = node.output.dtype is DType.INT32 and all(map(_keeps_only_the_sign, node.output.users))
    require(is_masked and not node.output.is_output, "more than the sign bit is read")
    return net.where(has_minus_sign(x), net.constant(_SIGN_BIT, np.int32), 0)


def _keeps_only_the_sign(node: Node) -> bool:
    masks = (value.constant for value in node.inputs)
    return node.op == "BitwiseAnd" and any(mask is not None and (mask == _SIGN_BIT).all() for mask in masks)
