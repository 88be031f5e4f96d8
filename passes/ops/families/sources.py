"""Ops through which values enter a graph, and ops that hand a value on."""

from passes.ir import Array, Function, Node
from passes.ir.semantics import PLACEHOLDER
from passes.ops.registry import Elements, PartialShape, element_rule, kernel, shape_rule
from passes.ops.sizes import FORWARDING
from passes.ops.traits import PASS_THROUGH

# Up to this GraphDef version, a placeholder's empty shape meant an unknown one.
_LAST_AMBIGUOUS_PRODUCER = 21


@shape_rule("Const")
def const_shape(node: Node) -> PartialShape:
    tensor = node.output.tensor
    return None if tensor is None else tensor.shape


@element_rule("Const")
def const_elements(node: Node) -> Elements:
    array = node.output.constant
    return None if array is None else tuple(array.reshape(-1).tolist())


def declared_shape(node: Node) -> PartialShape:
    dims: PartialShape = node.attr("shape").dims
    return None if dims == () and node.graph.model.producer <= _LAST_AMBIGUOUS_PRODUCER else dims


shape_rule(*PLACEHOLDER)(declared_shape)


@shape_rule("_Arg")
def argument_shape(node: Node) -> PartialShape:
    function = node.graph
    if not isinstance(function, Function):
        return None
    if not node.output.dtype.has_numpy:
        # The shape that such an argument declares may be that of its contents.
        node.output.handle = function.argument_handle(node)
        return None
    declared = node.attrs.get("_output_shapes") or [
        function.attrs["_input_shapes"][function.argument_nodes.index(node)]
    ]
    dims: PartialShape = declared[0].dims
    return dims


@shape_rule(*FORWARDING)
def same_shape(node: Node) -> PartialShape:
    node.output.handle = node.inputs[0].handle
    return node.inputs[0].shape


@element_rule(*FORWARDING)
def same_elements(node: Node) -> Elements:
    return node.inputs[0].elements


@kernel(*PASS_THROUGH)
def identity(node: Node, x: Array) -> Array:
    return x


@shape_rule("IdentityN")
def same_shapes(node: Node) -> list[PartialShape]:
    for output, value in zip(node.outputs, node.inputs):
        output.handle = value.handle
    return [value.shape for value in node.inputs]


@element_rule("IdentityN")
def each_same_elements(node: Node) -> list[Elements]:
    return [value.elements for value in node.inputs]
