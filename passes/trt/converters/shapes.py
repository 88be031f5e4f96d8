"""Ops that read a shape, or give the same elements another."""

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import ANY_TYPE, Arithmetic, converter, require


@converter("Identity", "Snapshot", "StopGradient", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def identity(net: Net, node: Node, x: Operand) -> Operand:
    return x


@converter("Shape", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def shape(net: Net, node: Node, x: Operand) -> Operand:
    return net.vector(net.sizes(x))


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


@converter("Transpose", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def transpose(net: Net, node: Node, x: Operand, order: Operand) -> Operand:
    axes = [x.axis(axis) for axis in order.constant("the permutation").tolist()]
    require(sorted(axes) == list(range(x.rank)), "the order is not a permutation")
    return net.transpose(x, axes)
