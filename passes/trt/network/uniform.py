"""Tensors that are one number, broadcast. TensorRT folds arithmetic on them wrongly, so we do it first."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from passes.trt.network import workarounds
from passes.trt.network.operand import Operand, Size

# TensorRT turns a sum with a negation into a difference, so operations that commute are at risk too.
_ARITHMETIC = frozenset({"SUM", "SUB", "PROD", "DIV", "FLOOR_DIV", "POW"})


class UniformTensors:
    def __init__(self) -> None:
        # Each adds the layers for the number alone, if it turns out to be needed.
        self._numbers: dict[Any, Callable[[], Operand]] = {}

    def _number(self, x: Operand) -> Callable[[], Operand] | None:
        if x.is_single:
            return lambda: x.net.reshape(x, [])
        return self._numbers.get(x.net.held(x)) if x.array is None else None

    def note(self, result: Operand, x: Operand, apply: Callable[[Operand], Operand] = lambda x: x) -> Operand:
        """Returns `result`, each element of which is `apply` of some element of `x`."""
        if not result.is_single and (number := self._number(x)):
            self._numbers[result.net.held(result)] = lambda: apply(number())
        return result

    def combined(self, operation: str, a: Operand, b: Operand) -> Operand | None:
        """The operation on the two numbers, broadcast afterwards; None unless SWAPPED_OPERANDS threatens."""
        if operation not in _ARITHMETIC or (a.is_single and b.is_single):
            return None
        first, second = self._number(a), self._number(b)
        if not (first and second and workarounds.SWAPPED_OPERANDS.applies):
            return None
        return a.net.broadcast_to(a.net.binary(operation, first(), second()), _broadcast_sizes(a, b))


def _broadcast_sizes(a: Operand, b: Operand) -> list[Size]:
    sizes: list[Size] = []
    for pair in itertools.zip_longest(a.net.sizes(a)[::-1], a.net.sizes(b)[::-1], fillvalue=1):
        wide = [size for size in pair if size != 1] or [1]
        known = [size for size in wide if isinstance(size, int)]
        sizes.insert(0, functools.reduce(a.net.maximum, known or wide))
    return sizes
