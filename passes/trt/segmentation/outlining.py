"""Moving a segment into a function of its own, and calling it from where it was."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from passes.ir import Function, FunctionRef, Node, ShapeAttr, Value

# A call runs Grappler on its function whatever the session says, and two of Grappler's passes change
# results. This is a serialized ConfigProto with arithmetic_optimization and constant_folding off.
_WITHOUT_INEXACT_REWRITES = bytes.fromhex("5206 5204 1802 3802")


@dataclass
class Subgraph:
    """Sorted nodes of one graph, with the values that enter and leave them."""

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "Subgraph":
        members = set(nodes)
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        inputs = [value for value in read if value.node not in members and value.tensor is None]
        outputs = []
        for node in nodes:
            # A fetched node lives on as an IdentityN, whose outputs cannot have gaps.
            fetched = _last_fetched(node)
            outputs += [v for v in node.outputs if v.index <= fetched or not members.issuperset(v.users)]
        return cls(list(nodes), inputs, outputs)


def extract_function(subgraph: Subgraph, name: str) -> Function:
    """Add a function that computes the subgraph, which itself stays as it is."""
    function = subgraph.nodes[0].graph.model.add_function(name)
    # Without this, Grappler would inline the call and lose the engine.
    function.attrs["_noinline"] = True
    constants = _constants(subgraph)
    taken = {node.name for node in (*constants, *subgraph.nodes)}
    known = {}
    for index, value in enumerate(subgraph.inputs):
        wanted = f"input_{index}"
        while wanted in taken:
            wanted += "_"
        known[value] = function.add_argument(value.dtype, ShapeAttr.of(value.shape), wanted)
    copies = function.copy_nodes([*constants, *subgraph.nodes], known)
    for node, copy in copies.items():
        # The call node has the device.
        copy.device = ""
        copy.remove_attr("_class")
        if node not in constants and not all(user in copies for user in node.control_users):
            function.control_ret.add_control_input(copy)
    for index, value in enumerate(subgraph.outputs):
        function.add_result(known[value], f"output_{index}")
    return function


def substitute(subgraph: Subgraph, function: Function, renamed: dict[Value, Value]) -> Node:
    """Put a call to the function in the subgraph's place.

    `renamed` has the values that earlier substitutions in this graph replaced, and receives this one's.
    """
    graph, members = subgraph.nodes[0].graph, set(subgraph.nodes)
    inputs = [renamed.get(value, value) for value in subgraph.inputs]
    controls = [each for node in (*_constants(subgraph), *subgraph.nodes) for each in node.control_inputs]
    attrs = {
        "f": FunctionRef(function.name),
        "Tout": [value.dtype for value in subgraph.outputs],
        "config_proto": _WITHOUT_INEXACT_REWRITES,
    }
    call = graph.add(
        "PartitionedCall",
        inputs,
        attrs,
        name=function.name,
        control_inputs=[each for each in controls if each not in members],
        device=subgraph.nodes[0].device,
    )
    results = dict(zip(subgraph.outputs, call.outputs))
    renamed.update(results)

    leaving, sources = [], []
    for node in subgraph.nodes:
        sources += node.predecessors
        for user in [user for user in node.control_users if user not in members]:
            user.add_control_input(call)
            user.remove_control_input(node)
        for value in node.outputs:
            for user, position in [use for use in value.uses if use[0] not in members]:
                user.set_input(position, results[value])
    for node in subgraph.nodes:
        node.set_inputs(())
        for source in list(node.control_inputs):
            node.remove_control_input(source)
    for node in subgraph.nodes:
        if node.is_pinned:
            fetched = [results[value] for value in node.outputs[: _last_fetched(node) + 1]]
            graph.rewrite(node, "Identity" if len(fetched) == 1 else "IdentityN", fetched)
        else:
            leaving.append(node)
    graph.remove(*leaving)
    graph.remove_if_unused(source for source in sources if source.op == "Const")
    return call


def _last_fetched(node: Node) -> int:
    return max((value.index for value in node.outputs if value.is_output), default=-1)


def _constants(subgraph: Subgraph) -> Collection[Node]:
    return dict.fromkeys(v.node for node in subgraph.nodes for v in node.inputs if v.tensor is not None)
