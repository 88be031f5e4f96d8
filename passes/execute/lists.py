"""Steps for TensorFlow's TensorLists. An item stays where it is, on the host or on a GPU."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from passes.execute.schedule import Run
from passes.ir import Array, Node
from passes.ops.registry import Table, require

# Takes the node, the Run and the node's inputs, and gives the outputs.
list_op: Table[Callable[..., Sequence[Any]]] = Table()


@dataclasses.dataclass(frozen=True)
class TensorList:
    """An item that was never written is None. In `element_shape`, -1 is a size and None a rank not known."""

    items: tuple[Any, ...]
    element_shape: tuple[int, ...] | None
    capacity: int = -1

    def holding(self, items: Sequence[Any]) -> "TensorList":
        return TensorList(tuple(items), self.element_shape, self.capacity)

    def admit(self, item: Any) -> Any:
        _merged(self.element_shape, item.shape)
        return item


def _integers(run: Run, array: Any) -> Any:
    return run.to_host([array])[0].tolist()


def _shape(run: Run, array: Any) -> tuple[int, ...] | None:
    return tuple(_integers(run, array)) if array.shape else None


def _merged(a: tuple[int, ...] | None, b: tuple[int, ...] | None) -> tuple[int, ...] | None:
    if a is None or b is None:
        return b if a is None else a
    fits = len(a) == len(b) and all(m == n or -1 in (m, n) for m, n in zip(a, b))
    require(fits, "an item has the wrong shape")
    return tuple(map(max, a, b))


def _zeros(node: Node, items: TensorList, asked: tuple[int, ...] | None) -> Array:
    """What an item that was never written reads as."""
    shape = _merged(items.element_shape, asked)
    if shape is None or -1 in shape:
        for item in items.items:
            shape = shape if item is None else _merged(shape, item.shape)
    require(shape is not None and -1 not in shape, "the shape of an unwritten item is unknown")
    dtype = node.attr("element_dtype").numpy
    return np.full(shape or (), b"" if dtype.kind == "O" else 0, dtype)


def _stacked(node: Node, run: Run, items: TensorList, chosen: Sequence[Any], shape: Any) -> list[Array]:
    if chosen and not any(item is None for item in chosen):
        return [np.stack(run.to_host(chosen))]
    zeros = _zeros(node, items, _shape(run, shape))
    rows = [zeros if item is None else item for item in chosen]
    return [np.stack(run.to_host(rows)) if rows else zeros[None][:0]]


def _rows(run: Run, tensor: Any) -> list[Array]:
    (array,) = run.to_host([tensor])
    return [array[index, ...] for index in range(len(array))]


@list_op("EmptyTensorList")
def empty(node: Node, run: Run, shape: Any, capacity: Any) -> list[TensorList]:
    return [TensorList((), _shape(run, shape), _integers(run, capacity))]


@list_op("TensorListReserve")
def reserve(node: Node, run: Run, shape: Any, count: Any) -> list[TensorList]:
    require((length := _integers(run, count)) >= 0, "the length is negative")
    return [TensorList((None,) * length, _shape(run, shape))]


@list_op("TensorListFromTensor")
def from_tensor(node: Node, run: Run, tensor: Any, shape: Any) -> list[TensorList]:
    _merged(declared := _shape(run, shape), tensor.shape[1:])
    return [TensorList(tuple(_rows(run, tensor)), declared)]


@list_op("TensorListLength")
def length(node: Node, run: Run, items: TensorList) -> list[Array]:
    return [np.array(len(items.items), np.int32)]


@list_op("TensorListElementShape")
def element_shape(node: Node, run: Run, items: TensorList) -> list[Array]:
    return [np.array(-1 if items.element_shape is None else items.element_shape, node.output.dtype.numpy)]


@list_op("TensorListGetItem")
def get_item(node: Node, run: Run, items: TensorList, index: Any, shape: Any) -> list[Any]:
    require(0 <= (at := _integers(run, index)) < len(items.items), "the index is out of range")
    return [_zeros(node, items, _shape(run, shape)) if items.items[at] is None else items.items[at]]


@list_op("TensorListSetItem")
def set_item(node: Node, run: Run, items: TensorList, index: Any, item: Any) -> list[TensorList]:
    at, written = _integers(run, index), list(items.items)
    if node.attr("resize_if_index_out_of_bounds", False):
        written += [None] * (at + 1 - len(written))
    require(0 <= at < len(written), "the index is out of range")
    written[at] = items.admit(item)
    return [items.holding(written)]


@list_op("TensorListPushBack")
def push_back(node: Node, run: Run, items: TensorList, item: Any) -> list[TensorList]:
    require(len(items.items) != items.capacity, "the list is full")
    return [items.holding([*items.items, items.admit(item)])]


@list_op("TensorListPopBack")
def pop_back(node: Node, run: Run, items: TensorList, shape: Any) -> list[Any]:
    last = get_item(node, run, items, np.array(len(items.items) - 1), shape)
    return [items.holding(items.items[:-1]), *last]


@list_op("TensorListResize")
def resize(node: Node, run: Run, items: TensorList, size: Any) -> list[TensorList]:
    require((count := _integers(run, size)) >= 0, "the length is negative")
    return [items.holding([*items.items, *[None] * count][:count])]


@list_op("TensorListStack")
def stack(node: Node, run: Run, items: TensorList, shape: Any) -> list[Array]:
    require(node.attr("num_elements") in (-1, len(items.items)), "the list has another length")
    return _stacked(node, run, items, items.items, shape)


@list_op("TensorListGather")
def gather(node: Node, run: Run, items: TensorList, indices: Any, shape: Any) -> list[Array]:
    require(min(positions := _integers(run, indices), default=0) >= 0, "an index is negative")
    return _stacked(node, run, items, [items.items[at] for at in positions], shape)


@list_op("TensorListConcatV2")
def concatenate(node: Node, run: Run, items: TensorList, shape: Any, leading: Any) -> list[Array]:
    require(items.items and not any(item is None for item in items.items), "an item was never written")
    parts = run.to_host(items.items)
    return [np.concatenate(parts), np.array([len(part) for part in parts], np.int64)]


@list_op("TensorListScatterIntoExistingList")
def scatter_into(node: Node, run: Run, items: TensorList, tensor: Any, indices: Any) -> list[TensorList]:
    require(min(positions := _integers(run, indices), default=0) >= 0, "an index is negative")
    written = [*items.items, *[None] * (max(positions, default=-1) + 1 - len(items.items))]
    for at, row in zip(positions, _rows(run, tensor), strict=True):
        written[at] = row
    return [items.holding(written)]


@list_op("TensorListScatter", "TensorListScatterV2")
def scatter(
    node: Node, run: Run, tensor: Any, indices: Any, shape: Any, count: Any = None
) -> list[TensorList]:
    size = -1 if count is None else _integers(run, count)
    (items,) = scatter_into(node, run, TensorList((None,) * size, _shape(run, shape)), tensor, indices)
    require(size in (-1, len(items.items)), "an index is out of range")
    return [items]
