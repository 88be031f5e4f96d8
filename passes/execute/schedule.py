"""The IR executor: a graph compiled once into a flat list of steps over numbered slots.

Calls are inlined, identities cost nothing, and a value is dropped after its last reader. Branches and loops
are steps that run their functions' schedules. A `Scheduler` subclass says what runs every other op.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from passes.ir import Array, Function, Graph, GraphpassError, Node, Value
from passes.ir.calls import plain_callee
from passes.ir.guards import guard_of
from passes.ir.semantics import CASE, CONTROL_RET, EXIT, IF, MERGE, WHILE
from passes.ir.traversal import needed_nodes
from passes.ops import traits

# The names of the nested calls that lead from the main graph to a node; None inside a branch or a loop.
CallPath: TypeAlias = tuple[str, ...] | None

_FORWARDING = frozenset({*traits.IDENTITY, "PlaceholderWithDefault", "NoOp", CONTROL_RET})


class NeedsTensorFlow(GraphpassError):
    """A node that only TensorFlow can run; the message names it."""


class Run:
    """What the steps of one call share. A subclass may keep arrays on a GPU."""

    variables: dict[str, Any]

    def to_host(self, arrays: Sequence[Any]) -> Sequence[Array]:
        return arrays

    def copy(self, array: Any) -> Any:
        return np.array(array)


# Takes the Run and the node's inputs, and gives its outputs.
Step: TypeAlias = Callable[[Any, list[Any]], Sequence[Any]]


@dataclass(slots=True)
class Instruction:
    step: Step
    inputs: list[int]
    outputs: Sequence[int]
    last_reads: list[int] = field(default_factory=list)


@dataclass
class Schedule:
    """The feeds take the first slots. `initial` holds the constants, and None in the other slots."""

    initial: list[Any]
    instructions: list[Instruction] = field(default_factory=list)
    results: list[int] = field(default_factory=list)

    def add(self, step: Step, inputs: list[int], count: int) -> range:
        outputs = range(len(self.initial), len(self.initial) + count)
        self.initial += [None] * count
        self.instructions.append(Instruction(step, inputs, outputs))
        return outputs

    def __call__(self, run: Any, inputs: list[Any]) -> list[Any]:
        values = self.initial.copy()
        values[: len(inputs)] = inputs
        for each in self.instructions:
            for slot, result in zip(each.outputs, each.step(run, [values[slot] for slot in each.inputs])):
                values[slot] = result
            for slot in each.last_reads:
                values[slot] = None
        return [values[slot] for slot in self.results]


class Scheduler:
    """Recurses once for each level of nested functions."""

    def __init__(self) -> None:
        self._functions: dict[tuple[Function, CallPath], Schedule] = {}
        self._open: list[Function] = []

    def kernel(self, node: Node, path: CallPath) -> Step:
        """What runs an op that is no constant, identity, call or control flow."""
        raise NotImplementedError

    def override(self, node: Node, path: CallPath) -> Step | None:
        """What runs a node in place of its usual step, as an engine does for a call."""
        return None

    def watcher(self, value: Value) -> Step | None:
        """A step with no outputs that sees the value once it is computed."""
        return None

    def finish(self, schedule: Schedule) -> None:
        """May add to a schedule, or reorder it, before the lifetimes of its values are planned."""

    def nodes_of(self, function: Function) -> list[Node]:
        return nodes_for(function, function.arguments, function.results, [function.control_ret])

    def schedule(
        self, feeds: Sequence[Value], fetches: Sequence[Value], nodes: Iterable[Node], path: CallPath = ()
    ) -> Schedule:
        """`nodes` are sorted. What they wait for besides the feeds is the caller's concern."""
        schedule = Schedule([None] * len(feeds))
        slots = self._emit(schedule, dict(zip(feeds, range(len(feeds)))), nodes, path)
        schedule.results = [slots[value] for value in fetches]
        self.finish(schedule)
        last = {slot: each for each in schedule.instructions for slot in (*each.outputs, *each.inputs)}
        for slot in last.keys() - schedule.results:
            last[slot].last_reads.append(slot)
        return schedule

    def control_step(self, node: Node) -> Step:
        """Of a While, If or Case."""
        keys = ("cond", "body") if node.op in WHILE else ("then_branch", "else_branch")
        refs = node.attr("branches") if node.op in CASE else map(node.attr, keys)
        schedules = [self.function_schedule(node.graph.model.functions[ref.name], None) for ref in refs]
        return functools.partial(_while if node.op in WHILE else _if if node.op in IF else _case, schedules)

    def function_schedule(self, function: Function, path: CallPath) -> Schedule:
        if (function, path) not in self._functions:
            body = self._body(function)
            self._functions[function, path] = self.schedule(function.arguments, function.results, body, path)
        return self._functions[function, path]

    def _body(self, function: Function) -> Iterable[Node]:
        if function in self._open:
            raise NeedsTensorFlow(f"function {function.name!r} is recursive")
        self._open.append(function)
        yield from self.nodes_of(function)
        self._open.pop()

    def _emit(
        self, schedule: Schedule, slots: dict[Value, int], nodes: Iterable[Node], path: CallPath
    ) -> dict[Value, int]:
        # For each node that may be dead, a slot that says whether it ran.
        tokens: dict[Node, int] = {}

        def bind(pairs: Iterable[tuple[Value, int]]) -> None:
            for value, slot in pairs:
                if slots.setdefault(value, slot) == slot and (watcher := self.watcher(value)) is not None:
                    schedule.add(watcher, [slot], 0)

        bind(list(slots.items()))
        for node in nodes:
            inputs = [] if node.op in EXIT else [slots[value] for value in node.inputs]
            step, count = self.override(node, path), len(node.outputs)
            outputs: Sequence[int]
            if node.op in _BRANCHING or (tokens and any(each in tokens for each in node.predecessors)):
                waits = [tokens[each] for each in node.control_inputs if each in tokens]
                step = step or self.usual_step(node, path)
                step = functools.partial(_if_live, step, node.op in MERGE, count, len(inputs))
                *outputs, tokens[node] = schedule.add(step, inputs + waits, count + 1)
            elif step is None and node.op in _FORWARDING:
                outputs = inputs
            elif step is None and node.op == "Const" and (constant := node.output.constant) is not None:
                outputs = [len(schedule.initial)]
                schedule.initial.append(constant)
            elif step is None and (callee := plain_callee(node)) is not None:
                arguments = dict(zip(callee.arguments, inputs))
                inner = self._emit(schedule, arguments, self._body(callee), _inside(path, node))
                outputs = [inner[value] for value in callee.results]
            else:
                outputs = schedule.add(step or self.usual_step(node, path), inputs, count)
            bind(zip(node.outputs, outputs))
        return slots

    def usual_step(self, node: Node, path: CallPath) -> Step:
        if node.op in _FORWARDING:
            return lambda run, inputs: inputs
        if node.op == "Const" and (constant := node.output.constant) is not None:
            return lambda run, inputs: [constant]
        if (callee := plain_callee(node)) is not None:
            return self.function_schedule(callee, _inside(path, node))
        if node.op in IF | CASE | WHILE:
            return self.control_step(node)
        return _BRANCHING.get(node.op) or self.kernel(node, path)


