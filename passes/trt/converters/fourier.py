"""Fourier transforms as matrix products, since TensorRT has no such layer."""

import math

import numpy as np

from passes.ir import DType, Node
from passes.trt.converters.complex_numbers import COMPLEX, Complex
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import Arithmetic, converter, require

_AXES = {"": 1, "2D": 2, "3D": 3}
# A longer transform is split in two, because its matrix grows with the square of its length.
_MAX_DIRECT, _MAX_PRIME = 512, 2048
_MAX_FLOAT16 = 65504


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
        sizes = [x.static_size(axis, "the length of the transform") for axis in axes]
    else:
        sizes = lengths.constant("the length of the transform").tolist()
    require(len(sizes) == len(axes) and min(sizes) > 0, "the lengths are malformed")
    last, half, sign = sizes[-1], sizes[-1] // 2 + 1, 1 if "I" in kind else -1

    z, read = Complex.of(x), [*sizes[:-1], half if kind == "IR" else last]
    for axis, count in zip(axes, read):
        require((x.shape[axis] or count) >= count, "the input is shorter than the transform")
        z = z.apply(lambda part: net.slice_axis(part, axis, 0, count))  # noqa: B023
    if kind != "IR":
        z = discrete_transform(z, last, half if kind == "R" else last, sign)
    for axis, size in zip(axes, sizes[:-1]):
        z = _swapped(discrete_transform(_swapped(z, axis), size, size, sign), axis)
    if kind == "IR":
        # Each frequency but the first and Nyquist's also stands for its mirror image.
        weights = net.constant(np.where(2 * np.arange(half) % last == 0, 1, 2) / math.prod(sizes), np.float32)
        return discrete_transform(z.apply(lambda part: part * weights), last, last, sign).real
    return z.apply(lambda part: part / math.prod(sizes)) if kind == "I" else z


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
    net, weights = x.net, matrix.constant("the matrix")
    if x.rank == 1:
        return net.squeeze(precise_product(net.expand_dims(x, [0]), matrix), [0])
    clipped = net.binary("MAX", net.binary("MIN", x, _MAX_FLOAT16), -_MAX_FLOAT16)
    head, weights_head = net.cast(net.cast(clipped, np.float16), np.float32), weights.astype(np.float16)
    stacked = np.concatenate([weights_head, weights, weights - weights_head], dtype=np.float32)
    return net.matmul(net.concat([head, x - head, head], -1), net.constant(stacked))
