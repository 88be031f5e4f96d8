"""What loops and conditionals share: checking that nodes may move into a function, and moving them."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from passes.core._functional import takes
from passes.ir import Function, Graph, Node, Value, has_effects
from passes.ir.node import FED
from passes.ir.semantics import CONTROL_FLOW, PLACEHOLDER, is_known_by_name, is_protected
from passes.ir.traversal import ancestors


class CannotRaise(Exception):
    """The message is the reason that the report shows."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise CannotRaise(reason)


def require_movable(inner: Iterable[Node], boundary: Iterable[Node]) -> None:
    """The inner nodes will run in a function, and the call of that function will replace the boundary."""
    for node in (inner := list(inner)):
        require(node.op not in CONTROL_FLOW, "it holds control flow that stays")
        require(node.op not in PLACEHOLDER and node.op != FED, "a tensor inside it can be fed")
        require(node.definition or node.op in node.graph.model.functions, "it holds an unknown op")
        require(not any(value.is_ref for value in node.inputs), "it uses a reference variable")
        require(not is_known_by_name(node), "it holds state that is found by the name of its node")
    for node in (*inner, *boundary):
        require(not is_protected(node), "it touches a TPU cluster")
        require(all(value.dtype for value in node.outputs), "the type of a tensor is unknown")
        require(not any(value.is_ref for value in node.outputs), "it uses a reference variable")


def require_same_callers(graph: Graph, exits: Collection[Node]) -> None:
    """One node computes all results, so a signature that needs some must be able to compute the others."""
    signatures = graph.model.signatures.values()
    if isinstance(graph, Function) or len(exits) < 2 or len(signatures) < 2:
        return
    for signature in signatures:
        needed = ancestors(graph.value(name).node for name in signature.outputs.values())
        if not needed.keys().isdisjoint(exits):
            fed = {graph.value(name).node for name in signature.inputs.values()}
            for node in ancestors(exits, stop_at=(fed | needed.keys()).__contains__):
                is_harmless = node.op not in PLACEHOLDER and not has_effects(node)
                require(is_harmless, "a signature needs only part of it")


def outline(
    graph: Graph,
    name: str,
    arguments: Sequence[Value],
    sources: Mapping[Value, Value],
    nodes: Collection[Node],
    results: Iterable[Value],
) -> Function:
    """A function with a copy of the nodes. Where they read a key of `sources`, the copies read its value."""
    function = graph.model.add_function(name)
    known = dict(zip(arguments, takes(function, arguments)))
    known |= {value: known[source] for value, source in sources.items() if source in known}
    copies = function.copy_nodes(nodes, known)
    for value in results:
        function.add_result(known[value])
    for copy in copies.values():
        if has_effects(copy) or not copy.is_used:
            function.control_ret.add_control_input(copy)
    return function


def forward_to(node: Node, result: Value) -> None:
    """Make a Merge or an Exit hand on a result of the new node, and keep what is known of its shape."""
    result.shape = node.output.shape
    node.graph.rewrite(node, "Identity", [result])
