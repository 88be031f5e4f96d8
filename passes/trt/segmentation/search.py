"""Deciding, for a whole model, which segments deserve an engine and why the other nodes stay native."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from passes.ir import Function, Graph, Model, Node
from passes.ir.semantics import ARG, CALL, CONTROL_RET, FUNCTIONAL, PLACEHOLDER, RETVAL
from passes.ir.traversal import ancestors
from passes.ops import infer_shapes
from passes.trt.network.registry import Arithmetic
from passes.trt.network.translate import converter_for
from passes.trt.segmentation.grouping import find_segments
from passes.trt.segmentation.outlining import Segment, copy_size_computations
from passes.trt.segmentation.support import Support, SupportChecker

# Leaving these to TensorFlow leaves it no work.
_PLUMBING = PLACEHOLDER | {ARG, RETVAL, CONTROL_RET, "Const", "Identity", "IdentityN", "NoOp", "VarHandleOp"}


@dataclass
class Survey:
    segments: list[Segment] = field(default_factory=list)
    # The nodes that TensorFlow has to compute, each with the reason.
    native: dict[Node, str] = field(default_factory=dict)


def survey(model: Model, checker: SupportChecker, min_segment_size: int) -> Survey:
    """Look at what the model's outputs need: the main graph, and the functions that stay native."""
    result = Survey()
    graphs: dict[Graph, None] = {model.graph: None}
    pending = [model.graph]
    for graph in pending:
        support = checker.check(graph, nodes := _needed_nodes(graph))
        result.segments += _segments(graph, nodes, support, min_segment_size)
        for node, reason in support.refusals.items():
            if node.is_removed:
                continue
            entered = _bodies(node)
            pending += [body for body in entered if body not in graphs]
            graphs.update(dict.fromkeys(entered))
            if node.op not in _PLUMBING and not (entered and node.op in CALL):
                result.native[node] = reason
    return result


def _needed_nodes(graph: Graph) -> set[Node]:
    if isinstance(graph, Function):
        return set(graph)
    model = graph.model
    fetched = [name for each in model.signatures.values() for name in each.outputs.values()] or graph.outputs
    return set(ancestors(graph.value(name).node for name in fetched))


def _bodies(node: Node) -> list[Function]:
    """The functions that a native node runs, where an engine could take part. XLA cannot call one."""
    model = node.graph.model
    if node.op not in FUNCTIONAL and node.op not in model.functions:
        return []
    bodies = [model.functions[name] for name in node.callees if name in model.functions]
    is_compiled = any(
        attrs.get("_XlaMustCompile") for attrs in (node.attrs, *(body.attrs for body in bodies))
    )
    return [] if is_compiled else bodies


def _segments(graph: Graph, nodes: set[Node], support: Support, min_size: int) -> list[Segment]:
    while True:
        groups = find_segments(graph, nodes - support.refusals.keys())
        torn = [node for group in groups for node in _torn_from_their_lists(group, support)]
        if not torn:
            break
        support.refusals.update(dict.fromkeys(torn, "its TensorList would have to leave the engine"))

    worthwhile = []
    for group in groups:
        if (reason := _why_not_worthwhile(group, support, min_size)) is None:
            worthwhile.append(group)
        else:
            support.refusals.update(dict.fromkeys(group, reason))
    copy_size_computations(worthwhile, support.size_nodes)
    infer_shapes(graph)
    return [Segment.of(group) for group in worthwhile]


def _torn_from_their_lists(group: Sequence[Node], support: Support) -> list[Node]:
    members = set(group)
    bound = [support.bound[node] for node in group if node in support.bound]
    return [node for each in bound if not members.issuperset(each) for node in each]


def _why_not_worthwhile(group: Sequence[Node], support: Support, min_size: int) -> str | None:
    model = group[0].graph.model
    size = sum(1 + sum(len(model.functions[name]) for name in node.callees) for node in group)
    if size < min_size:
        return f"its segment has fewer than {min_size} nodes"
    computing = (node for node in group if node not in support.size_nodes)
    if all(converter_for(node).arithmetic is Arithmetic.NONE for node in computing):
        return "its segment only moves data"
    segment = Segment.of(group)
    if not segment.inputs or not segment.outputs:
        return "its segment has no input or no output"
    if any(value.shape is None for value in segment.inputs):
        return "the rank of an input of its segment is unknown"
    return None
