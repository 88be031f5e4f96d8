"""Moving nodes into a function of their own, and calling it from where they were."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from passes.ir.attrs import FunctionRef, ShapeAttr
from passes.ir.errors import GraphpassError
from passes.ir.function import Function
from passes.ir.guards import guard_of
from passes.ir.node import Node, Value
from passes.ir.semantics import is_pure
from passes.ir.traversal import ancestors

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


def outline(nodes: Iterable[Node], name: str = "outlined") -> Node:
    """Move pure nodes of one graph into a new function, and return the call that takes their place.

    Fetched names stay. The function is marked `_noinline`, so only `inline{force=true}` undoes it.
    """
    members = dict.fromkeys(nodes)
    if len({node.graph for node in members}) != 1 or not (name.isascii() and name.isidentifier()):
        raise GraphpassError("outline takes one or more nodes of one graph, and a name such as 'my_block'")
    graph = next(iter(members)).graph
    for node in members:
        if not is_pure(node) or guard_of(node).conditional or guard_of(node).frames:
            raise GraphpassError(
                f"node {node.name!r} cannot be outlined: it is an input, has effects, "
                "or is in a branch or loop of Switch and Merge"
            )
    outside = [source for node in members for source in node.predecessors if source not in members]
    for node in ancestors(outside):
        if node in members and node.op != "Const":
            raise GraphpassError(
                f"the nodes cannot be one call: a path from {node.name!r} leaves and returns"
            )
    graph.update_shapes()
    # The function gets its own copy of each constant that it reads.
    ordered = [node for node in graph.sorted_nodes() if node in members and node.op != "Const"]
    if not (subgraph := Subgraph.of(ordered)).outputs:
        raise GraphpassError("the nodes cannot be outlined: they compute nothing that is used")
    return substitute(subgraph, extract_function(subgraph, name), {})


def extract_function(subgraph: Subgraph, name: str) -> Function:
    """Add a function that computes the subgraph, which itself stays as it is."""
    function = subgraph.nodes[0].graph.model.add_function(name)
    # Without this, Grappler would inline the call.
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
