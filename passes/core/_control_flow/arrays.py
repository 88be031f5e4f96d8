"""TensorArrays as TensorLists.

A TensorArray is a resource, whose ops are ordered by a float called the flow. Where that float passes
through every write that a reader must see, it can be the list itself.
"""

from collections.abc import Iterator

import numpy as np

from passes.core._control_flow.regions import require
from passes.core._functional import element_shape
from passes.ir import Array, DType, Graph, Node, ShapeAttr, Tensor, Value
from passes.ir.guards import guard_of
from passes.ir.semantics import is_protected
from passes.ir.traversal import ancestors
from passes.manager import Builder
from passes.ops.registry import PartialShape
from passes.ops.sizes import either_shape

# Each of these takes the handle first and the flow last.
_WRITE, _SCATTER, _SPLIT = _WRITERS = ("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")
_READ, _GATHER, _CONCAT, _SIZE = _READERS = (
    "TensorArrayReadV3",
    "TensorArrayGatherV3",
    "TensorArrayConcatV3",
    "TensorArraySizeV3",
)
_CARRIES_HANDLE = frozenset({"Identity", "Enter", "Switch"})
_CARRIES_FLOW = _CARRIES_HANDLE | {"Merge", "NextIteration", "Exit"}


def find_arrays(graph: Graph) -> Iterator["TensorArray"]:
    """Each is traced when its turn comes, as rewriting one may add readers to the flow of another."""
    return map(TensorArray, graph.find("TensorArrayV3"))


def _carried(start: Value, ops: frozenset[str]) -> dict[Value, None]:
    """A value, and what becomes of it as it passes through those ops."""
    found, pending = {start: None}, [start]
    for value in pending:
        for user, _ in value.uses:
            if user.op in ops:
                new = [each for each in _carrying_outputs(user) if each not in found]
                found.update(dict.fromkeys(new))
                pending += new
    return found


def _carrying_outputs(node: Node) -> list[Value]:
    return node.outputs[:1] if node.op == "Merge" else node.outputs


