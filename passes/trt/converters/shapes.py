"""Ops that read a shape, or give the same elements another."""

import math

import numpy as np

from passes.ir import DType, Node
from passes.ops import traits
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import ANY_TYPE, INTEGERS, Arithmetic, converter, require


@converter(*traits.IDENTITY, dtypes=(*ANY_TYPE, DType.VARIANT), arithmetic=Arithmetic.NONE)
def identity(net: Net, node: Node, *operands: Operand) -> list[Operand]:
    return list(operands)


@converter("EnsureShape", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def ensure_shape(net: Net, node: Node, x: Operand) -> Operand:
    wanted = x.shape if (dims := node.attr("shape").dims) is None else dims
    is_proven = len(wanted) == x.rank and all(size in (None, actual) for size, actual in zip(wanted, x.shape))
    require(is_proven, "an engine cannot check a shape")
    return x


@converter("Shape", "ShapeN", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def shape(net: Net, node: Node, *operands: Operand) -> list[Operand]:
    return [net.vector(net.sizes(x)) for x in operands]


@converter("Size", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def size(net: Net, node: Node, x: Operand) -> Operand:
    return net.reshape(net.vector([math.prod(net.sizes(x))]), [])


@converter("Rank", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def rank(net: Net, node: Node, x: Operand) -> Operand:
    return net.constant(x.rank, np.int32)


@converter("BroadcastArgs", dtypes=INTEGERS, arithmetic=Arithmetic.NONE)
def broadcast_shapes(net: Net, node: Node, *shapes: Operand) -> Operand:
    lengths = [x.static_size(0, "a rank") for x in shapes]
    a, b = (net.pad(x, [(max(lengths) - length, 0)], fill=1) for x, length in zip(shapes, lengths))
    return net.where(net.equal(a, 1), b, a)


@converter("Reshape", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def reshape(net: Net, node: Node, x: Operand, shape: Operand) -> Operand:
    sizes = net.as_sizes(shape, "the shape")
    # Later layers need the sizes that inference knows, such as the channels, at build time.
    inferred = node.output.shape or sizes
    return net.reshape(x, [known if isinstance(known, int) else size for known, size in zip(inferred, sizes)])


@converter("Squeeze", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def squeeze(net: Net, node: Node, x: Operand) -> Operand:
    axes = [x.axis(axis) for axis in node.attr("squeeze_dims")]
    require(axes or None not in x.shape, "which axes have size 1 is not known before run time")
    return net.squeeze(x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@converter("ExpandDims", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def expand_dims(net: Net, node: Node, x: Operand, axis: Operand) -> Operand:
    position = axis.constant("the axis").item()
    require(-x.rank - 1 <= position <= x.rank, "the axis is out of range")
    return net.expand_dims(x, [position % (x.rank + 1)])


@converter("Transpose", "ConjugateTranspose", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def transpose(net: Net, node: Node, x: Operand, order: Operand) -> Operand:
    axes = [x.axis(axis) for axis in order.constant("the permutation").tolist()]
    require(sorted(axes) == list(range(x.rank)), "the order is not a permutation")
    return net.transpose(x, axes)
