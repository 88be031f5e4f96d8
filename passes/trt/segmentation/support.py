"""Which nodes an engine can hold, found by running their converters on throwaway networks."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field

from passes.ir import Graph, Node, Value, is_pure
from passes.ir.guards import guard_of
from passes.ir.library import is_marked
from passes.ir.node import FED
from passes.ir.semantics import ARG, RETVAL
from passes.ops import infer_shapes
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import Unsupported, require
from passes.trt.network.translate import (
    INTERNAL_TYPES,
    SHAPE_OPS,
    can_cross,
    converter_for,
    describe_internal,
    is_short,
    known_elements,
    translate_nodes,
)
from passes.trt.segmentation.disjoint_sets import DisjointSets
from passes.trt.segmentation.host_checks import HOST_ATTR

# Each shape that TensorRT infers costs time for every input, so further inputs of one form share a tensor.
_MAX_DISTINCT_INPUTS = 32


@dataclass
class Support:
    """The verdicts on one graph."""

    # Why each node stays native. Constants have no verdict: they are copied to where they are needed.
    refusals: dict[Node, str] = field(default_factory=dict)
    # Supported nodes whose outputs follow from shapes and constants alone.
    size_nodes: set[Node] = field(default_factory=set)
    # Each node that touches a value of an internal type, with all that must therefore share its engine.
    bound: dict[Node, list[Node]] = field(default_factory=dict)


class SupportChecker:
    def __init__(
        self,
        exclude_ops: Collection[str] = (),
        exclude_nodes: Collection[str] = (),
        vet: Callable[[Node], None] | None = None,
    ) -> None:
        """`vet` may refuse a node by raising Unsupported."""
        self._vet = vet
        self._exclude_ops = exclude_ops
        self._exclude_nodes = exclude_nodes
        self._verdicts: dict[Hashable, str | None] = {}

    def check(self, graph: Graph, nodes: Collection[Node]) -> Support:
        """Judge `nodes`, which hold all of their own inputs."""
        infer_shapes(graph)
        order = [node for node in graph.sorted_nodes() if node in nodes and node.op != "Const"]
        support = Support(bound=_bound_by_lists(order))
        for node in order:
            group = support.bound.get(node, [node])
            if node is not group[-1]:
                continue
            if (reason := self._refusal(group, support)) is not None:
                support.refusals.update(dict.fromkeys(group, reason))
            elif (
                not node.callees
                and all(map(is_short, node.outputs))
                and (node.op in SHAPE_OPS or all(_is_size(value, support) for value in node.inputs))
            ):
                support.size_nodes.add(node)
        return support

    def _refusal(self, group: Sequence[Node], support: Support) -> str | None:
        try:
            for node in group:
                self._check_without_tensorrt(node)
        except Unsupported as refusal:
            if len(group) == 1:
                return str(refusal)
            shared = describe_internal(next(v.dtype for v in group[-1].inputs if v.dtype in INTERNAL_TYPES))
            if node.op in (ARG, RETVAL):
                return f"its {shared} enters or leaves the function, which stays in TensorFlow"
            return f"it shares a {shared} with {node.op}: {refusal}"
        if len(group) > 1 or group[0].callees:
            return _trial(group, support)
        key = _cache_key(group[0], support)
        if key not in self._verdicts:
            self._verdicts[key] = _trial(group, support)
        return self._verdicts[key]

    def _check_without_tensorrt(self, node: Node) -> None:
        require(node.op != FED, "it can be fed")
        require(HOST_ATTR not in node.attrs, "it belongs to a check that the host makes")
        require(not is_marked(node), "it is a segment already")
        model = node.graph.model
        require(model.endpoints.keys().isdisjoint(node.callees), "it calls an endpoint of the model")
        inner = [
            each for name in model.reachable_functions(node.callees) for each in model.functions.get(name, ())
        ]
        require(not any(map(is_marked, inner)), "it holds a segment, or a call that a CUDA kernel serves")
        for each in (node, *inner):
            is_named = any(fnmatch.fnmatchcase(each.name, pattern) for pattern in self._exclude_nodes)
            require(each.op not in self._exclude_ops and not is_named, "it is excluded")
        if self._vet is not None:
            self._vet(node)
        # A converter of an op unknown to stock TensorFlow vouches for that op.
        require(
            is_pure(node) or (node.definition is None and not node.callees), "it has state or side effects"
        )
        converter_for(node)
        require(not guard_of(node).frames, "it is inside a TensorFlow 1 loop")


def _is_size(value: Value, support: Support) -> bool:
    return value.tensor is not None or value.node in support.size_nodes


def _sizes(value: Value) -> tuple[int | None, ...] | None:
    return None if value.shape is None else tuple(d if isinstance(d, int) else None for d in value.shape)


def _cache_key(node: Node, support: Support) -> Hashable:
    """Equal for nodes that a converter cannot tell apart."""
    inputs = [
        (value.dtype, _sizes(value), value.tensor, _is_size(value, support), known_elements(value))
        for value in node.inputs
    ]
    outputs = [(_sizes(value), value.is_used) for value in node.outputs]
    return node.op, frozenset(node.attrs.items()), tuple(inputs), tuple(outputs)


def _trial(nodes: Sequence[Node], support: Support) -> str | None:
    net = Net(is_trial=True)
    known: dict[Value, Operand] = {}
    inputs: dict[Hashable, Operand] = {}
    members = set(nodes)
    try:
        for value in dict.fromkeys(value for node in nodes for value in node.inputs):
            if value.node not in members and value.tensor is None:
                require(can_cross(value), f"an input has the type {value.dtype}")
                if (sizes := _sizes(value)) is None:
                    raise Unsupported("the rank of an input is unknown")
                form = value.dtype, sizes
                if len(known) < _MAX_DISTINCT_INPUTS or form not in inputs:
                    inputs[form] = net.input(f"input_{len(known)}", value.dtype.numpy, sizes)
                known[value] = net.wrap(net.held(inputs[form]))
                known[value].is_size = _is_size(value, support)
                known[value].elements = known_elements(value)
        translate_nodes(net, nodes, known)
    except Unsupported as refusal:
        return str(refusal)
    return None


def _bound_by_lists(order: Sequence[Node]) -> dict[Node, list[Node]]:
    sets: DisjointSets[Node] = DisjointSets()
    touching: set[Node] = set()
    for node in order:
        for value in node.inputs:
            if value.dtype in INTERNAL_TYPES and value.tensor is None:
                sets.unite(node, value.node)
                touching.update((node, value.node))
    return {node: group for group in sets.groups(n for n in order if n in touching) for node in group}
