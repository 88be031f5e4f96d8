"""A value while a network is being built."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from passes.ir import Array
from passes.trt.network.registry import Unsupported

if TYPE_CHECKING:
    from passes.trt.network.net import Net

# Entry i is the axis of TensorFlow's tensor that TensorRT's tensor has in position i.
Layout: TypeAlias = tuple[int, ...]


def natural(rank: int) -> Layout:
    return tuple(range(rank))


def channels_first(rank: int) -> Layout:
    """The layout in which TensorRT convolves what TensorFlow holds with channels last."""
    return (0, rank - 1, *range(1, rank - 1))


class Operand:
    """A constant or a tensor of the network. `shape` and all axis numbers are as TensorFlow sees them.

    The network may hold the tensor with its axes in another order, its `layout`. A transpose is added only
    when a layer needs another layout, and a constant only when a layer needs it as a tensor.
    Arithmetic operators add layers, so that code reads the same for a known size and an unknown one.
    """

    def __init__(
        self, net: Net, dtype: np.dtype[Any], shape: tuple[int | None, ...], layout: Layout, source: Any
    ) -> None:
        self.net = net
        self.dtype = dtype
        self.shape = shape
        self.layout = layout
        self.array: Array | None = source if isinstance(source, np.ndarray) else None
        # Whether it follows from constants and shapes alone, so that TensorRT can use it as a size.
        self.is_size = self.array is not None
        # For a short integer vector or scalar, the entries that shape inference knows; None for the others.
        self.elements: tuple[int | None, ...] | None = None
        self.tensors: dict[Layout, Any] = {} if self.array is not None else {layout: source}
        self.casts: dict[np.dtype[Any], Operand] = {}
        self.cast_from: Operand | None = None
        self.unknown_sizes: dict[int, Operand] = {}

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_single(self) -> bool:
        return all(size == 1 for size in self.shape)

    @property
    def is_floating(self) -> bool:
        return self.dtype.kind not in "iub"

    def constant(self, what: str) -> Array:
        """The values; declines the node if they are not known. `what` names the operand in the reason."""
        if self.array is None:
            raise Unsupported(f"{what} is not constant")
        return self.array

    def static_size(self, axis: int, what: str) -> int:
        """The size of an axis; declines the node if it is not known."""
        size = self.shape[axis]
        if size is None:
            raise Unsupported(f"{what} is not known before run time")
        return size

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, as one that counts from the start."""
        if not -self.rank <= axis < self.rank:
            raise Unsupported(f"axis {axis} is out of range")
        return int(axis) % self.rank

    def position(self, axis: int) -> int:
        """Where the layout has an axis."""
        return self.layout.index(self.axis(axis))

    def _is_unchanged_by(self, other: Term, neutral: int) -> bool:
        return isinstance(other, int) and other == neutral and not self.is_floating

    def __add__(self, other: Term) -> Operand:
        return self if self._is_unchanged_by(other, 0) else self.net.binary("SUM", self, other)

    def __radd__(self, other: float) -> Operand:
        return self + other

    def __sub__(self, other: Term) -> Operand:
        return self if self._is_unchanged_by(other, 0) else self.net.binary("SUB", self, other)

    def __rsub__(self, other: float) -> Operand:
        return self.net.binary("SUB", other, self)

    def __mul__(self, other: Term) -> Operand:
        return self if self._is_unchanged_by(other, 1) else self.net.binary("PROD", self, other)

    def __rmul__(self, other: float) -> Operand:
        return self * other

    def __truediv__(self, other: Term) -> Operand:
        return self.net.binary("DIV", self, other)

    def __rtruediv__(self, other: float) -> Operand:
        return self.net.binary("DIV", other, self)

    def __floordiv__(self, other: Term) -> Operand:
        return self.net.binary("FLOOR_DIV", self, other)

    def __rfloordiv__(self, other: float) -> Operand:
        return self.net.binary("FLOOR_DIV", other, self)

    def __neg__(self) -> Operand:
        return self.net.unary("NEG", self)

    def __lt__(self, other: Term) -> Operand:
        return self.net.binary("LESS", self, other)

    def __gt__(self, other: Term) -> Operand:
        return self.net.binary("GREATER", self, other)

    def __and__(self, other: Operand) -> Operand:
        return self.net.binary("AND", self, other)

    def __or__(self, other: Operand) -> Operand:
        return self.net.binary("OR", self, other)

    def __invert__(self) -> Operand:
        return self.net.unary("NOT", self)

    def __bool__(self) -> bool:
        raise TypeError("an operand has no truth value before the engine runs")


# A Python number takes the type of the operand that it meets.
Term: TypeAlias = Operand | float
# A known size, or an int64 vector of one element.
Size: TypeAlias = Operand | int
