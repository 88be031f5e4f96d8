"""Calls of functions, whose layers are added in place."""

from collections.abc import Sequence

from passes.ir import Function, FunctionRef, Node, Value
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import ANY_TYPE, Unsupported, converter, require
from passes.trt.network.translate import translate_function


def callee(node: Node, reference: FunctionRef, arguments: Sequence[Value]) -> Function:
    """The function that an attribute names, which must take such arguments."""
    function = node.graph.model.functions.get(reference.name)
    if function is None:
        raise Unsupported("its function is missing or generic")
    taken, given = ([value.dtype for value in side] for side in (function.arguments, arguments))
    require(taken == given, "its function takes other arguments")
    return function


@converter("PartitionedCall", "StatefulPartitionedCall", dtypes=ANY_TYPE)
def call(net: Net, node: Node, *operands: Operand) -> list[Operand]:
    reference = FunctionRef(node.op) if node.definition is None else node.attr("f")
    return translate_function(net, callee(node, reference, node.inputs), operands)