class TensorArray:
    """One array, with all the nodes that handle it."""

    rule = "tensor_array"

    def __init__(self, creation: Node) -> None:
        self.name, self._creation = creation.name, creation
        self._handles = _carried(creation.outputs[0], _CARRIES_HANDLE)
        self._flows = _carried(creation.outputs[1], _CARRIES_FLOW.union(_WRITERS))
        self._users = {user: None for value in (*self._handles, *self._flows) for user, _ in value.uses}
        self._writers = [node for node in self._users if node.op in _WRITERS]
        self._readers = [node for node in self._users if node.op in _READERS]
        self._carriers = [node for node in self._users if node.op in _CARRIES_FLOW]

    def declare_element_shape(self) -> bool:
        """Declare the sizes that all written elements share, for inference to use. True if that is news."""
        if not self._writers or not self._is_self_contained():
            return False
        written = ShapeAttr.of(either_shape([_written_shape(node) for node in self._writers])).dims
        declared = self._creation.attr("element_shape").dims
        if written is None or (declared is not None and len(declared) != len(written)):
            return False
        known = tuple(new if old is None else old for old, new in zip(declared or written, written))
        if known != declared:
            self._creation.set_attr("element_shape", ShapeAttr(known))
        return bool(known != declared)

    def rewrite(self) -> None:
        """Raises CannotRaise before any edit."""
        creation, graph = self._creation, self._creation.graph
        require(self._is_self_contained(), "its handle or its flow has other uses, as in a gradient")
        require(not any(map(is_protected, (creation, *self._users))), "it touches a TPU cluster")
        require(self._flow_holds_every_write(), "a write reaches a reader by other means than the flow")
        splits = [node for node in self._writers if node.op == _SPLIT]
        require(all(map(self._is_first_write, splits)), "it is split into after a write")
        stacks = [node for node in self._readers if node.op == _GATHER and self._is_stack(node)]
        unstacks = {node: self._size_unless_filled(node) for node in self._writers if self._is_unstack(node)}
        # A scatter past the end of a list puts the elements in other places.
        scatters = [node for node in self._writers if node.op == _SCATTER and node not in unstacks]
        require(not (scatters and creation.attr("dynamic_size")), "a scatter may make it grow")
        # Elements that were never written are zeros if their shape is known, but a list's concat skips them.
        shape = creation.attr("element_shape").dims
        is_uniform = creation.attr("identical_element_shapes") or (shape and shape[0] is not None)
        joins = [node for node in self._readers if node.op == _CONCAT and is_uniform]
        is_measured = any(node.outputs[1].is_used for node in joins)
        require(not is_measured, "the lengths that its concat gives are needed")

        grows, attrs = creation.attr("dynamic_size"), {"element_dtype": creation.attr("dtype")}
        for value in (*self._handles, *self._flows):
            value.dtype = DType.VARIANT
        for node in self._carriers:
            kept = {key: item for key, item in node.attrs.items() if key != "T" and key[0] != "_"}
            graph.rewrite(node, node.op, list(node.inputs), kept)
        for node in self._writers:
            _rewrite_writer(node, shape, grows)
        for node in self._readers:
            _rewrite_reader(node, shape)
        for user, position in list(creation.outputs[1].uses):
            user.set_input(position, creation.output)
        declared = _constant_beside(creation, element_shape(shape))
        graph.rewrite(creation, "TensorListReserve", [declared, creation.inputs[0]], attrs)
        for node in (creation, *self._carriers, *self._writers):
            # These no longer give the tensors that their names stood for.
            graph.rename(node, graph.unique_name(f"{node.name}/list"))
        for node, size in unstacks.items():
            _unstack(node, shape, size)
        for node in stacks:
            _stack(node)
        for node in joins:
            _join(node)

    def _is_self_contained(self) -> bool:
        """Whether the handle and the flow lead only to this array's own ops, and come only from them."""
        handles, flows = self._handles, self._flows
        if any(value.node.is_pinned for value in (*handles, *flows)):
            return False
        for node in self._users:
            own = [value in handles or value in flows for value in node.inputs]
            if node.op in (*_WRITERS, *_READERS):
                fits = node.inputs[0] in handles and node.inputs[-1] in flows and sum(own) == 2
                fits &= node.attrs.get("dtype", node.attrs.get("T")) in (None, self._creation.attr("dtype"))
            elif node.op == "Merge":
                fits = all(value in flows for value in node.inputs)
            else:
                fits = node.op in _CARRIES_FLOW and (node.output in handles or node.output in flows)
            if not fits:
                return False
        return True

    def _behind(self, node: Node) -> Iterator[Node]:
        """The nodes that the flow passes on its way to an op."""
        found, pending = {node.inputs[-1]}, [node.inputs[-1]]
        for value in pending:
            yield value.node
            new = [each for each in value.node.inputs if each in self._flows and each not in found]
            found.update(new)
            pending += new

    def _flow_holds_every_write(self) -> bool:
        # Each iteration would start again from the list that enters the loop.
        for writer in self._writers:
            if any(node.op == "Enter" and node.attr("is_constant") for node in self._behind(writer)):
                return False
        for reader in self._readers:
            unseen = set(self._writers).difference(self._behind(reader))
            if unseen and not unseen.isdisjoint(ancestors([reader])):
                return False
        return True

    def _is_first_write(self, writer: Node) -> bool:
        return not any(node.op in _WRITERS for node in self._behind(writer))

    def _is_unstack(self, writer: Node) -> bool:
        is_new = writer.inputs[-1].node is self._creation
        return writer.op == _SCATTER and is_new and _count(writer.inputs[1]) is not None

    def _size_unless_filled(self, unstack: Node) -> Value | None:
        """The length that the list is to have, unless that is the number of elements put in."""
        size = self._creation.inputs[0]
        return None if _is_count(size, unstack.inputs[1]) else size

    def _is_stack(self, gather: Node) -> bool:
        _, indices, flow = gather.inputs
        count = _count(indices)
        if isinstance(count, Value) and count.node.op == _SIZE and count.node.inputs[-1] is flow:
            return True
        return not self._creation.attr("dynamic_size") and _is_count(self._creation.inputs[0], indices)


