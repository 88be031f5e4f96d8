"""What the FakeQuant and QuantizeAndDequantize ops compute, as float32 steps in TensorFlow's own order.

The order matters: a value near the middle of two levels must land on the same one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from passes.ir import Array, DType, Node
from passes.ops.registry import require

FAKE_QUANT_OPS = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
QUANTIZING_OPS = (
    *FAKE_QUANT_OPS,
    "QuantizeAndDequantize",
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV3",
    "QuantizeAndDequantizeV4",
)

# A ufunc, and its second operand if it takes one.
Step: TypeAlias = tuple[np.ufunc] | tuple[np.ufunc, Array]

_HALF = np.array(0.5, np.float32)


@dataclass(frozen=True)
class Grid:
    """The multiples of `spacing` from `low` to `high`. The arrays broadcast against the op's input."""

    low: Array
    high: Array
    spacing: Array
    steps: Sequence[Step]

    def snap(self, x: Array) -> Array:
        for function, *operands in self.steps:
            x = function(x, *operands)
        return np.asarray(x)

    def spans(self, lowest: Sequence[int], highest: int) -> bool:
        """Whether its levels run from one of `lowest` to `highest`, on every channel that has any."""
        used = self.spacing > 0
        low, high = (np.rint(end[used] / self.spacing[used]) for end in (self.low, self.high))
        return bool(np.isin(low, lowest).all() and (high == highest).all())


def grid_of(node: Node, rank: int, parameters: Sequence[Array], x: Array | None = None) -> Grid:
    """`parameters` are the inputs after the first. Only an op that finds its own range needs `x`.

    Raises CannotEvaluate.
    """
    require(node.output.dtype is DType.FLOAT32, f"it computes in {node.output.dtype}")
    ends = parameters[:2] or [
        np.array(node.attr(name), np.float32)
        for name in (("min", "max") if node.op in FAKE_QUANT_OPS else ("input_min", "input_max"))
    ]
    axis = rank - 1 if node.op.endswith("PerChannel") else node.attr("axis", -1)
    require(-1 <= axis < rank and (rank or not node.op.endswith("PerChannel")), "its axis is out of range")
    with np.errstate(all="ignore"):
        if node.op not in FAKE_QUANT_OPS and not node.attr("range_given"):
            require(x is not None and x.size, "its range depends on its input")
            others = tuple(each for each in range(rank) if each != axis)
            ends = [np.asarray(end(np.asarray(x), others)) for end in (np.min, np.max)]
        require(all(end.ndim == (axis >= 0) for end in ends), "its range does not suit its axis")
        require(ends[0].shape == ends[1].shape, "its minimum and maximum differ in length")
        require(all(np.isfinite(end).all() for end in ends), "its range is not finite")
        low, high = (end.reshape(-1, *[1] * (rank - 1 - axis)) if axis >= 0 else end for end in ends)
        if node.op in FAKE_QUANT_OPS:
            return _nudged(node, low, high)
        bits = int(parameters[2].item()) if len(parameters) > 2 else node.attr("num_bits")
        return _scaled(node, low, high, bits)


def _floats(*values: Any) -> list[Array]:
    return [np.asarray(value, np.float32) for value in values]


def _nudged(node: Node, low: Array, high: Array) -> Grid:
    """FakeQuant shifts its range until zero is one of its levels."""
    require(2 <= node.attr("num_bits") <= 16, "its number of bits is out of range")
    is_zero = (low == 0) & (high == 0) & (node.op != "FakeQuantWithMinMaxArgs")
    require(((low < high) | is_zero).all(), "its minimum is not below its maximum")
    first, last = _floats(node.attr("narrow_range"), 2 ** node.attr("num_bits") - 1)
    width = np.where(is_zero, np.float32(1), high - low)
    spacing, density = width / (last - first), (last - first) / width
    zero_level = np.floor(np.clip(first - low / spacing, first, last).astype(np.float64) + 0.5)
    low, high = (
        np.where(is_zero, 0, (end - zero_level.astype(np.float32)) * spacing) for end in (first, last)
    )
    low, high, spacing, density = _floats(low, high, spacing, density)
    offset, kept_spacing = _floats(np.floor(-low * density + _HALF), np.where(is_zero, 0, spacing))
    steps: list[Step] = [
        (np.minimum, high),
        (np.maximum, low),
        (np.subtract, low),
        (np.divide, spacing) if node.op == "FakeQuantWithMinMaxVars" else (np.multiply, density),
        (np.subtract, offset),
        (np.add, _HALF),
        (np.floor,),
        (np.multiply, kept_spacing),
    ]
    return Grid(low, high, kept_spacing, steps)


def _scaled(node: Node, low: Array, high: Array, bits: int) -> Grid:
    """QuantizeAndDequantize widens one end of its range until both have the same spacing."""
    is_signed = node.attr("signed_input")
    require(0 < bits < 62, "its number of bits is out of range")
    require((low <= high).all(), "its minimum is above its maximum")
    count = 2 ** (bits - is_signed)
    first, last = _floats(node.attr("narrow_range", False) - count if is_signed else 0, count - 1)
    by_low, by_high = (
        np.where(level * end > 0, level / end, np.finfo(np.float32).max)
        for level, end in ((first, low), (last, high))
    )
    low_decides = by_low < by_high
    spacing = np.where(low_decides, low / first, high / last)
    low, high = np.where(low_decides, low, first * spacing), np.where(low_decides, last * spacing, high)
    low, high, spacing, density = _floats(low, high, spacing, np.minimum(by_low, by_high))
    steps: list[Step] = [(np.minimum, high), (np.maximum, low)] if node.attr("range_given") else []
    steps.append((np.multiply, density))
    steps += [(np.add, _HALF), (np.floor,)] if node.attr("round_mode", "") == "HALF_UP" else [(np.rint,)]
    return Grid(low, high, spacing, [*steps, (np.multiply, spacing)])


def dequantized(node: Node, levels: Array, low: Array, high: Array) -> Array:
    """What a Dequantize gives, in float32."""
    mode, axis, limits = node.attr("mode"), node.attr("axis"), np.iinfo(levels.dtype)
    if axis == -1:
        require(low.size == high.size == 1, "its range is not a scalar")
    else:
        require(0 <= axis < levels.ndim and mode != "MIN_FIRST", "TensorFlow takes no such axis")
        require(low.shape == high.shape == (levels.shape[axis],), "its range does not suit the channels")
    low, high = (
        end.reshape(() if axis == -1 else (-1, *[1] * (levels.ndim - 1 - axis))) for end in (low, high)
    )
    x, spacing = levels.astype(np.float32), (high - low) / np.float32(limits.max - limits.min)
    if mode == "SCALED":
        scale = high / np.float32(limits.max)
        if limits.min:
            scale = np.maximum(scale, low / np.float32(limits.min + node.attr("narrow_range")))
        return np.asarray(x * scale)
    if mode == "MIN_COMBINED":
        return np.asarray((x - np.float32(limits.min)) * spacing + low)
    # MIN_FIRST moves the range so that zero is a level, and rounds halves away from zero.
    if low != high:
        low = np.float32(np.trunc(float(low / spacing) + np.copysign(0.5, low))) * spacing
    return np.asarray(low - np.float32(limits.min) * spacing + x * spacing)
