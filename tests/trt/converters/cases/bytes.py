"""Bitwise ops, and arithmetic in 8 bits. No int8 value enters or leaves an engine, so casts surround them."""

import numpy as np
import tensorflow as tf

from tests.trt.converters.draw import cases, raw


def _whole_range(d, shape, dtype):
    if dtype == "int8":
        return tf.cast(d.tensor(shape, "int32", low=-300, high=300), dtype)
    limits = np.iinfo(dtype)
    ends = [limits.min, limits.min + 5, limits.max, limits.max // 3, 0, 1, 77]
    return d.tensor(shape, dtype, among=ends)


def _widened(x):
    return tf.cast(x, "int32") if x.dtype == tf.int8 else x


@cases("Invert", "LeftShift", "RightShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", count=4)
def bitwise(d, op):
    dtype = d.cycle("int8", "uint8", "int32", "int64")
    x, limits = _whole_range(d, [d.size(), 7], dtype), np.iinfo(dtype)
    if op == "Invert":
        return _widened(raw(op, x))
    masks = (0, 15, 0x5A, limits.max, limits.min + 3)
    others = (0, 4, limits.bits - 1, 100, np.arange(7)) if "Shift" in op else masks
    return [_widened(raw(op, x, np.array(each, dtype))) for each in others]


@cases("AddV2", "Sub", "Mul", "Maximum", "Less", count=2)
def in_bytes(d, op):
    dtype, shape = d.cycle("int8", "uint8"), [d.size(), 7]
    return _widened(raw(op, _whole_range(d, shape, dtype), _whole_range(d, shape, dtype)))


@cases("ArgMax", count=2)
def first_match(d, op):
    """As CLIP finds the end of its text."""
    matches = d.tensor([d.size(), 5], "bool")
    return raw(op, tf.cast(matches, "int8") if d.number else matches, -1)


@cases("BatchMatMulV3", count=4)
def product_of_bytes(d, op):
    """The long sums are odd numbers above 2**24."""
    depth, low = d.cycle((5, -128), (7, -128), (1201, 126), (2100, 120))
    x = tf.cast(d.tensor([d.size(), depth], "int32", low=low, high=127), "int8")
    return raw(op, x, d.array([depth, 3], "int8", low=low, high=127), "int32")


@cases("GatherV2", count=4)
def packed_weights(d, op):
    """Keras's int4 layers: an embedding, and a product."""

    def unpacked(packed):
        halves = [(tf.bitwise.right_shift(packed, shift) & 15 ^ 8) - 8 for shift in (0, 4)]
        return tf.cast(tf.concat(halves, -1), "float32")

    table, kernel = (tf.constant(d.array([40, 20], "int8", low=-128, high=127)) for _ in range(2))
    rows = raw(op, table, d.tensor([d.size()], "int32", low=0, high=39), 0)
    return unpacked(rows) @ (unpacked(kernel) / 8)


@cases("Bitcast", count=1)
def sign_bit(d, op):
    x = d.fed([np.float32([0, -0.0, 1, -2, np.inf, -np.inf, -3e38, 1e-30])])
    return raw(op, x, "int32") & np.int32(-(2**31))


@cases("BatchMatMulV3", count=4)
def dynamically_quantized(d, op):
    """Keras's int8 Dense. No input lies near the middle of two levels."""
    depth = d.cycle(16, 16, 1100, 1100)
    x = d.tensor([d.size(), depth], among=[-4, -3, -1, 0, 1, 3, 4, 4, 4], exact=True)
    scale = 127 / (tf.reduce_max(tf.abs(x), -1, keepdims=True) + 1e-7)
    levels = tf.cast(tf.clip_by_value(tf.round(x * scale), -127, 127), "int8")
    total = raw(op, levels, d.array([depth, 16], "int8", low=-127, high=127), "int32")
    return tf.nn.relu(tf.cast(total, "float32") / (scale * d.array([16], low=1)) + d.array([16]))
