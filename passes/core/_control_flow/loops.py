"""A frame of Enter, Merge, Switch, NextIteration and Exit nodes as a While."""

from collections import defaultdict
from collections.abc import Iterable

from passes.core._control_flow.regions import (
    forward_to,
    outline,
    require,
    require_movable,
    require_same_callers,
)
from passes.core._functional import add_while
from passes.ir import Graph, Node, has_effects
from passes.ir.guards import guard_of
from passes.ir.semantics import ENTER, EXIT, MERGE, NEXT_ITERATION, SWITCH
from passes.ir.traversal import ancestors
from passes.manager import Builder
from passes.ops.inference import is_loop_merge


def find_loops(graph: Graph) -> list["Loop"]:
    frames: dict[tuple[str, ...], list[Node]] = defaultdict(list)
    for node in graph.sorted_nodes():
        path = guard_of(node.inputs[0].node if node.op in EXIT and node.inputs else node).frames
        if path:
            frames[path].append(node)
    outer = {path[:-1] for path in frames}
    return [Loop(nodes, path in outer) for path, nodes in frames.items()]


class Loop:
    """The nodes of one frame, with its Enters and Exits."""

    rule = "loop"

    def __init__(self, nodes: list[Node], has_inner_loop: bool) -> None:
        self.name, self._graph, self._has_inner_loop = nodes[0].name, nodes[0].graph, has_inner_loop
        self._nodes = nodes
        self._enters, self._exits, self._tests = (self._find(ops) for ops in (ENTER, EXIT, {"LoopCond"}))
        self._merges = list(filter(is_loop_merge, self._find(MERGE)))
        self._switches = [node for node in self._find(SWITCH) if node.inputs[-1].node in self._tests]
        self._steps = self._find(NEXT_ITERATION)
        self._boundary = {
            *self._enters,
            *self._exits,
            *self._tests,
            *self._merges,
            *self._switches,
            *self._steps,
        }

    def _find(self, ops: Iterable[str]) -> list[Node]:
        return [node for node in self._nodes if node.op in ops]

    def rewrite(self) -> None:
        """Raises CannotRaise before any edit."""
        require(not self._has_inner_loop, "it holds control flow that stays")
        require_movable([node for node in self._nodes if node not in self._boundary], self._boundary)
        require(self._is_regular(), "it is not laid out as tf.while_loop does")
        is_private = all(node.op == "Exit" or not node.is_pinned for node in self._nodes)
        require(is_private, "a tensor inside it is fed or fetched")
        require_same_callers(self._graph, self._exits)
        entering, steps = zip(*map(_enter_and_step, self._merges))
        in_condition, in_body = self._needed_by(self._tests), self._needed_by(steps)
        self._require_effects_in_place(in_condition, in_body)

        graph, (test,) = self._graph, self._tests
        invariants = [node for node in self._enters if node.attr("is_constant")]
        variables = [node.output for node in (*self._merges, *invariants)]
        sources = {switch.outputs[1]: switch.inputs[0] for switch in self._switches}
        following = [*(step.inputs[0] for step in steps), *(node.output for node in invariants)]
        condition = outline(graph, "while_condition", variables, {}, in_condition, test.inputs)
        body = outline(graph, "while_body", variables, sources, in_body, following)

        initial = [node.inputs[0] for node in (*entering, *invariants)]
        parallel = self._enters[0].attr("parallel_iterations")
        results = add_while(Builder(test), condition, body, initial, parallel_iterations=parallel)
        for source in [source for node in self._enters for source in node.control_inputs]:
            results[0].node.add_control_input(source)
        for node in self._exits:
            forward_to(node, results[variables.index(node.inputs[0].node.inputs[0])])
        graph.remove(*[node for node in self._nodes if node not in self._exits])

    def _is_regular(self) -> bool:
        merges, switches, members = set(self._merges), set(self._switches), set(self._nodes)
        if len(self._tests) != 1 or not merges or not switches.issuperset(self._tests[0].successors):
            return False
        for merge in merges:
            if sorted(value.node.op for value in merge.inputs) != ["Enter", "NextIteration"]:
                return False
            if merge.outputs[1].is_used or _enter_and_step(merge)[0].attr("is_constant"):
                return False
        starts = [node for node in self._enters if not node.attr("is_constant")]
        leaving = [user for switch in switches for user in switch.outputs[0].users]
        return (
            all(merges.issuperset(node.successors) for node in (*starts, *self._steps))
            and all(node.op == "Switch" and node.inputs[0].node in merges for node in switches)
            and set(leaving) == set(self._exits)
            and not any(node.control_inputs for node in (*merges, *switches, *self._exits))
            and all(self._stays_within(node, members) for node in self._nodes)
        )

    def _stays_within(self, node: Node, members: set[Node]) -> bool:
        """Only an Enter reaches out of the frame, and only an Exit is reached from outside."""
        is_closed_before = node.op in ENTER or members.issuperset(node.predecessors)
        return is_closed_before and (node.op in EXIT or members.issuperset(node.successors))

    def _needed_by(self, ends: Iterable[Node]) -> list[Node]:
        needed = ancestors(
            (each for end in ends for each in end.predecessors), stop_at=self._boundary.__contains__
        )
        return [node for node in self._nodes if node in needed]

    def _require_effects_in_place(self, in_condition: list[Node], in_body: list[Node]) -> None:
        """Nodes that do not wait for a Switch also run after the last iteration, as only a condition does."""
        gated = set(self._switches)
        for node in in_body:
            if not gated.isdisjoint(node.predecessors):
                gated.add(node)
        tested, stepped = set(in_condition), set(in_body)
        for node in filter(has_effects, self._nodes):
            is_in_place = node in gated or (node in tested and node not in stepped) or node in self._boundary
            require(is_in_place, "an op with effects belongs to neither its condition nor its body alone")


def _enter_and_step(merge: Node) -> tuple[Node, Node]:
    first, second = (value.node for value in merge.inputs)
    return (first, second) if first.op in ENTER else (second, first)