def _count(indices: Value) -> Value | int | None:
    """The `n` for which they are `range(n)`."""
    if (known := indices.constant) is not None:
        return known.size if np.array_equal(known, np.arange(known.size)) else None
    if indices.node.op != "Range":
        return None
    start, limit, step = indices.node.inputs
    return limit if (start.elements, step.elements) == ((0,), (1,)) else None


def _is_count(size: Value, indices: Value) -> bool:
    count = _count(indices)
    elements = count.elements if isinstance(count, Value) else (count,)
    return count is size or (size.elements is not None and size.elements == elements)


def _written_shape(writer: Node) -> PartialShape:
    shape = writer.inputs[1 if writer.op == _SPLIT else 2].shape
    if writer.op == _WRITE or not shape:
        return shape if writer.op == _WRITE else None
    return shape[1:] if writer.op == _SCATTER else (None, *shape[1:])


def _constant_beside(node: Node, array: Array) -> Value:
    """A constant in the node's frame."""
    graph, tensor = node.graph, Tensor.of(array)
    anchors = [graph.anchor(node.inputs[-1])] if guard_of(node).frames else []
    attrs = {"value": tensor, "dtype": tensor.dtype}
    return graph.add("Const", (), attrs, name=f"{node.name}/constant", control_inputs=anchors).output


def _rewrite_writer(node: Node, shape: PartialShape, grows: bool) -> None:
    graph, (_, first, second, items) = node.graph, node.inputs
    if node.op == _WRITE:
        attrs = {"resize_if_index_out_of_bounds": True} if grows else {}
        graph.rewrite(node, "TensorListSetItem", [items, first, second], attrs)
    elif node.op == _SCATTER:
        graph.rewrite(node, "TensorListScatterIntoExistingList", [items, second, first])
    else:
        node.add_control_input(graph.anchor(items))
        graph.rewrite(node, "TensorListSplit", [first, _constant_beside(node, element_shape(shape)), second])


def _rewrite_reader(node: Node, shape: PartialShape) -> None:
    graph, (_, *index, items) = node.graph, node.inputs
    if node.op == _SIZE:
        graph.rewrite(node, "TensorListLength", [items])
        return
    if node.op == _GATHER and node.output.shape:
        shape = node.output.shape[1:]
    inputs = [items, *index, _constant_beside(node, element_shape(shape))]
    if node.op == _CONCAT:
        inputs.append(_constant_beside(node, np.zeros(0, np.int64)))
    op = {_READ: "TensorListGetItem", _GATHER: "TensorListGather", _CONCAT: "TensorListConcatV2"}[node.op]
    graph.rewrite(node, op, inputs, {"element_dtype": node.attr("dtype")})


def _unstack(scatter: Node, shape: PartialShape, size: Value | None) -> None:
    build, rows = Builder(scatter), scatter.inputs[1]
    items = build.op("TensorListFromTensor", rows, build.constant(element_shape(shape)))
    if size is not None:
        count = build.op("GatherV2", build.op("Shape", rows), build.constant(0), build.constant(0))
        items = build.op("TensorListResize", items, build.op("Maximum", size, count))
    scatter.graph.replace(scatter, items)


def _stack(gather: Node) -> None:
    (items, _, shape), count = gather.inputs, (gather.output.shape or (None,))[0]
    attrs = {"element_dtype": gather.output.dtype, "num_elements": count if isinstance(count, int) else -1}
    gather.graph.replace(gather, Builder(gather).op("TensorListStack", items, shape, **attrs))


def _join(concat: Node) -> None:
    build, (items, shape, _) = Builder(concat), concat.inputs
    stacked = build.op("TensorListStack", items, shape, element_dtype=concat.output.dtype)
    rest = build.op("Slice", build.op("Shape", stacked), build.constant([2]), build.constant([-1]))
    sizes = build.op("ConcatV2", build.constant([-1]), rest, build.constant(0))
    concat.graph.replace(concat, build.op("Reshape", stacked, sizes))
