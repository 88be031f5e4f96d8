"""Rules, and the driver that applies them until none fires."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from passes.ir import Graph, GraphpassError, Model, Node, Value
from passes.ir.semantics import is_protected
from passes.manager.builder import Builder
from passes.manager.context import Context
from passes.manager.patterns import Op
from passes.ops.inference import infer_node, infer_shapes

ANY_OP = "*"
# Rules that undo each other would never finish; honest ones stay far below this.
_REWRITES_PER_NODE = 50


@dataclass(frozen=True)
class Declined:
    """What a rule returns when its pattern matched but the rewrite is not safe or not worthwhile."""

    reason: str


# The values that replace the root's outputs; True after editing the graph directly; None to pass.
Outcome: TypeAlias = Value | Sequence[Value | None] | Declined | bool | None


@dataclass(frozen=True)
class Rule:
    name: str
    pattern: Op
    function: Callable[..., Outcome]

    def bind(self, **options: Any) -> Rule:
        """The same rule, with further keyword arguments for its function."""
        return replace(self, function=functools.partial(self.function, **options))


def rule(pattern: Op | str | Iterable[str]) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule of a function that takes a Builder and, by keyword, the pattern's captures.

    A string or a trait is a pattern with just the root's ops; `"*"` is any op. The root is `build.node`.
    """
    root = pattern if isinstance(pattern, Op) else Op(pattern)
    return lambda function: Rule(function.__name__, root, function)


def apply_rules(target: Model | Graph, rules: Iterable[Rule], context: Context) -> None:
    """Apply the rules to a graph, or to every graph of a model, until none fires.

    Nodes are visited inputs first, and again when they or their neighbours change. Where several
    rules match, the first that does not decline wins.
    """
    rules = list(rules)

    @functools.cache
    def rules_for(op: str) -> list[Rule]:
        return [each for each in rules if op in each.pattern.ops or ANY_OP in each.pattern.ops]

    for graph in target.graphs if isinstance(target, Model) else [target]:
        if any(map(rules_for, graph.op_types())):
            _rewrite(graph, rules_for, context)


def _rewrite(graph: Graph, rules_for: Callable[[str], list[Rule]], context: Context) -> None:
    infer_shapes(graph)
    queue = deque(graph.sorted_nodes())
    queued = set(queue)
    allowance = _REWRITES_PER_NODE * (len(queue) + 20)

    def revisit(nodes: list[Node]) -> None:
        for node in nodes:
            if node not in queued:
                queued.add(node)
                queue.append(node)

    while queue:
        node = queue.popleft()
        queued.remove(node)
        if node.is_removed:
            continue
        if node.is_stale and infer_node(node):
            revisit(node.successors)
        if not (candidates := rules_for(node.op)) or is_protected(node):
            continue
        name = node.name
        for candidate in candidates:
            if (touched := _attempt(candidate, node, context)) is not None:
                revisit(touched)
                context.fired(candidate.name, name)
                if (allowance := allowance - 1) == 0:
                    raise GraphpassError(f"the rules do not settle: {candidate.name} still fires at {name!r}")
                break


def _attempt(candidate: Rule, node: Node, context: Context) -> list[Node] | None:
    """Try each match. Returns the nodes that a rewrite touched, or None if there was none."""
    graph, name = node.graph, node.name
    for captures in candidate.pattern.match_node(node, {}):
        build, version = Builder(node), graph.version
        touched = graph.journal = []
        try:
            outcome = candidate.function(build, **captures)
            if isinstance(outcome, Declined):
                context.declined(candidate.name, outcome.reason)
                outcome = False
            elif outcome is not None and not isinstance(outcome, bool):
                outcome = graph.replace(node, outcome)
            build.discard()
        except Exception as error:
            error.add_note(f"in rule {candidate.name} at node {name!r}")
            raise
        finally:
            graph.journal = None
        if outcome:
            return touched
        if build.created:
            # What was built has been taken down again, which is no change.
            graph.version = version
    return None
