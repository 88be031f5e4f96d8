"""Shapes whose unknown sizes keep their identity, so that equal sizes can be told to be equal."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

_serials = itertools.count()


@dataclass(frozen=True, slots=True)
class Symbolic:
    """A size known only at run time: a positive factor times a product of unknown sizes, each possibly 0.

    Equal objects are equal sizes. Unequal objects may still be equal at run time.
    """

    factor: int
    unknowns: tuple[int, ...]

    @classmethod
    def fresh(cls) -> Symbolic:
        return cls(1, (next(_serials),))

    def __repr__(self) -> str:
        names = [f"s{unknown}" for unknown in self.unknowns]
        return "*".join(names if self.factor == 1 else [str(self.factor), *names])


Dim: TypeAlias = int | Symbolic
# Where a shape may be None, that stands for an unknown rank.
Shape: TypeAlias = tuple[Dim, ...]


def product(dims: Iterable[Dim]) -> Dim:
    """The product of sizes, known or symbolic."""
    factor, unknowns = 1, list[int]()
    for dim in dims:
        if isinstance(dim, Symbolic):
            factor *= dim.factor
            unknowns += dim.unknowns
        else:
            factor *= dim
    return Symbolic(factor, tuple(sorted(unknowns))) if factor and unknowns else factor


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The exact quotient wherever the divisor is not 0, or None if there may be a remainder."""
    top, bottom = (dim if isinstance(dim, Symbolic) else Symbolic(dim, ()) for dim in (dividend, divisor))
    if bottom.factor == 0 or top.factor % bottom.factor:
        return None
    unknowns = list(top.unknowns)
    for unknown in bottom.unknowns:
        if unknown not in unknowns:
            return None
        unknowns.remove(unknown)
    factor = top.factor // bottom.factor
    return Symbolic(factor, tuple(unknowns)) if unknowns else factor


def static(shape: Shape | None) -> tuple[int, ...] | None:
    """The shape if every size is known."""
    if shape is None or any(isinstance(dim, Symbolic) for dim in shape):
        return None
    return cast(tuple[int, ...], shape)


def fits(sizes: Sequence[int], declared: Sequence[Dim | None]) -> bool:
    """Whether the sizes have the declared rank, and each size that is known."""
    return len(sizes) == len(declared) and all(a == b for a, b in zip(sizes, declared) if isinstance(b, int))


def contradicts(a: Shape | None, b: Shape | None) -> bool:
    """Whether no tensor can have both shapes."""
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in zip(a, b))


def element_count(shape: Shape | None) -> int | None:
    """The number of elements, if every size is known."""
    known = static(shape)
    return None if known is None else math.prod(known)


def format_shape(shape: Iterable[Dim | None] | None) -> str:
    if shape is None:
        return "[...]"
    return "[" + ",".join(str(dim) if isinstance(dim, int) else "?" for dim in shape) + "]"
