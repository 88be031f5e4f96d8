"""Fourier transforms as matrix products, since TensorRT has no such layer."""

import functools
import math
from typing import cast

import numpy as np

from passes.ir import DType, Node
from passes.trt.converters.complex_numbers import COMPLEX, Complex
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import Arithmetic, converter, require

_AXES = {"": 1, "2D": 2, "3D": 3}
# A longer transform is split in two, because its matrix grows with the square of its length.
_MAX_DIRECT, _MAX_PRIME = 512, 2048
_MAX_FLOAT16 = 65504
_LENGTH = "the length of the transform"


@converter(
    *(f"{name}{suffix}" for name in ("FFT", "IFFT", "RFFT", "IRFFT") for suffix in _AXES),
    dtypes=COMPLEX,
    arithmetic=Arithmetic.WIDE,
)
def transform(net: Net, node: Node, x: Operand, lengths: Operand | None = None) -> Operand:
    require(node.inputs[0].dtype in (DType.FLOAT32, *COMPLEX), f"it computes in {node.inputs[0].dtype}")
    kind, _, suffix = node.op.partition("FFT")
    axes = range(x.rank - _AXES[suffix], x.rank)
    require(axes.start >= 0, "the rank is too low")
    if lengths is None:
        # A leading axis may be dynamic, as FNet's sequence is. A signal could be too long for one matrix.
        sizes = [*net.sizes(Complex.of(x).real)[axes.start : -1], x.static_size(-1, _LENGTH)]
    else:
        sizes = lengths.constant(_LENGTH).tolist()
        require(len(sizes) == len(axes) and min(sizes) > 0, "the lengths are malformed")
    last, sign = cast(int, sizes[-1]), 1 if "I" in kind else -1
    z, half, total = Complex.of(x), last // 2 + 1, net.cast(net.vector([math.prod(sizes)]), np.float32)

    for axis, count in zip(axes, [*sizes[:-1], half if kind == "IR" else last]):
        if isinstance(count, int):
            require((x.shape[axis] or count) >= count, "the input is shorter than the transform")
            z = z.apply(functools.partial(net.slice_axis, axis=axis, start=0, size=count))
    if kind != "IR":
        z = discrete_transform(z, last, half if kind == "R" else last, sign)
    for axis, size in zip(axes, sizes[:-1]):
        z = _swapped(z, axis)
        if isinstance(size, int):
            z = _swapped(discrete_transform(z, size, size, sign), axis)
        else:
            z = _swapped(z.times(_computed_roots(net, size, sign), precise_product), axis)
    if kind == "IR":
        # Each frequency but the first and Nyquist's also stands for its mirror image.
        weights = net.constant(np.where(2 * np.arange(half) % last == 0, 1, 2), np.float32) / total
        return discrete_transform(z.apply(lambda part: part * weights), last, last, sign).real
    return z.apply(lambda part: part / total) if kind == "I" else z


def _swapped(z: Complex, axis: int) -> Complex:
    """With that axis and the last one exchanged."""
    order = list(range(z.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return z.apply(lambda part: z.net.transpose(part, order))


def _roots(net: Net, rows: int, columns: int, length: int, sign: int) -> Complex:
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    roots = np.exp(sign * 2j * np.pi * turns)
    # Exact zeros keep the phase of a real coefficient at 0 or pi.
    return Complex.of(net.constant(np.round(roots, 12) + 0))


def _computed_roots(net: Net, length: Operand, sign: int) -> Complex:
    steps = net.iota(length, np.int64)
    products = net.expand_dims(steps, [1]) * steps
    turns = net.cast(products - products // length * length, np.float32) / net.cast(length, np.float32)
    return Complex(*(net.unary(name, turns * (sign * 2 * math.pi)) for name in ("COS", "SIN")))


def discrete_transform(z: Complex, length: int, count: int, sign: int) -> Complex:
    """The first `count` coefficients of the unscaled transform along the last axis, padded to `length`."""
    net = z.net
    *batch, given = net.sizes(z.real)
    assert isinstance(given, int)
    inner = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if length <= _MAX_DIRECT or inner == 1:
        require(length <= _MAX_PRIME, f"its length has a prime factor above {_MAX_PRIME}")
        return z.times(_roots(net, given, count, length, sign), precise_product)

    # One step of Cooley and Tukey's algorithm.
    outer, rows = length // inner, math.prod(batch)
    z = z.apply(lambda part: net.pad(net.reshape(part, [rows, given]), [(0, 0), (0, length - given)]))
    z = _swapped(z.apply(lambda part: net.reshape(part, [rows, outer, inner])), 1)
    z = discrete_transform(z, outer, outer, sign).times(_roots(net, inner, outer, length, sign))
    z = _swapped(discrete_transform(_swapped(z, 1), inner, inner, sign), 1)
    return z.apply(lambda part: net.slice_axis(net.reshape(part, [*batch, length]), -1, 0, count))


def precise_product(x: Operand, matrix: Operand) -> Operand:
    """TF32 would bury whatever is 60 dB below a frame's peak, and TensorRT-RTX may use it although it is off.

    So each factor is split into a head that TF32 holds exactly, and the rest.
    """
    net = x.net
    if x.rank == 1:
        return net.squeeze(precise_product(net.expand_dims(x, [0]), matrix), [0])
    head, rest = _split(_unfused(x))
    matrix_head, matrix_rest = _split(matrix)
    rows = [matrix_head, matrix, matrix_rest]
    arrays = [each.array for each in rows if each.array is not None]
    stacked = net.constant(np.concatenate(arrays)) if arrays else net.concat(rows, 0)
    return _unfused(net.matmul(net.concat([head, rest, head], -1), stacked))


def _unfused(x: Operand) -> Operand:
    known = [axis for axis, size in enumerate(x.shape) if size is not None]
    return x.net.copied(x, known[-1]) if x.array is None and workarounds.CHAINED_PRODUCTS.applies else x


def _split(x: Operand) -> tuple[Operand, Operand]:
    """float16 has as many digits as TF32."""
    net = x.net
    if x.array is not None:
        rounded = x.array.astype(np.float16).astype(np.float32)
        return net.constant(rounded), net.constant(x.array - rounded)
    clipped = net.binary("MAX", net.binary("MIN", x, _MAX_FLOAT16), -_MAX_FLOAT16)
    head = net.cast(net.cast(clipped, np.float16), np.float32)
    return head, x - head
