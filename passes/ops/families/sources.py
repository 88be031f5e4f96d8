"""Ops through which values enter a graph, and ops that hand a value on."""

from collections.abc import Sequence

from passes.ir import Array, Dim, Function, Node
from passes.ops.registry import PartialShape, element_rule, kernel, shape_rule

# Up to this GraphDef version, a placeholder's empty shape meant an unknown one.
_LAST_AMBIGUOUS_PRODUCER = 21
_PASS_THROUGH = ("Identity", "Snapshot", "StopGradient", "PreventGradient")


@shape_rule("Const")
def const_shape(node: Node) -> PartialShape:
    tensor = node.output.tensor
    return None if tensor is None else tensor.shape


@element_rule("Const")
def const_elements(node: Node) -> Sequence[Dim | None] | None:
    array = node.output.constant
    return None if array is None else array.reshape(-1).tolist()


@shape_rule("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
def placeholder_shape(node: Node) -> PartialShape:
    dims: PartialShape = node.attr("shape").dims
    return None if dims == () and node.graph.model.producer <= _LAST_AMBIGUOUS_PRODUCER else dims


@shape_rule("_Arg")
def argument_shape(node: Node) -> PartialShape:
    function = node.graph
    if not isinstance(function, Function) or not node.output.dtype.has_numpy:
        return None
    declared = node.attrs.get("_output_shapes") or [
        function.attrs["_input_shapes"][function.argument_nodes.index(node)]
    ]
    dims: PartialShape = declared[0].dims
    return dims


@shape_rule(*_PASS_THROUGH)
def same_shape(node: Node) -> PartialShape:
    node.output.handle = node.inputs[0].handle
    return node.inputs[0].shape


@element_rule(*_PASS_THROUGH)
def same_elements(node: Node) -> Sequence[Dim | None] | None:
    return node.inputs[0].elements


@kernel(*_PASS_THROUGH)
def identity(node: Node, x: Array) -> Array:
    return x
