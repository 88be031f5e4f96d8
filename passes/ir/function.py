"""A function of the library: a graph with arguments and results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from passes.ir.attrs import ShapeAttr
from passes.ir.dtypes import DType
from passes.ir.graph import Graph
from passes.ir.node import Node, Value
from passes.ir.schema import message_class
from passes.ir.semantics import ARG, CONTROL_RET, RETVAL
from passes.ir.text import function_lines

if TYPE_CHECKING:
    from passes.ir.model import Model

_ArgDef = message_class("tensorflow.OpDef.ArgDef")


class Function(Graph):
    """Arguments are `_Arg` nodes and results are read by `_Retval` nodes, so edits need no special cases.

    Changing the arguments or results does not update the callers.
    """

    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model, name)
        self.attrs: dict[str, Any] = {}
        self.argument_nodes: list[Node] = []
        self.result_nodes: list[Node] = []
        # Has a control edge from each node that must run even if no result needs it.
        self.control_ret = self.insert(Node(self, CONTROL_RET, CONTROL_RET, {}, ()))
        self.control_ret.is_pinned = True
        # The FunctionDef that it was read from, less its body, serialized.
        self.extra = b""
        self.effects_summary: tuple[int, bool, list[str]] | None = None

    def __len__(self) -> int:
        """The nodes that a file would hold, which has none for the boundary."""
        return len(self._nodes) - len(self.argument_nodes) - len(self.result_nodes) - 1

    def __str__(self) -> str:
        return "\n".join(function_lines(self))

    @property
    def arguments(self) -> list[Value]:
        """The values that callers pass, in order."""
        return [node.output for node in self.argument_nodes]

    @property
    def results(self) -> list[Value]:
        """The values that it returns, in order."""
        return [node.inputs[0] for node in self.result_nodes]

    @property
    def body(self) -> list[Node]:
        """The nodes between the arguments and the results."""
        return [node for node in self if node.op not in (ARG, RETVAL, CONTROL_RET)]

    def add_argument(self, dtype: DType, shape: ShapeAttr | None = None, name: str = "input") -> Value:
        """Append an argument. A shape is a promise about every call."""
        attrs: dict[str, Any] = {"T": dtype} if shape is None else {"T": dtype, "_output_shapes": (shape,)}
        node = self.insert(Node(self, self.unique_name(name), ARG, attrs, [dtype]))
        self.argument_nodes.append(node)
        if "_input_shapes" in self.attrs:
            self.attrs["_input_shapes"] += (shape or ShapeAttr(None),)
        self.touch(node)
        return node.output

    def set_argument_shape(self, argument: Node, shape: ShapeAttr) -> None:
        """Promise that every call passes this shape."""
        argument.set_attr("_output_shapes", (shape,))
        if shapes := self.attrs.get("_input_shapes"):
            position = self.argument_nodes.index(argument)
            self.attrs["_input_shapes"] = (*shapes[:position], shape, *shapes[position + 1 :])

    def argument_handle(self, argument: Node) -> tuple[DType, ShapeAttr] | None:
        """The type and shape that an argument declares for what it holds."""
        held = _ArgDef.FromString(argument.extra).handle_data
        return (DType(held[0].dtype), ShapeAttr.from_proto(held[0].shape)) if len(held) == 1 else None

    def set_argument_handle(self, argument: Node, dtype: DType, shape: ShapeAttr) -> None:
        """Promise that every call passes a variable of this type and shape."""
        declared = _ArgDef.FromString(argument.extra)
        del declared.handle_data[:]
        shape.write(declared.handle_data.add(dtype=dtype).shape)
        argument.extra = declared.SerializeToString(deterministic=True)
        self.touch(argument)

    def remove_argument(self, position: int) -> None:
        self.remove(self.argument_nodes[position])
        del self.argument_nodes[position]
        if shapes := self.attrs.get("_input_shapes"):
            self.attrs["_input_shapes"] = shapes[:position] + shapes[position + 1 :]

    def add_result(self, value: Value, name: str = "output") -> None:
        """Append a result."""
        taken = {node.attrs["name"] for node in self.result_nodes} | {
            node.name for node in self.argument_nodes
        }
        while name in taken:
            name = f"{name}_{len(self.result_nodes)}"
        attrs = {"T": value.dtype, "name": name}
        node = self.insert(Node(self, self.unique_name(f"{RETVAL}/{name}"), RETVAL, attrs, ()))
        node.connect([value])
        self.result_nodes.append(node)
        self.touch(node)

    def remove_result(self, position: int) -> None:
        self.remove(self.result_nodes.pop(position))
