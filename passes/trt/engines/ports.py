"""Which inputs and outputs of an engine are those of a signature."""

from collections.abc import Collection, Mapping

from passes.ir import Model, Node, Value
from passes.ir.dataflow import Dataflow

# The key of one tensor in each signature that has it.
Keys = dict[str, str]


def signature_ports(call: Node) -> tuple[list[Keys], list[Keys]]:
    """For each input of the call, and for each output."""
    model, flow = call.graph.model, Dataflow(call.graph.model)

    def is_identity(node: Node) -> bool:
        return node.op == "Identity"

    inputs = {key: each.inputs for key, each in model.signatures.items()}
    outputs = {key: each.outputs for key, each in model.signatures.items()}
    return (
        [_keys(model, inputs, flow.backward([value], is_identity)) for value in call.inputs],
        [_keys(model, outputs, flow.forward([value], is_identity)) for value in call.outputs],
    )


def _keys(model: Model, sides: Mapping[str, Mapping[str, str]], values: Collection[Value]) -> Keys:
    return {
        signature: key
        for signature, side in sides.items()
        for key, name in side.items()
        if model.graph.value(name) in values
    }
