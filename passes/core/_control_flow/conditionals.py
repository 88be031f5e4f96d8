"""Switch and Merge nodes as an If."""

from collections.abc import Hashable, Sequence

from passes.core._control_flow.regions import (
    CannotRaise,
    forward_to,
    outline,
    require,
    require_movable,
    require_same_callers,
)
from passes.core._functional import add_if
from passes.ir import Graph, Node, Value, has_effects
from passes.ir.guards import guard_of
from passes.ir.semantics import MERGE, NEXT_ITERATION, SWITCH, is_pure
from passes.ir.traversal import ancestors
from passes.manager import Builder
from passes.ops.inference import is_loop_merge

# A predicate and the output of a Switch that it selects. Any other reason to be dead is a node, with 0.
_Choice = tuple[Value | Node, int]
_Choices = frozenset[_Choice]


class Liveness:
    """The choices on which it depends whether each node runs."""

    def __init__(self, graph: Graph) -> None:
        self.choices: dict[Node, _Choices] = {}
        # Each Merge of a conditional, with the predicate whose two sides it joins, if there is one.
        self.predicates: dict[Node, Value | None] = {}
        for node in graph.sorted_nodes():
            if node.op in MERGE and not is_loop_merge(node):
                self.choices[node] = self._merge(node)
            else:
                sets = [*map(self.of, node.inputs), *(self.choices[each] for each in node.control_inputs)]
                self.choices[node] = frozenset().union(*sets)

    def of(self, value: Value) -> _Choices:
        node = value.node
        # A loop's back edge has yet to be seen, and adds nothing.
        inherited = self.choices.get(node, frozenset())
        if node.op not in SWITCH or node.inputs[1].node.op == "LoopCond":
            return inherited
        return inherited | {(node if node.op == "_SwitchN" else _predicate(node), value.index)}

    def _merge(self, node: Node) -> _Choices:
        sides = [self.of(value) for value in node.inputs] or [frozenset()]
        common = frozenset.intersection(*sides)
        own = [choice for side in sides for choice in side - common]
        is_regular = len(sides) == len(own) == 2 and own[0][0] is own[1][0] and common not in sides
        is_regular &= all(self.choices[source] <= common for source in node.control_inputs)
        self.predicates[node] = own[0][0] if is_regular and isinstance(own[0][0], Value) else None
        return common if self.predicates[node] else common | {(node, 0)}


def _predicate(switch: Node) -> Value:
    value = switch.inputs[1]
    while value.node.op == "Identity" and is_pure(value.node) and not value.node.control_inputs:
        value = value.node.inputs[0]
    return value


def find_conditionals(graph: Graph) -> list["Conditional"]:
    """Inner ones first. The Merges of one tf.cond are known by their name scope."""
    liveness = Liveness(graph)
    groups: dict[Hashable, list[Node]] = {}
    for merge, predicate in liveness.predicates.items():
        key = predicate, liveness.choices[merge], merge.name.rpartition("/")[0]
        groups[key] = [*groups.pop(key, ()), merge]
    return [Conditional(merges, liveness) for merges in groups.values()]


class _Branch:
    """What computes the inputs of some Merges on one side of their predicate."""

    def __init__(self, merges: Sequence[Node], choice: _Choice, liveness: Liveness) -> None:
        self.results = [value for merge in merges for value in merge.inputs if choice in liveness.of(value)]
        self.nodes = ancestors(
            (value.node for value in self.results), stop_at=lambda node: choice not in liveness.choices[node]
        )
        read = [*(value for node in self.nodes for value in node.inputs), *self.results]
        entering = [value for value in dict.fromkeys(read) if value.node not in self.nodes]
        self.switched = {value: value.node.inputs[0] for value in entering if choice in liveness.of(value)}
        self.switches = [value.node for value in self.switched]
        self.operands = [self.switched.get(value, value) for value in entering]
        awaited = [source for node in (*self.nodes, *self.switches) for source in node.control_inputs]
        self.awaited = [source for source in awaited if source not in self.nodes]


class Conditional:
    """Merges of one predicate."""

    rule = "conditional"

    def __init__(self, merges: Sequence[Node], liveness: Liveness) -> None:
        self.name, self._graph = merges[0].name, merges[0].graph
        self._merges, self._liveness = merges, liveness

    def rewrite(self) -> None:
        """Raises CannotRaise before any edit."""
        graph, liveness = self._graph, self._liveness
        if (predicate := liveness.predicates[self._merges[0]]) is None:
            raise CannotRaise("its Merge does not join the two sides of one predicate")
        merges = _independent(self._merges)
        require(
            not any(merge.outputs[1].is_used for merge in merges), "the index that a Merge gives is needed"
        )
        then, otherwise = (_Branch(merges, (predicate, side), liveness) for side in (1, 0))
        inner, switches = then.nodes | otherwise.nodes, dict.fromkeys(then.switches + otherwise.switches)
        require_movable(inner, [*switches, *merges])
        require_same_callers(graph, merges)
        # Others may read the same nodes, as when `cse` has merged those of two conditionals.
        known = {*inner, *merges}
        shared = (node for node in inner if node.is_pinned or not known.issuperset(node.successors))
        staying = ancestors(shared, stop_at=lambda node: node not in inner)
        require(not any(map(has_effects, staying)), "an op with effects is also needed outside it")

        operands = list(dict.fromkeys(then.operands + otherwise.operands))
        functions = [
            outline(graph, name, operands, branch.switched, branch.nodes, branch.results)
            for name, branch in (("cond_true", then), ("cond_false", otherwise))
        ]
        results = add_if(Builder(merges[0]), predicate, functions[0], functions[1], operands)
        call = results[0].node
        for source in (*then.awaited, *otherwise.awaited):
            call.add_control_input(source)
        liveness.choices[call] = liveness.choices[merges[0]]
        for merge, result in zip(merges, results):
            forward_to(merge, result)
        graph.remove(*[node for node in inner if node not in staying])
        graph.remove(*[node for node in switches if not node.is_used])


def _independent(merges: Sequence[Node]) -> Sequence[Node]:
    """Some of the Merges, none of which waits for another in the same iteration."""
    depth = len(guard_of(merges[0]).frames)

    def is_earlier_iteration(node: Node) -> bool:
        return node.op in NEXT_ITERATION and len(guard_of(node).frames) <= depth

    while len(merges) > 1:
        sources = (source for merge in merges for source in merge.predecessors)
        awaited = ancestors(sources, stop_at=is_earlier_iteration)
        if awaited.keys().isdisjoint(merges):
            break
        merges = [merge for merge in merges if merge in awaited][: len(merges) - 1]
    return merges
