"""A model's segments, from `outline-segments` until `build-engines`.

A segment is a call to a function of its own. The call's attribute `_graphpass_segment` holds, as JSON, what
has been chosen for it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from passes.ir import Function, GraphpassError, Model, Node, Value
from passes.ir.library import SEGMENT_ATTR
from passes.ir.outlining import Subgraph, extract_function, substitute
from passes.ir.splice import splice
from passes.ir.traversal import ancestors
from passes.ops import infer_shapes
from passes.ops.flops import flop_count
from passes.trt.network.registry import require
from passes.trt.segmentation.grouping import placements
from passes.trt.segmentation.search import find_subgraphs, is_native_work, is_segment, running_nodes
from passes.trt.segmentation.support import SupportChecker

PRECISIONS = ("fp32", "fp16", "bf16", "int8")
MIN_SIZE = 3
_REASONS = "reasons to stay native"


class Segment:
    """Nodes that will become one engine. Once dissolved or merged, it is no longer valid."""

    def __init__(self, call: Node) -> None:
        self.call = call

    def __repr__(self) -> str:
        return f"<segment {self.name}: {len(self.function)} nodes>"

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def function(self) -> Function:
        """Holds its nodes. A pass may edit it like any function, provided that they still convert."""
        if self.call.is_removed or SEGMENT_ATTR not in self.call.attrs:
            raise GraphpassError(f"the segment {self.name!r} has been dissolved, merged or built")
        return self.call.graph.model.functions[self.call.attr("f").name]

    @property
    def nodes(self) -> list[Node]:
        """Sorted, without the constants."""
        body = set(self.function.body)
        return [node for node in self.function.sorted_nodes() if node in body and node.op != "Const"]

    @property
    def share(self) -> float:
        """Of the model's arithmetic, from 0 to 1."""
        return shares(self.function.model)[self.call]

    @property
    def precision(self) -> str | None:
        """None until it is set. `choose-precision` leaves a precision that is set as it is."""
        return self.stored.get("precision")

    @precision.setter
    def precision(self, precision: str) -> None:
        if precision not in PRECISIONS:
            raise GraphpassError(f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        self.store({"precision": precision})

    @property
    def stored(self) -> dict[str, Any]:
        return dict(json.loads(self.call.attrs[SEGMENT_ATTR]))

    def store(self, choices: Mapping[str, Any]) -> None:
        self.call.set_attr(SEGMENT_ATTR, json.dumps(choices, separators=(",", ":")).encode())

    def dissolve(self, reason: str = "a pass dissolved its segment") -> list[Node]:
        """Leave its nodes to TensorFlow, and return them. The report shows the reason."""
        model = self.function.model
        nodes = _inline(self.call)
        note_native(model, dict.fromkeys(nodes, reason))
        return nodes

    def split_at(self, node: Node, reason: str) -> list[Segment]:
        """Leave one of its nodes to TensorFlow. Returns the segments of the others, and in its bodies."""
        model, precision = self.function.model, self.precision
        # Inlining keeps the order of the nodes, but may change their names.
        count = sum(each.op == node.op for each in self.nodes[self.nodes.index(node) :])
        bodies = model.reachable_functions(node.callees)
        nodes = self.dissolve(reason)
        culprit = [each for each in nodes if each.op == node.op][-count:][0]
        candidates = {*nodes, *(each for name in bodies for each in model.functions.get(name, ()))} - {
            culprit
        }
        checker = SupportChecker(vet=lambda each: require(each in candidates, reason))
        subgraphs, refusals = find_subgraphs(model, checker, MIN_SIZE)
        note_native(model, {each: why for each, why in refusals.items() if each in candidates})
        parts = outline(model, subgraphs)
        for part in parts if precision else ():
            part.store({"precision": precision})
        return parts

    def merge(self, other: Segment) -> Segment:
        """One segment in place of the two. Raises GraphpassError, and changes nothing, if that cannot be."""
        model, graph, calls = self.function.model, self.call.graph, [self.call, other.call]
        if other.function is self.function or other.call.graph is not graph:
            raise GraphpassError("only two different segments of one graph can be merged")
        refused = f"{self.name!r} and {other.name!r} cannot be merged"
        if len({placement for node, placement in placements(graph).items() if node in calls}) > 1:
            raise GraphpassError(f"{refused}: they differ in device, branch or signature")
        awaited = ancestors(source for call in calls for source in call.predecessors if source not in calls)
        if any(call in awaited for call in calls):
            raise GraphpassError(f"{refused}: other nodes run between them, so that would make a cycle")
        (merged,) = merge_all(model, [sorted(calls, key=graph.sorted_nodes().index)])
        return merged


def segments(model: Model) -> list[Segment]:
    """Those that `outline-segments` has made and `build-engines` has yet to build."""
    return [Segment(node) for graph in model.graphs for node in graph if SEGMENT_ATTR in node.attrs]


def outline(model: Model, subgraphs: Sequence[Subgraph]) -> list[Segment]:
    functions = [extract_function(each, f"graphpass_segment_{index}") for index, each in enumerate(subgraphs)]
    renamed: dict[Value, Value] = {}
    made = [
        Segment(substitute(subgraph, function, renamed)) for subgraph, function in zip(subgraphs, functions)
    ]
    for segment in made:
        segment.store({})
    return made


def merge_all(model: Model, groups: Sequence[Sequence[Node]]) -> list[Segment]:
    """One segment for each group of sorted calls. It keeps a precision that they all have."""
    for graph in dict.fromkeys(calls[0].graph for calls in groups):
        infer_shapes(graph)
    precisions = [{Segment(call).precision for call in calls} for calls in groups]
    merged = outline(model, [Subgraph.of(calls) for calls in groups])
    for segment, (precision, *others) in zip(merged, precisions):
        for inner in [node for node in segment.function if SEGMENT_ATTR in node.attrs]:
            _inline(inner)
        if precision is not None and not others:
            segment.precision = precision
    return merged


def _inline(call: Node) -> list[Node]:
    graph, name = call.graph, call.attr("f").name
    nodes = splice(call, graph.model.functions[name], set(), keeps_names=True)
    graph.model.remove_function(name)
    if call.outputs:
        graph.replace(call, list(call.inputs))
    return [node for node in nodes if not node.is_removed]


def shares(model: Model) -> dict[Node, float]:
    """The part of the model's arithmetic in the call of each segment or engine."""
    for graph in model.graphs:
        infer_shapes(graph)
    flops = {node: flop_count(node) for graph in model.graphs for node in graph if is_segment(node)}
    native = (node for node in running_nodes(model) if is_native_work(node) and not node.callees)
    total = sum(flops.values()) + sum(map(flop_count, native))
    return {call: count / max(total, 1) for call, count in flops.items()}


def original_name(value: Value) -> str:
    """The name that a value of a segment's graph had before outlining."""
    if not is_segment(value.node):
        return value.name
    return value.node.graph.model.functions[value.node.attr("f").name].results[value.index].name


def note_native(model: Model, reasons: Mapping[Node, str]) -> None:
    named = {(node.graph.name, node.name): reason for node, reason in reasons.items()}
    model.metadata[_REASONS] = model.metadata.get(_REASONS, {}) | named


def why_native(model: Model, nodes: Iterable[Node]) -> dict[Node, str]:
    reasons = model.metadata.get(_REASONS, {})
    return {node: reasons.get((node.graph.name, node.name), "it is in no segment") for node in nodes}
