"""Swapping and deleting nodes without changing what the graph means.

A node stands for more than its value. Whoever reads it also waits for its control inputs, is dead
when it is dead, and runs in its loop frame. These functions hand all of that on.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from passes.ir.errors import GraphpassError
from passes.ir.guards import guard_of
from passes.ir.node import FED, Node, Value
from passes.ir.semantics import (
    ARG,
    CONTROL_FLOW,
    INERT,
    PLACEHOLDER,
    SWITCH,
    edge_may_keep_an_effect,
    has_effects_behind_results,
    is_known_by_name,
    is_protected,
    is_pure,
)

# How far to search for proof that a dependency is implied. Giving up costs only a control edge.
_SEARCH_LIMIT = 64
# A Merge needs only one input, loop ops lead into other frames, and a fed node may not run at all.
_OPAQUE = (CONTROL_FLOW - SWITCH) | PLACEHOLDER | {FED}
# These do not run if their output is fed.
_MAY_BE_FED = frozenset({FED, "PlaceholderWithDefault"})

Dependency = Value | Node


def needs_anchor(node: Node) -> bool:
    """Whether a control edge from the node says something else than reading its output does.

    The output may be dead, or fed, or wait for an effect that the control edge does not wait for. The edge
    from a lowered loop also waits for the variables that TensorFlow would prune.
    """
    if edge_may_keep_an_effect(node):
        return True
    return node.op in SWITCH or node.op in _MAY_BE_FED or has_effects_behind_results(node)


def anchor(value: Value, avoid: Node | None = None) -> Node:
    """A node such that a control edge from it is live exactly when the value is."""
    if not needs_anchor(value.node):
        return value.node
    for user, _ in value.uses:
        if user.op == "Identity" and user is not avoid and not user.control_inputs and not is_protected(user):
            return user
    return value.node.graph.add(
        "Identity", [value], name=f"{value.node.name}/anchor", device=value.node.device
    )


def replace(node: Node, values: Sequence[Value | None]) -> bool:
    """See `Graph.replace`."""
    if node.op in CONTROL_FLOW or node.op in PLACEHOLDER or node.op in (FED, ARG) or is_protected(node):
        return False
    pairs = [(old, new) for old, new in zip(node.outputs, values) if new is not None]
    _check(node, pairs)
    if any(new.is_ref for _, new in pairs):
        # Each reader of a reference sees the variable as it is at that moment.
        return False

    heir = _heir(pairs)
    needs = dependencies_that_matter(node)
    is_identity = node.op in ("Identity", "IdentityN") and list(node.inputs) == [new for _, new in pairs]
    if is_identity and (node.is_pinned or _is_anchor(node) or _carries_more(node, needs)):
        return False
    lost = [[] if is_identity else _lost_dependencies(node, needs, new) for _, new in pairs]
    if heir is not None:
        _wait_for(heir, (dependency for each in lost for dependency in each), node)
    elif node.is_pinned or any(lost):
        if node.is_pinned and [old.index for old, _ in pairs] != list(range(len(pairs))):
            return False
        pairs = _behind_identities(node, pairs, lost)
        heir = _heir(pairs)

    graph = node.graph
    for old, new in pairs:
        for user, position in list(old.uses):
            user.set_input(position, new)
    _hand_over_control_users(node, [new for _, new in pairs])
    sources = node.predecessors
    name, was_pinned, node.is_pinned = node.name, node.is_pinned, False
    graph.remove(node)
    if heir is not None:
        graph.rename(heir, name)
        heir.is_pinned = was_pinned
        for old, new in pairs:
            new.is_output = old.is_output
    remove_if_unused([*sources, *(new.node for _, new in pairs)])
    return True


def bypass(node: Node) -> None:
    """See `Graph.bypass`."""
    if node.is_pinned or any(value.uses for value in node.outputs):
        raise GraphpassError(f"node {node.name!r} cannot be bypassed: it is fetched or its outputs are read")
    lost = _lost_dependencies(node, dependencies_that_matter(node), None)
    for user in list(node.control_users):
        _wait_for(user, lost, node)
        user.remove_control_input(node)
    sources = node.predecessors
    node.graph.remove(node)
    remove_if_unused(sources)


def hand_over(node: Node, successor: Node, values: Iterable[tuple[Value, Value]]) -> None:
    """Delete a node in favour of one that already waits for all that it did. `values` pairs old and new."""
    for old, new in values:
        for user, position in list(old.uses):
            user.set_input(position, new)
    for user in list(node.control_users):
        user.add_control_input(successor)
        user.remove_control_input(node)
    node.graph.remove(node)


def remove_if_unused(nodes: Iterable[Node]) -> None:
    """Remove those that are pure and unused, and whatever that leaves unused in turn."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if not node.is_removed and not node.is_used and is_pure(node):
            stack += node.predecessors
            node.graph.remove(node)


def dependencies_that_matter(node: Node) -> list[Dependency]:
    """The inputs and control inputs that bring an effect, a check, deadness or a loop frame."""
    return [dependency for dependency in _dependencies(node) if _matters(dependency)]


def _is_anchor(identity: Node) -> bool:
    """Whether its control users would need a new Identity in its place."""
    return bool(identity.control_users) and any(needs_anchor(value.node) for value in identity.inputs)


def _carries_more(identity: Node, needs: list[Dependency]) -> bool:
    """Whether a reader of an Identity or IdentityN waits for more than it would by reading the input."""
    if not needs or (len(identity.inputs) == 1 and not identity.control_inputs):
        return False
    if len(needs) > _SEARCH_LIMIT:
        return True
    read = [new for old, new in zip(identity.outputs, identity.inputs) if old.is_used] or identity.inputs
    return any(_lost_dependencies(identity, needs, value) for value in read)


