"""Ops that make a tensor from a few numbers."""

import functools

import numpy as np

from passes.ir import DType, Node, Value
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
    dtype = node.output.dtype
    require(dtype in (*INTEGERS, DType.FLOAT32), f"it computes in {dtype}")
    bounds = (start, limit, delta)
    integers = bounds if dtype in INTEGERS else map(functools.partial(_whole, net), bounds, node.inputs)
    (first,), (last,), (step,) = (net.as_sizes(x, "the range") for x in integers)
    start, delta = (net.cast(x, dtype.numpy) for x in (start, delta))
    return net.iota(net.maximum(-((first - last) // step), 0), dtype.numpy) * delta + start


def _whole(net: Net, x: Operand, value: Value) -> Operand:
    """The integer behind a bound of a floating range. TensorRT cannot derive a size from a float."""
    if x.array is not None and abs(x.array.item()) <= 2**24 and float(x.array.item()).is_integer():
        return net.cast(x, np.int64)
    if x.cast_from is not None and not x.cast_from.is_floating:
        return x.cast_from
    # An engine gets its own copy of the cast, as of all arithmetic on sizes.
    is_cast = net.is_trial and value.node.op == "Cast" and value.node.inputs[0].dtype in INTEGERS
    require(is_cast, "the length of a floating range depends on rounding, unless its bounds are integers")
    return net.stand_in(x)


@converter("LinSpace", arithmetic=Arithmetic.WIDE)
def evenly_spaced(net: Net, node: Node, start: Operand, stop: Operand, number: Operand) -> Operand:
    length = int(number.constant("the number of values").item())
    require(length > 0, "the number of values is not positive")
    fractions = np.linspace(0, 1, length)
    between = start + (stop - start) * net.constant(fractions, start.dtype)
    # The ends are exact, even if the other is infinite.
    return net.where(
        net.constant(fractions == 0), start, net.where(net.constant(fractions == 1), stop, between)
    )


@converter("OneHot", dtypes=ANY_TYPE)
def one_hot(net: Net, node: Node, indices: Operand, depth: Operand, on: Operand, off: Operand) -> Operand:
    # TensorRT's own layer leaves negative indices undefined.
    axis = node.attr("axis") % (indices.rank + 1)
    indices = net.cast(indices, np.int32) if indices.is_floating else indices
    classes = net.iota(net.as_sizes(depth, "the depth")[0], indices.dtype)
    classes = net.expand_dims(classes, range(1, indices.rank + 1 - axis))
    return net.where(net.equal(net.expand_dims(indices, [axis]), classes), on, off)
