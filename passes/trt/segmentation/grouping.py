"""Choosing the sets of nodes that become engines."""

from collections.abc import Collection, Hashable, Mapping, Sequence

from passes.ir import DType, Graph, Node, Value
from passes.ir.guards import forward_predecessors, guard_of
from passes.ir.semantics import EXIT, MERGE, SWITCH
from passes.ir.traversal import needed_nodes
from passes.trt.network.translate import INTERNAL_TYPES
from passes.trt.segmentation.stages import group_by_stage

_ALWAYS_LIVE: frozenset[Hashable] = frozenset()


def find_segments(graph: Graph, supported: Collection[Node]) -> list[list[Node]]:
    """Connected sets of supported nodes, each sorted, any or all of which can be merged into one node.

    The nodes of a set have one placement: otherwise merging them would make some wait for inputs that never
    come. Constants belong to no set.
    """
    order, placement = graph.sorted_nodes(), placements(graph)
    colour = {node: placement[node] for node in order if node in supported and node.op != "Const"}
    readers = _only_readers(order, colour)
    members: dict[Node, list[Node]] = {}
    for node in colour:
        members.setdefault(readers.get(node, node), []).append(node)
    units, predecessors = _sorted_units(order, readers)
    groups = group_by_stage(predecessors, [colour.get(unit) for unit in units])
    return [[node for index in group for node in members[units[index]]] for group in groups]


def find_independent(graph: Graph, calls: Collection[Node], keeps_outputs_apart: bool) -> list[list[Node]]:
    """Sets of calls that can be merged although nothing connects them."""
    order = graph.sorted_nodes()
    units, predecessors = _sorted_units(order, {})
    placement, served = placements(graph), dict.fromkeys(order, 0)
    for bit, name in enumerate(graph.outputs if keeps_outputs_apart else ()):
        served[graph.value(name).node] |= 1 << bit
    for node in reversed(order):
        for source in node.predecessors:
            served[source] |= served[node]
    colours = [(placement[node], served[node]) if node in calls else None for node in units]
    groups = group_by_stage(predecessors, colours, connected=False)
    return [[units[index] for index in group] for group in groups if len(group) > 1]


def placements(graph: Graph) -> dict[Node, Hashable]:
    """Equal for nodes that share a device, are dead or live together, and serve the same signatures."""
    order = graph.sorted_nodes()
    liveness, callers = _liveness(order), _callers(graph, order)
    return {node: (node.device, liveness[node], callers.get(node)) for node in order}


def _awaited(node: Node) -> list[Node]:
    """Its predecessors, but for a constant input what that waits for, since constants are copied."""
    awaited = list(node.control_inputs)
    for value in node.inputs:
        awaited += value.node.control_inputs if value.node.op == "Const" else [value.node]
    return awaited


def _only_readers(order: Sequence[Node], colour: Mapping[Node, Hashable]) -> dict[Node, Node]:
    """For each node that makes a value which cannot leave an engine, the one node that it all leads to.

    Such a node must wait for that reader's stage, though it could run sooner.
    """
    readers: dict[Node, Node] = {}
    for node in reversed(order):
        if node in colour and any(value.dtype in INTERNAL_TYPES for value in node.outputs):
            ends = {readers.get(each, each) for each in node.successors}
            if len(ends) == 1 and colour.get(reader := ends.pop()) == colour[node]:
                readers[node] = reader
    return readers


def _sorted_units(order: Sequence[Node], joins: Mapping[Node, Node]) -> tuple[list[Node], list[list[int]]]:
    """The nodes in topological order, and their predecessors.

    One stands for each TensorFlow 1 loop, and each value of `joins` also for its keys.
    """
    loops: dict[str, Node] = {}
    unit_of = {}
    for node in order:
        frames = guard_of(node.inputs[0].node if node.op in EXIT else node).frames
        unit_of[node] = loops.setdefault(frames[0], node) if frames else joins.get(node, node)
    sources: dict[Node, dict[Node, None]] = {unit: {} for unit in unit_of.values()}
    targets: dict[Node, list[Node]] = {unit: [] for unit in sources}
    for node, unit in unit_of.items():
        sources[unit].update(
            dict.fromkeys(unit_of[each] for each in _awaited(node) if unit_of[each] is not unit)
        )
    for unit, each in sources.items():
        for source in each:
            targets[source].append(unit)

    waiting = {unit: len(each) for unit, each in sources.items()}
    units = [unit for unit, count in waiting.items() if count == 0]
    for unit in units:
        for target in targets[unit]:
            waiting[target] -= 1
            if waiting[target] == 0:
                units.append(target)
    index = {unit: position for position, unit in enumerate(units)}
    return units, [[index[source] for source in sources[unit]] for unit in units]


def _liveness(order: Sequence[Node]) -> dict[Node, frozenset[Hashable]]:
    """For each node, conditions that all hold exactly when it is live."""
    conditions: dict[Node, frozenset[Hashable]] = {}

    def of_value(value: Value) -> frozenset[Hashable]:
        node = value.node
        if node.written_op in SWITCH:
            return conditions[node] | {(node.inputs[1], value.index)}
        return conditions[node]

    for node in order:
        if not guard_of(node).conditional:
            conditions[node] = _ALWAYS_LIVE
        elif node.op in MERGE or node.op in EXIT or guard_of(node).frames:
            is_join = node.op in MERGE and len(forward_predecessors(node)) == len(node.inputs) == 2
            shared = _either(*map(of_value, node.inputs)) if is_join else None
            conditions[node] = frozenset([node]) if shared is None else shared
        else:
            awaited = [*map(of_value, node.inputs), *(conditions[each] for each in node.control_inputs)]
            conditions[node] = awaited[0] if len(awaited) == 1 else _ALWAYS_LIVE.union(*awaited)
    return conditions


def _either(a: frozenset[Hashable], b: frozenset[Hashable]) -> frozenset[Hashable] | None:
    """The conditions of a Merge of the two sides of one predicate; None for any other Merge."""
    match [*(a - b), *(b - a)]:
        case [(Value() as first, _), (second, _)] if (
            first is second and first.dtype is DType.BOOL and len(a) == len(b)
        ):
            return a & b
    return None


def _callers(graph: Graph, order: Sequence[Node]) -> Mapping[Node, int]:
    """For each node of the main graph, a bit for each signature that runs it."""
    model = graph.model
    if graph is not model.graph or len(model.signatures) < 2:
        return {}
    masks = dict.fromkeys(order, 0)
    for bit, signature in enumerate(model.signatures.values()):
        fed = {graph.value(name) for name in signature.inputs.values()}
        for node in needed_nodes(graph, (graph.value(name).node for name in signature.outputs.values()), fed):
            masks[node] |= 1 << bit
    return masks