def _check(node: Node, pairs: list[tuple[Value, Value]]) -> None:
    replaced = {old for old, _ in pairs}
    if not pairs or any(old.is_used and old not in replaced for old in node.outputs):
        raise GraphpassError(f"the replacement for node {node.name!r} lacks an output that is in use")
    for old, new in pairs:
        if old.dtype and new.dtype and old.dtype is not new.dtype:
            raise GraphpassError(f"{old.name} is {old.dtype}, but its replacement is {new.dtype}")
        if new.node is node or new.node.graph is not node.graph or new.node.is_removed:
            raise GraphpassError(
                f"{new.name} cannot replace {old.name}: it is not another node of that graph"
            )
        if old in new.node.inputs[:_SEARCH_LIMIT] and new.node.op not in CONTROL_FLOW:
            raise GraphpassError(f"{new.name} cannot replace {old.name}, which it reads")


def _heir(pairs: list[tuple[Value, Value]]) -> Node | None:
    """The one new node that yields the values in the same positions, and so can take over the name."""
    heir = pairs[0][1].node
    if heir.is_used or heir.op in CONTROL_FLOW or heir.op in PLACEHOLDER or heir.op == ARG:
        return None
    if is_known_by_name(heir):
        return None
    return heir if all(new.node is heir and new.index == old.index for old, new in pairs) else None


def _behind_identities(
    node: Node, pairs: list[tuple[Value, Value]], lost: list[list[Dependency]]
) -> list[tuple[Value, Value]]:
    """Give the name and the control edges something to hang on, since the values have other readers."""
    graph, name = node.graph, f"{node.name}/forward"
    if node.is_pinned and len(pairs) > 1:
        carrier = graph.add("IdentityN", [new for _, new in pairs], name=name, device=node.device)
        _wait_for(carrier, (dependency for each in lost for dependency in each), node)
        return list(zip(node.outputs, carrier.outputs))
    wrapped = []
    for (old, new), dependencies in zip(pairs, lost):
        if dependencies or node.is_pinned:
            new = graph.add("Identity", [new], name=name, device=node.device).output
            _wait_for(new.node, dependencies, node)
        wrapped.append((old, new))
    return wrapped


def _wait_for(node: Node, dependencies: Iterable[Dependency], leaving: Node) -> None:
    for dependency in dependencies:
        source = anchor(dependency, avoid=leaving) if isinstance(dependency, Value) else dependency
        if source is not node:
            node.add_control_input(source)


def _hand_over_control_users(node: Node, values: list[Value]) -> None:
    if not node.control_users:
        return
    # Every new value carries all of the node's dependencies; the others are awaited since they may fail.
    sources = [value for value in values if value.node.op not in INERT or guard_of(value.node).matters]
    for user in list(node.control_users):
        _wait_for(user, sources, node)
        user.remove_control_input(node)


def _dependencies(node: Node) -> list[Dependency]:
    return [*node.inputs, *node.control_inputs]


def _node_of(dependency: Dependency) -> Node:
    return dependency.node if isinstance(dependency, Value) else dependency


def _lost_dependencies(node: Node, needs: list[Dependency], replacement: Value | None) -> list[Dependency]:
    """What must be awaited besides the replacement in order to have all that the node needs."""
    lost: list[Dependency] = []
    pending = [dependency for dependency in needs if dependency is not replacement]
    if not pending:
        return lost
    implied = _implied_by(replacement) if replacement is not None else set()
    leaving = {node}
    for dependency in pending:
        source = _node_of(dependency)
        if dependency in implied or source in leaving:
            continue
        if is_pure(source) and not _is_check(dependency) and source.op != "EnsureShape":
            further = [each for each in dependencies_that_matter(source) if each not in implied]
            if not further:
                continue
            if len(leaving) < _SEARCH_LIMIT and _only_feeds(source, leaving):
                leaving.add(source)
                pending += further
                continue
        lost.append(dependency)
        implied.add(dependency)
    return lost


def _matters(dependency: Dependency) -> bool:
    return _is_check(dependency) or guard_of(_node_of(dependency)).matters


def _is_check(dependency: Dependency) -> bool:
    """A control edge from an op that can fail is there to raise its error."""
    return isinstance(dependency, Node) and dependency.op not in INERT


def _only_feeds(source: Node, readers: set[Node]) -> bool:
    edges = len(source.control_users) + sum(len(value.uses) for value in source.outputs)
    return not source.is_pinned and edges <= _SEARCH_LIMIT and readers.issuperset(source.successors)


def _implied_by(value: Value) -> set[Dependency]:
    """Some of what has run, and is live, whenever the value is live."""
    implied: set[Dependency] = set()
    pending: list[Dependency] = [value]
    visited = 0
    for dependency in pending:
        source = _node_of(dependency)
        implied.add(dependency)
        if dependency is not source and (source in implied or source.op in _MAY_BE_FED):
            continue
        if not edge_may_keep_an_effect(source):
            implied.add(source)
        if not needs_anchor(source):
            implied.update(source.outputs)
        if source.op not in _OPAQUE and visited < _SEARCH_LIMIT:
            visited += 1
            # TensorFlow inlines a loop or a call, and a result then waits only for what it reads.
            awaited = source.control_inputs if source.callees else _dependencies(source)
            pending += [each for each in awaited if each not in implied]
    return implied
