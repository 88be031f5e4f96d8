"""Floating-point arithmetic built from int64 ops, with the same rounding to the nearest even.

A number is held as its IEEE bits with the sign as the integer's sign, so that order, negation and movement
work on it as they are. Infinities, NaN and denormals are not modelled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from passes.ir import Array, DType, Value
from passes.manager import Builder

# What an int64 holds, with room to double it.
_BITS = 62


def _operator(op: str, reflected: bool = False) -> Callable[[Integer, Integer | int], Integer]:
    def apply(a: Integer, b: Integer | int) -> Integer:
        operands = a.value, b.value if isinstance(b, Integer) else a.build.constant(b, DType.INT64)
        return Integer(a.build, a.build.op(op, *(operands[::-1] if reflected else operands)))

    return apply


@dataclass(frozen=True)
class Integer:
    """An int64 value whose operators add nodes."""

    build: Builder
    value: Value

    __add__, __mul__, __floordiv__ = _operator("AddV2"), _operator("Mul"), _operator("FloorDiv")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    at_least, at_most = _operator("Maximum"), _operator("Minimum")

    def clip(self, low: int, high: int) -> Integer:
        return self.at_least(low).at_most(high)


@dataclass(frozen=True)
class Format:
    """A number is its mantissa, of `digits` bits, times 2 ** (its exponent - `bias`)."""

    digits: int
    bias: int

    def from_integer(self, x: Integer) -> Integer:
        bits = max(32, self.digits)
        return self._pack(x, self.bias, bits, most_missing=bits - 1)

    def to_integer(self, x: Integer, rounding: str) -> Integer:
        """`rounding` is the op: Floor, Ceil, Round, Rint, or Cast, which truncates."""
        sign, mantissa, exponent = self._unpack(x)
        top, unit = mantissa * _power(exponent - self.bias, 7), _power(self.bias - exponent, self.digits + 2)
        if rounding in ("Floor", "Ceil"):
            return (sign * top + (unit - 1 if rounding == "Ceil" else 0)) // unit
        return sign * (top // unit if rounding == "Cast" else _nearest(top, unit))

    def convert(self, x: Integer, source: Format) -> Integer:
        sign, mantissa, exponent = source._unpack(x)
        added = max(self.digits - source.digits, 0)
        exponent += self.bias - source.bias - added
        return self._pack(sign * mantissa * 2**added, exponent, source.digits + added, most_missing=0)

    def multiply(self, a: Integer, b: Integer) -> Integer:
        (sign_a, first, exponent_a), (sign_b, second, exponent_b) = self._unpack(a), self._unpack(b)
        if 2 * self.digits < _BITS:
            product, dropped = first * second, 0
        else:
            # By halves. The lowest bit of the result says whether any bit was dropped.
            half, dropped = 2**26, 47
            (high_a, low_a), (high_b, low_b) = _split(first, half), _split(second, half)
            carry, lowest = _split(low_a * low_b, half)
            middle, low = _split(high_a * low_b + low_a * high_b + carry, 2**22)
            product = (high_a * high_b * 16 + middle) * 2 + (low + lowest).at_most(1)
        exponent = exponent_a + exponent_b + (dropped - self.bias)
        return self._pack(sign_a * sign_b * product, exponent, 2 * self.digits - dropped, most_missing=1)

    def divide(self, a: Integer, b: Integer) -> Integer:
        (sign_a, rest, exponent_a), (sign_b, divisor, exponent_b) = self._unpack(a), self._unpack(b)
        places, stride = self.digits + 2, _BITS - self.digits
        quotient = rest * 0
        for done in range(0, places, stride):
            scale = 2 ** min(stride, places - done)
            digit, rest = _split(rest * scale, divisor)
            quotient = quotient * scale + digit
        # The lowest bit says whether there is a remainder, which breaks a false tie.
        quotient = sign_a * sign_b * (quotient * 2 + rest.at_most(1))
        return self._pack(
            quotient, exponent_a - exponent_b + (self.bias - places - 1), places + 2, most_missing=1
        )

    def add(self, a: Integer, b: Integer) -> Integer:
        terms = self._unpack(a), self._unpack(b)
        highest, aligned = terms[0][2].at_least(terms[1][2]), []
        for sign, mantissa, exponent in terms:
            # Three guard bits, and one that says whether any bit was dropped.
            kept, dropped = _split(mantissa * 8, _power(highest - exponent, self.digits + 3))
            aligned.append(sign * (kept * 2 + dropped.at_most(1)))
        return self._pack(aligned[0] + aligned[1], highest - 4, self.digits + 5, most_missing=self.digits + 4)

    def subtract(self, a: Integer, b: Integer) -> Integer:
        return self.add(a, 0 - b)

    def _unpack(self, x: Integer) -> tuple[Integer, Integer, Integer]:
        sign, one = x.clip(-1, 1), 2 ** (self.digits - 1)
        exponent, fraction = _split(x * sign, one)
        return sign, fraction + one, exponent

    def _pack(self, x: Integer, exponent: Integer | int, bits: int, most_missing: int) -> Integer:
        """Rounds x * 2 ** (exponent - bias). A nonzero x has `bits` bits, or up to `most_missing` fewer."""
        sign = x.clip(-1, 1)
        magnitude = (x * sign).clip(0, 2**bits)
        for step in _steps(most_missing):
            is_short = 1 - (magnitude // 2 ** (bits - step)).at_most(1)
            magnitude += magnitude.at_most(2 ** (bits - step)) * is_short * (2**step - 1)
            exponent = exponent - is_short * step
        # A mantissa that rounds up to the next power of two carries into the exponent.
        mantissa = _nearest(magnitude, 2 ** (bits - self.digits)) if bits > self.digits else magnitude
        return sign * (mantissa + (exponent + (bits - self.digits - 1)) * (1 << self.digits - 1))


FORMATS = {DType.FLOAT32: Format(24, 150), DType.FLOAT64: Format(53, 1075)}


def encode(array: Array) -> Array:
    return np.asarray(np.abs(array).view(f"i{array.itemsize}") * np.sign(array).astype(np.int64))


def with_provable_sign(x: Integer) -> Integer:
    """The same value, in a form that builds as a size.

    TensorRT drops a clamp that the range of shapes makes idle, and its compiler then cannot prove that a size
    is not negative. These two clamps are never idle, since the parity decides which one acts.
    """
    flipped = x * (_split(x, 2)[1].at_most(1) * 2 - 1)
    return (flipped.at_least(0) + (0 - flipped).at_least(0)) * (x.clip(-1, 0) * 2 + 1)


def _split(x: Integer, unit: Integer | int) -> tuple[Integer, Integer]:
    """As `divmod`. The bound changes nothing, but TensorRT must be able to prove that no divisor is 0."""
    quotient = x // unit
    return quotient, (x - quotient * unit).at_least(0)


def _nearest(top: Integer, unit: Integer | int) -> Integer:
    _, is_odd = _split(top // unit, 2)
    return (top * 2 + is_odd + (unit - 1)) // (unit * 2)


def _steps(most: int) -> list[int]:
    return [2**power for power in reversed(range(most.bit_length()))]


def _power(exponent: Integer, most: int) -> Integer:
    """2 ** exponent, which is first clipped to between 0 and `most`."""
    rest, factors = exponent.clip(0, most), []
    for step in _steps(most):
        bit, rest = _split(rest, step)
        factors.append(bit * (2**step - 1) + 1)
    power: Integer = functools.reduce(lambda a, b: a * b, factors)
    return power
