"""Ops that round to levels. A value on the wrong level is far outside the tolerance."""

import numpy as np
import tensorflow as tf

from tests.trt.converters.draw import cases, raw


def _ends(d, channels, lowest, highest):
    """Every third range has a spacing that is a power of two, so that many inputs lie between two levels."""
    if d.number % 3 == 0:
        low, high = (np.full(channels, level / 4, np.float32) for level in (lowest, highest))
        return low, high
    return [
        np.float32([d.uniform(*span) for _ in range(np.prod(channels, dtype=int))]).reshape(channels)
        for span in ((-3, 0), (0.1, 3))
    ]


def _input(d, shape, shift_shape=()):
    """Some are weights, which are rounded before the engine is built."""
    if d.number % 5 == 4:
        shape = [size if isinstance(size, int) else size.small for size in shape]
        return d.tensor(shape, constant=True), d.tensor([*shift_shape], constant=False, exact=True)
    return d.tensor(shape, exact=True), 0


@cases("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", count=6)
def fake_quant(d, op):
    channels = [d.randint(1, 4)] if op.endswith("PerChannel") else []
    x, shift = _input(d, [*d.shape(1, 3), *channels])
    bits, is_narrow = d.choice([2, 4, 8, 8]), d.flip()
    low, high = _ends(d, channels, is_narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1)
    if channels and d.number == 2:
        low[0] = high[0] = 0
    ends = (low.item(), high.item()) if op.endswith("Args") else (low, high)
    return raw(op, x, *ends, num_bits=bits, narrow_range=is_narrow) + shift


@cases("QuantizeAndDequantize", producer=21, count=4)
@cases("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4", count=8)
def quantize_and_dequantize(d, op):
    shape, axis = d.shape(1, 3), -1
    # TensorFlow 2.22 runs a range for each channel only in this version.
    if op.endswith("3") and d.number % 4:
        shape.insert(axis := d.randint(0, len(shape)), d.randint(1, 4))
    # In a graph as old as the first version, a placeholder of no axes has an unknown shape.
    x, shift = _input(d, shape, [1] if op == "QuantizeAndDequantize" else [])
    bits, attrs = d.choice([3, 8, 8]), {"signed_input": d.random() < 0.7, "range_given": d.number != 4}
    top = 2 ** (bits - attrs["signed_input"]) - 1
    low, high = _ends(d, shape[axis:][:1] if axis >= 0 else [], -top, top)
    if op == "QuantizeAndDequantize":
        return raw(op, x, input_min=low.item(), input_max=high.item(), num_bits=bits, **attrs) + shift
    if not op.endswith("3"):
        attrs["round_mode"] = d.cycle("HALF_UP", "HALF_TO_EVEN")
    ends = map(tf.constant, (low, high))
    return raw(op, x, *ends, num_bits=bits, narrow_range=d.flip(), axis=axis, **attrs) + shift


@cases("Dequantize", count=9)
def dequantize(d, op):
    mode, dtype = d.cycle("MIN_COMBINED", "MIN_FIRST", "SCALED"), d.choice(["quint8", "qint8", "qint16"])
    axis = -1 if mode == "MIN_FIRST" or d.flip() else d.randint(0, 1)
    levels = tf.constant(d.array([3, 3], dtype[1:], low=-128, high=127), dtype)
    low, high = (np.float32([d.uniform(*span) for _ in range(3)]) for span in ((-3, 0), (0.1, 3)))
    ends = (low[0], high[0]) if axis == -1 else (low, high)
    return d.tensor([d.size(), 3]) @ raw(op, levels, *ends, mode, d.flip(), axis)
