"""The padding of convolutions and pools."""

import functools
from collections.abc import Sequence

import numpy as np

from bindings.stablehlo import Operation
from passes.ir import Array
from passes.stablehlo.emitter import Emitter, Size, same
from passes.stablehlo.views import View, dense


def padding_of(emit: Emitter, op: Operation, rank: int, operand: View | None) -> list[tuple[Size, Size]]:
    """The amounts before and after each axis, from the operand of a dynamic op or else the attribute."""
    if operand is None:
        return [(low, high) for low, high in np.broadcast_to(op.attrs.get("padding", 0), (rank, 2)).tolist()]
    table = dense(emit, operand)
    amounts = [emit.as_size(emit.element(table, index)) for index in range(2 * rank)]
    return list(zip(amounts[::2], amounts[1::2]))


def named_padding(
    sizes: Sequence[object], spans: Sequence[int], strides: Sequence[int], padding: Sequence[Sequence[Size]]
) -> str | None:
    """VALID or SAME, if TensorFlow then pads by those amounts."""
    if all(same(amount, 0) for pair in padding for amount in pair):
        return "VALID"
    for size, span, stride, (low, high) in zip(sizes, spans, strides, padding):
        if stride > 1 and not isinstance(size, int):
            return None
        total = max(span - ((size % stride if isinstance(size, int) else 0) or stride), 0)
        if not (same(low, total // 2) and same(high, total - total // 2)):
            return None
    return "SAME"


def window_counts(
    sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int], padding: Sequence[Sequence[int]]
) -> Array:
    """How many elements of each window are not padding. An axis along which all agree has size 1."""
    factors = []
    for size, span, stride, (low, high) in zip(sizes, spans, strides, padding):
        starts = np.arange(-low, size + high - span + 1, stride)
        counts = np.clip(starts + span, 0, size) - np.clip(starts, 0, size)
        factors.append(counts[:1] if (counts == counts[:1]).all() else counts)
    return functools.reduce(np.multiply.outer, factors, np.array(1))
