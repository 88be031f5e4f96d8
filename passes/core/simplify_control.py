"""Delete control edges that order nothing."""

from collections.abc import Iterable

from passes.ir import Function, Graph, Model, Node, is_pure
from passes.ir.guards import guard_of, refresh_guards
from passes.ir.node import FED
from passes.ir.semantics import (
    CONTROL_FLOW,
    CONTROL_RET,
    INERT,
    MERGE,
    PLACEHOLDER,
    SWITCH,
    edge_may_keep_an_effect,
    is_protected,
)
from passes.manager import Context, register_pass

# Each node remembers this many of the latest sources of control edges, which keeps the pass linear.
_WINDOW = 4096
_WINDOW_BITS = (1 << _WINDOW) - 1
_MAY_BE_FED = PLACEHOLDER | {FED}
# These can be live although a predecessor is dead, has not run, or ran in another iteration.
_OPAQUE = (CONTROL_FLOW - SWITCH - {"LoopCond"}) | _MAY_BE_FED


@register_pass("simplify-control")
def simplify_control(model: Model, context: Context) -> None:
    """Delete control edges that come from a plain constant or that other edges imply.

    Every op still waits for the same effects and checks, is dead in the same branches and runs in
    the same loop frame. Edges of TPU clusters stay.

    Example: with `a -> b -> c`, a control edge from `a` to `c` goes.
    """
    for graph in model.graphs:
        refresh_guards(graph)
        if any(node.control_inputs for node in graph):
            _drop_inert_edges(graph, context)
            _drop_implied_edges(graph, context)


def _drop(node: Node, source: Node, rule: str, context: Context) -> None:
    if not (is_protected(node) or is_protected(source)):
        node.remove_control_input(source)
        node.graph.remove_if_unused([source])
        context.fired(rule, node.name)


def _drop_inert_edges(graph: Graph, context: Context) -> None:
    for source in graph.sorted_nodes():
        if source.op not in INERT or not source.control_users:
            continue
        if not guard_of(source).matters:
            for user in list(source.control_users):
                _drop(user, source, "inert_edge", context)
        elif _only_relays(source):
            graph.bypass(source)
            context.fired("inert_edge", source.name)


def _only_relays(node: Node) -> bool:
    if node.op != "Const" or len(node.control_inputs) != 1 or node.is_pinned or node.output.is_used:
        return False
    return not any(map(is_protected, (node, *node.control_users)))


class _Ancestry:
    """Which sources of control edges have run, and are live, whenever a node is.

    Sources are numbered in topological order. A node's set is a number `top` and an integer whose bit
    `i` stands for source `top - i`. A constant passes nothing on, so its own edges are never relied on.
    """

    def __init__(self) -> None:
        self.numbers: dict[Node, int] = {}
        self._sets: dict[Node, tuple[int, int]] = {}

    def union(self, nodes: Iterable[Node], *, with_themselves: bool = True) -> int:
        """The sets of the nodes, with the latest source as bit 0."""
        top, bits = len(self.numbers), 0
        for node in nodes:
            if (known := self._sets.get(node)) is not None and top - known[0] < _WINDOW:
                bits |= known[1] << (top - known[0])
            if with_themselves and node in self.numbers:
                bits |= self.bit(node)
        return bits

    def bit(self, source: Node) -> int:
        age = len(self.numbers) - self.numbers[source]
        return 1 << age if age < _WINDOW else 0

    def through_data(self, node: Node) -> int:
        if node.callees:  # Once TensorFlow has inlined it, each op inside waits only for what it reads.
            return 0
        return self.union([value.node for value in node.inputs if value.node.op not in _MAY_BE_FED])

    def record(self, node: Node, bits: int) -> None:
        if bits and node.op != "Const":
            self._sets[node] = len(self.numbers), bits & _WINDOW_BITS
        if node.control_users:
            self.numbers[node] = len(self.numbers) + 1

    def has_awaited(self, node: Node, source: Node) -> bool:
        top, bits = self._sets.get(node, (0, 0))
        return top >= self.numbers[source] and bool(bits >> (top - self.numbers[source]) & 1)


def _drop_implied_edges(graph: Graph, context: Context) -> None:
    if not any(node.control_inputs for node in graph):
        return
    ancestry = _Ancestry()
    implied: list[tuple[Node, Node]] = []
    for node in graph.sorted_nodes():
        bits = 0
        if node.op in MERGE:
            bits = _common_to_all_inputs(node, ancestry)
        elif node.op not in _OPAQUE and node.op != CONTROL_RET:
            bits = ancestry.through_data(node)
            if sources := node.control_inputs:
                bits |= ancestry.union(sources, with_themselves=False)
                implied += [(node, source) for source in sources if bits & ancestry.bit(source)]
                bits |= ancestry.union(sources)
        ancestry.record(node, bits)

    for node in graph.find("Const"):
        if node.control_inputs and not node.is_pinned and not guard_of(node).frames:
            users = node.successors
            if all(user.op not in MERGE for user in users):
                sources = node.control_inputs
                implied += [
                    (node, s) for s in sources if all(ancestry.has_awaited(user, s) for user in users)
                ]
    if isinstance(graph, Function):
        # An op with effects stays a control output, for callers that use none of the results.
        bits = ancestry.union(graph.result_nodes)
        sources = graph.control_ret.control_inputs
        implied += [
            (graph.control_ret, source)
            for source in sources
            if bits & ancestry.bit(source) and is_pure(source) and not guard_of(source).effects
        ]
    for node, source in dict.fromkeys(implied):
        if source in node.control_inputs and not edge_may_keep_an_effect(source):
            _drop(node, source, "implied_edge", context)


def _common_to_all_inputs(merge: Node, ancestry: _Ancestry) -> int:
    """Any one input makes a Merge live. Nothing is known yet of a loop's back edge, so nothing passes."""
    bits = _WINDOW_BITS if merge.inputs else 0
    for value in merge.inputs:
        bits &= 0 if value.node.op in _MAY_BE_FED else ancestry.union([value.node])
    return bits
