"""Rules, and the driver that applies them until none fires."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from passes.ir import Graph, GraphpassError, Model, Node, Value, is_pure
from passes.ir.buffers import overwriter
from passes.ir.semantics import BARRIER, is_protected
from passes.manager.builder import Builder
from passes.manager.context import Context
from passes.manager.patterns import Const, Either, Op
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
    """What `@rule` makes of a function."""

    name: str
    pattern: Op | Const
    function: Callable[..., Outcome]

    def bind(self, **options: Any) -> Rule:
        """The same rule, with further keyword arguments for its function."""
        return replace(self, function=functools.partial(self.function, **options))


def rule(pattern: Op | Const | str | Iterable[str]) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule of a function that takes a Builder and, by keyword, the pattern's captures.

    A string or a trait is a pattern with just the root's ops; `"*"` is any op. The root is `build.node`.
    """
    if isinstance(pattern, Either) or callable(pattern):
        raise GraphpassError('the root of a rule is an Op, a Const or op names: write @rule("Relu|Relu6")')
    root = pattern if isinstance(pattern, Op | Const) else Op(pattern)
    return lambda function: Rule(function.__name__, root, function)


def apply_rules(
    target: Model | Graph, rules: Iterable[Rule], context: Context, *, pure_only: bool = False
) -> None:
    """Apply the rules to a graph, or to every graph of a model, until none fires.

    Nodes are visited inputs first, and again when they or their neighbours change. Where several
    rules match, the first that does not decline wins.

    Algebraic rules want `pure_only`. It skips roots that are not `is_pure`, such as a reader of a reference
    variable, and does nothing in a model where an op overwrites a tensor that has been read.
    """
    rules = list(rules)
    if (
        pure_only
        and (writer := overwriter(target if isinstance(target, Model) else target.model)) is not None
    ):
        context.note(f"arithmetic and layout stay, as {writer.name!r} overwrites a tensor that has been read")
        return

    @functools.cache
    def rules_for(op: str) -> list[Rule]:
        return [each for each in rules if op in each.pattern.ops or ANY_OP in each.pattern.ops]

    for graph in target.graphs if isinstance(target, Model) else [target]:
        if any(map(rules_for, graph.op_types())):
            _rewrite(graph, rules_for, context, pure_only)


def _rewrite(graph: Graph, rules_for: Callable[[str], list[Rule]], context: Context, pure_only: bool) -> None:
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
        if not (candidates := rules_for(node.op)) or (not is_pure(node) if pure_only else is_protected(node)):
            continue
        if node.op == "Reshape" and BARRIER in node.attrs:  # It looks needless, and is there for Grappler.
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
            if analyses := graph.model.analyses:
                # A result from in between must not pass for that of a later version.
                now = graph.model.version
                graph.model.analyses = {key: each for key, each in analyses.items() if each[0] <= now}
    return None
