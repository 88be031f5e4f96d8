"""TensorLists of a fixed length, whose elements all have one shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passes.ir import DType, Node
from passes.trt.converters.gathering import clamped, require_in_range
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.precision import FLOAT32, narrow_type
from passes.trt.network.registry import ANY_TYPE, Arithmetic, Unsupported, converter, require


class TensorList(Operand):
    """Held as its elements stacked along a first axis, or as nothing until one is written."""

    def __init__(
        self, net: Net, length: Size, stacked: Operand | None = None, declared: Operand | None = None
    ) -> None:
        super().__init__(net, np.dtype(object), (), (), None)
        self.length = length
        self.stacked = stacked
        # The shape that the graph declares for an element.
        self.declared = declared
        # In a counted loop that does not change it: that loop, the rows to iterate over, and its counters.
        self.loop: Any = None
        self.rows: Operand | None = None
        self.trip_numbers: Sequence[Operand] = ()
        # Whether it stands for the one element that a trip of a counted loop writes.
        self.is_row = False

    def holding(self, stacked: Operand) -> TensorList:
        return TensorList(self.net, self.length, stacked)

    def contents(self, dtype: DType) -> Operand:
        """The stacked elements; those never written are zero."""
        if self.stacked is not None:
            return self.stacked
        shape = None if self.declared is None else self.declared.array
        if shape is None or shape.ndim != 1 or (shape < 0).any() or dtype not in ANY_TYPE:
            raise Unsupported("it reads a list that is still empty, and whose elements have no known shape")
        zero = self.net.constant(0, np.float32 if dtype is DType.UINT8 else dtype.numpy)
        return self.net.broadcast_to(zero, [self.length, *shape.tolist()])

    def resized(self, length: Size) -> TensorList:
        """Cut short, or filled up with zeros."""
        if self.stacked is None:
            return TensorList(self.net, length, declared=self.declared)
        sizes = [length, *self.net.sizes(self.stacked)[1:]]
        return TensorList(
            self.net, length, self.net.slice(self.stacked, [0] * len(sizes), sizes, mode="FILL")
        )

    def zeros_like(self, x: Operand) -> Operand:
        """Contents whose elements have the type and shape of the rows of `x`."""
        net = self.net
        return net.broadcast_to(net.constant(0, x.dtype), [self.length, *net.sizes(x)[1:]])


@converter("TensorListReserve", arithmetic=Arithmetic.NONE)
def reserve(net: Net, node: Node, element_shape: Operand, length: Operand) -> Operand:
    return TensorList(net, net.as_sizes(length, "the list's length")[0], declared=element_shape)


@converter("TensorListFromTensor", arithmetic=Arithmetic.NONE)
def from_tensor(net: Net, node: Node, x: Operand, element_shape: Operand) -> Operand:
    return TensorList(net, net.size(x, 0), x)


@converter("TensorListLength", arithmetic=Arithmetic.NONE)
def length_of(net: Net, node: Node, items: TensorList) -> Operand:
    return net.reshape(net.vector([items.length]), [])


@converter("TensorListResize", arithmetic=Arithmetic.NONE)
def resize(net: Net, node: Node, items: TensorList, length: Operand) -> Operand:
    return items.resized(net.as_sizes(length, "the list's length")[0])


@converter("TensorListScatterIntoExistingList", arithmetic=Arithmetic.NONE)
def scatter(net: Net, node: Node, items: TensorList, rows: Operand, indices: Operand) -> Operand:
    positions = indices.constant("the list of indices").tolist()
    require(len(set(positions)) == len(positions) and min(positions) >= 0, "an index repeats or is negative")
    require(isinstance(items.length, int) and max(positions) < items.length, "the list may grow")
    return _put(net, items, indices, rows)


@converter("TensorListStack", arithmetic=Arithmetic.NONE)
def stack(net: Net, node: Node, items: TensorList, element_shape: Operand) -> Operand:
    return items.contents(node.output.dtype)


@converter("TensorListGetItem", "TensorListGather", arithmetic=Arithmetic.NONE)
def read(net: Net, node: Node, items: TensorList, index: Operand, element_shape: Operand) -> Operand:
    stacked = items.contents(node.output.dtype)
    if items.rows is not None and index in items.trip_numbers:
        return _iterate(net, items.loop, items.rows)
    require_in_range(index, stacked.shape[:1])
    return net.take(stacked, index, 0)


def _iterate(net: Net, loop: Any, stacked: Operand) -> Operand:
    def element_of(x: Operand) -> Operand:
        return net.result(net.named(loop.add_iterator(net.tensor(x), 0, False)))

    if net.is_in_branch:
        # TensorRT does not build an iterator straight over an input of a conditional.
        stacked = net.result(net.add("identity", net.held(stacked)), stacked.layout)
    element, low = element_of(stacked), narrow_type(net.precision)
    if stacked.dtype == FLOAT32 != low and workarounds.CAST_IN_LOOP.applies:
        element.casts[low] = element_of(net.cast(stacked, low))
    return element


@converter("TensorListSetItem", arithmetic=Arithmetic.NONE)
def write(net: Net, node: Node, items: TensorList, index: Operand, item: Operand) -> Operand:
    require(items.is_row or not grows(node), "the list may grow")
    return _put(net, items, index, net.expand_dims(item, [0]))


def grows(write: Node) -> bool:
    return bool(write.attr("resize_if_index_out_of_bounds", False))


def _put(net: Net, items: TensorList, indices: Operand, rows: Operand) -> TensorList:
    if items.length == 1:
        return items.holding(rows)
    stacked = items.stacked if items.stacked is not None else items.zeros_like(rows)
    require(stacked.shape[1:] == rows.shape[1:], "the elements of the list may differ in shape")
    if stacked.dtype != rows.dtype:
        stacked, rows = net.cast(stacked, np.float32), net.cast(rows, np.float32)
    positions = clamped(net, net.reshape(indices, [-1, 1]), [items.length])
    tensors = map(net.tensor, (stacked, positions, rows))
    return items.holding(net.result(net.add("scatter", *tensors, net.trt.ScatterMode.ND)))