def nodes_for(
    graph: Graph, feeds: Sequence[Value], fetches: Sequence[Value], targets: Sequence[Node] = ()
) -> list[Node]:
    """The nodes to schedule. Whatever runs the Exit of a TensorFlow 1 loop must run the whole loop."""
    nodes = needed_nodes(graph, [*(value.node for value in fetches), *targets], set(feeds))
    return [node for node in nodes if not guard_of(node).frames]


def _inside(path: CallPath, call: Node) -> CallPath:
    return None if path is None else (*path, call.name)


def _is_true(run: Run, condition: Any) -> bool:
    return bool(run.to_host([condition])[0] if condition.shape == () else condition.size)


def _while(schedules: Sequence[Schedule], run: Run, inputs: list[Any]) -> list[Any]:
    condition, body = schedules
    while _is_true(run, condition(run, inputs)[0]):
        inputs = body(run, inputs)
    return inputs


def _if(branches: Sequence[Schedule], run: Run, inputs: list[Any]) -> list[Any]:
    return branches[0 if _is_true(run, inputs[0]) else 1](run, inputs[1:])


def _case(branches: Sequence[Schedule], run: Run, inputs: list[Any]) -> list[Any]:
    index = int(run.to_host(inputs[:1])[0])
    return branches[index if 0 <= index < len(branches) else -1](run, inputs[1:])


def _if_live(step: Step, is_merge: bool, outputs: int, count: int, run: Run, given: list[Any]) -> list[Any]:
    """A dead value is None. `given` has `count` inputs, then the control inputs' tokens."""
    inputs = given[:count]
    is_live = any(x is not None for x in inputs) if is_merge else all(x is not None for x in given)
    results = list(step(run, inputs)) if is_live else []
    return [*results, *[None] * (outputs - len(results)), is_live or None]


def _switch(run: Run, inputs: list[Any]) -> list[Any]:
    return [None, inputs[0]] if _is_true(run, inputs[1]) else [inputs[0], None]


def _merge(run: Run, inputs: list[Any]) -> list[Any]:
    return next([each, np.array(index, np.int32)] for index, each in enumerate(inputs) if each is not None)


_BRANCHING: dict[str, Step] = {"Switch": _switch, "Merge": _merge}
