"""What a plugin's shape function works with: tensors whose sizes are not known yet."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from passes.ir import Dim, GraphpassError
from passes.ir.shape import product

Operation = Callable[[int, int], int]


def _operator(operation: Operation, reflected: bool = False) -> Callable[[SizeExpr, Size], SizeExpr]:
    return lambda a, b: SizeExpr(operation, (b, a) if reflected else (a, b))


class SizeExpr:
    """An integer known only at run time. It combines with integers and others by + - * // %."""

    __slots__ = ("operands", "operation")

    def __init__(self, operation: Operation | None = None, operands: tuple[Size, ...] = ()) -> None:
        """With no operation it is an unknown, whose value `evaluate` is told."""
        self.operation = operation
        self.operands = operands

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, True)

    def __eq__(self, other: object) -> bool:
        # Answering False would silently send a plugin down one branch for every size.
        raise GraphpassError("a symbolic size has no value to test; use plugins.minimum or plugins.maximum")

    def __bool__(self) -> bool:
        return self != 0

    __hash__ = object.__hash__


Size = int | SizeExpr
Known = Mapping[SizeExpr, Dim | None]


def _ceiling_quotient(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def cdiv(dividend: Size, divisor: Size) -> SizeExpr:
    """Division that rounds up."""
    return SizeExpr(_ceiling_quotient, (dividend, divisor))


def minimum(a: Size, b: Size) -> SizeExpr:
    return SizeExpr(min, (a, b))


def maximum(a: Size, b: Size) -> SizeExpr:
    return SizeExpr(max, (a, b))


def evaluate(size: Size, known: Known) -> Dim | None:
    """An integer if the unknowns are; else a symbol of the IR, or None where it has none for this."""
    values: list[Dim | None] = []
    pending: list[Size | Operation] = [size]
    while pending:
        item = pending.pop()
        if isinstance(item, SizeExpr):
            if item.operation is None:
                values.append(known.get(item))
            else:
                pending += [item.operation, *item.operands]
        elif callable(item):
            a, b = values.pop(), values.pop()
            if isinstance(a, int) and isinstance(b, int):
                values.append(item(a, b))
            else:
                is_product = item is operator.mul and a is not None and b is not None
                values.append(product([a or 0, b or 0]) if is_product else None)
        else:
            values.append(operator.index(item))
    return values[0]


class TensorDesc:
    """The dtype and symbolic shape of an input or output."""

    def __init__(self, shape: Iterable[Size], dtype: DTypeLike) -> None:
        self.shape: tuple[Size, ...] = tuple(shape)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.alias: TensorDesc | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        count: Size = math.prod(self.shape)
        return count

    def like(self, dtype: DTypeLike | None = None) -> TensorDesc:
        """A new output of this shape."""
        return TensorDesc(self.shape, self.dtype if dtype is None else dtype)

    def aliased(self) -> TensorDesc:
        """An output in this input's memory. The input is copied first if anything else can see it."""
        output = self.like()
        output.alias = self
        return output


class SizeTensor(TensorDesc):
    """A size that depends on the data. Use `expr` in shapes, and return this after the op's outputs.

    The implementation gets it as an int32 scalar that holds 0, and writes the size there. Outputs
    are allocated for `upper_bound`, and filled from their start as if they had their final shapes.
    """

    def __init__(self, upper_bound: Size) -> None:
        super().__init__((), np.int32)
        self.upper_bound = upper_bound
        self.expr = SizeExpr()
