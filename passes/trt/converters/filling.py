"""Ops that make a tensor from a few numbers."""

import numpy as np

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import ANY_TYPE, INTEGERS, Arithmetic, converter, require


@converter("Fill", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def fill(net: Net, node: Node, shape: Operand, value: Operand) -> Operand:
    return net.broadcast_to(net.reshape(value, []), net.as_sizes(shape, "the shape"))


@converter("ZerosLike", "OnesLike", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def fill_like(net: Net, node: Node, x: Operand) -> Operand:
    value = net.constant(node.op == "OnesLike", x.dtype)
    # Made in the layout of `x`, which it is likely to meet.
    held = net.broadcast_to(value, [net.size(x, axis) for axis in x.layout])
    return net.transpose(held, [x.position(axis) for axis in range(x.rank)])


@converter("Range", dtypes=INTEGERS, arithmetic=Arithmetic.NONE)
def count(net: Net, node: Node, start: Operand, limit: Operand, delta: Operand) -> Operand:
    require(node.output.dtype in INTEGERS, "the length of a floating range depends on rounding")
    (first,), (last,), (step,) = (net.as_sizes(x, "the range") for x in (start, limit, delta))
    return net.iota(net.maximum(-((first - last) // step), 0), start.dtype) * delta + start


@converter("LinSpace", arithmetic=Arithmetic.WIDE)
def evenly_spaced(net: Net, node: Node, start: Operand, stop: Operand, number: Operand) -> Operand:
    length = int(number.constant("the number of values").item())
    require(length > 0, "the number of values is not positive")
    fractions = np.linspace(0, 1, length)
    return start * net.constant(1 - fractions, start.dtype) + stop * net.constant(fractions, start.dtype)


@converter("OneHot", dtypes=ANY_TYPE)
def one_hot(net: Net, node: Node, indices: Operand, depth: Operand, on: Operand, off: Operand) -> Operand:
    # TensorRT's own layer leaves negative indices undefined.
    axis = node.attr("axis") % (indices.rank + 1)
    indices = net.cast(indices, np.int32) if indices.is_floating else indices
    classes = net.iota(net.as_sizes(depth, "the depth")[0], indices.dtype)
    classes = net.expand_dims(classes, range(1, indices.rank + 1 - axis))
    return net.where(net.equal(net.expand_dims(indices, [axis]), classes), on, off)


@converter("MatrixBandPart", dtypes=ANY_TYPE)
def band(net: Net, node: Node, x: Operand, lower: Operand, upper: Operand) -> Operand:
    require(x.rank >= 2, "the input is not a matrix")
    rows, columns = (net.iota(net.size(x, axis), lower.dtype) for axis in (-2, -1))
    below = net.expand_dims(rows, [1]) - columns
    return net.where((~(lower < 0) & (below > lower)) | (~(upper < 0) & (-below > upper)), 0, x)
