"""Finding the first tensor that differs, and a small graph on which a pass still fails."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import Array, Graph, GraphpassError, Model, Node, ShapeAttr, Signature, Value
from passes.ir.copying import copy_model
from passes.ir.guards import guard_of
from passes.manager import Pipeline
from passes.ops import infer_shapes
from passes.verify.comparison import compare
from passes.verify.listing import listing
from passes.verify.native import fetch, native
from passes.verify.subject import Rejected, Trial
from passes.verify.tolerance import Tolerance, difference

_DEPTHS = (1, 2, 3, 4, 6, 8, 16, 64)
# Each attempt to drop one more node runs TensorFlow twice.
_MAX_TRIMS = 24


@dataclass(frozen=True)
class Reduced:
    """A graph, and inputs by tensor name, on which the pass changes the result."""

    model: Model
    feeds: Mapping[str, Array]

    def listing(self) -> list[str]:
        return listing(self.model)


def first_difference(
    before: Model,
    after: Model,
    feeds: Mapping[str, Array],
    outputs: Sequence[str],
    tolerance: Tolerance | None,
) -> tuple[str | None, Mapping[str, Array]]:
    """The earliest tensor of the main graph that has changed, and the values in `before` by name.

    It relies on the rule that a name which survives a pass means the same tensor.
    """
    graph = before.graph
    needed = _ancestors([graph.value(name) for name in outputs], set(map(graph.value, feeds)), None)
    inner = [
        value.name for node in graph.sorted_nodes() if node in needed for value in _fetchable_outputs(node)
    ]
    names = list(dict.fromkeys([*inner, *outputs]))
    old = fetch(before, feeds, names)
    if isinstance(old, Rejected):
        return None, feeds
    new = fetch(after, feeds, [name for name in names if _has(after.graph, name)])
    changed = (
        ()
        if isinstance(new, Rejected)
        else (name for name in names if name in new and difference(old[name], new[name], tolerance))
    )
    return next(iter(changed), None), {**old, **feeds}


def reduce_graph(
    model: Model,
    roots: Sequence[str],
    values: Mapping[str, Array],
    culprit: Pipeline,
    tolerance: Tolerance | None,
) -> Reduced | None:
    """Grow a subgraph backwards from `roots` until the pass fails on it, then drop single nodes.

    `values` are fed where the graph is cut.
    """
    graph = model.graph
    infer_shapes(graph)
    outputs = [graph.value(name) for name in roots]
    known = {graph.value(name) for name in values}
    inputs = known & {graph.value(name) for name in graph.inputs}

    def attempt(nodes: set[Node]) -> Reduced | None:
        cut = _cut(model, nodes, outputs, values)
        return cut if cut is not None and _fails(cut, culprit, tolerance) else None

    for depth in (*_DEPTHS, len(graph)):
        nodes = _ancestors(outputs, inputs, (depth, known))
        if (best := attempt(nodes)) is not None:
            break
    else:
        return None
    inner = [node for node in graph.sorted_nodes() if node in nodes and node.inputs and node.outputs]
    for node in inner[::-1][:_MAX_TRIMS]:
        cuts = inputs | {value for value in known if value.node is node or value.node not in nodes}
        fewer = _ancestors(outputs, cuts - set(outputs), None)
        if len(fewer) < len(nodes) and (smaller := attempt(fewer)) is not None:
            nodes, best = fewer, smaller
    return best


def _fetchable_outputs(node: Node) -> list[Value]:
    """The outputs that can be fetched whichever way the control flow goes."""
    guard = guard_of(node)
    if node.op == "Const" or guard.frames or guard.conditional:
        return []
    return [value for value in node.outputs if value.is_used and value.dtype.has_numpy and not value.is_ref]


def _has(graph: Graph, name: str) -> bool:
    node, _, index = name.rpartition(":")
    return node in graph and int(index) < len(graph.node(node).outputs)


def _ancestors(
    outputs: Sequence[Value], cuts: Collection[Value], limit: tuple[int, Collection[Value]] | None
) -> set[Node]:
    """What the outputs need, short of `cuts`. `limit` is a depth beyond which further values cut too."""
    depths = {value.node: 1 for value in outputs if value not in cuts}
    order = list(depths)
    for node in order:
        far = limit[1] if limit is not None and depths[node] >= limit[0] else ()
        sources = [value.node for value in node.inputs if value not in cuts and value not in far]
        for source in (*sources, *node.control_inputs):
            if source not in depths:
                depths[source] = depths[node] + 1
                order.append(source)
    return set(order)


def _cut(
    model: Model, nodes: set[Node], outputs: Sequence[Value], values: Mapping[str, Array]
) -> Reduced | None:
    """The nodes as a model of their own, with a placeholder for each value that comes from outside."""
    part = copy_model(model)
    part.graph, part.origin = Graph(part), None
    part.endpoints = {}
    part.variables = {node.name: model.variables[node.name] for node in nodes if node.name in model.variables}
    called = part.reachable_functions(name for node in nodes for name in node.callees)
    for name in {*part.functions, *part.templates} - set(called):
        part.remove_function(name)
    part.header.ClearField("library")

    ordered = [node for node in model.graph.sorted_nodes() if node in nodes]
    copies: dict[Value, Value] = {}
    feeds = {}
    for value in dict.fromkeys([*(value for node in ordered for value in node.inputs), *outputs]):
        if value.node not in nodes:
            if value.name not in values:
                return None
            attrs = {"dtype": value.dtype, "shape": ShapeAttr.of(value.shape)}
            copies[value] = part.graph.add("Placeholder", attrs=attrs, name=value.node.name).output
            feeds[copies[value].name] = values[value.name]
    part.graph.copy_nodes(ordered, copies)
    # A control edge can bring in an input's own node.
    feeds |= {
        name: values[name]
        for name in model.graph.inputs
        if model.graph.value(name).node in nodes and name in values
    }
    part.graph.set_interface(feeds, [copies[value].name for value in outputs])
    sides = part.graph.inputs, part.graph.outputs
    part.signatures = {DEFAULT_KEY: Signature(*({name: name for name in side} for side in sides))}
    return Reduced(part, feeds)


def _fails(case: Reduced, culprit: Pipeline, tolerance: Tolerance | None) -> bool:
    rewritten = copy_model(case.model)
    try:
        culprit.run(rewritten)
    except GraphpassError:
        return False
    trial = Trial(DEFAULT_KEY, case.feeds)
    return compare(native(case.model), native(rewritten), [[[trial]]], tolerance, True).mismatch is not None
