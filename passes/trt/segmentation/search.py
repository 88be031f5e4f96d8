"""Deciding, for a whole model, which segments deserve an engine and why the other nodes stay native."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from passes.ir import Function, Graph, Model, Node, is_pure
from passes.ir.library import ENGINE_ATTR, SEGMENT_ATTR, is_marked
from passes.ir.outlining import Subgraph
from passes.ir.semantics import ARG, CALL, CONTROL_RET, FUNCTIONAL, PLACEHOLDER, RETVAL, WHILE
from passes.ir.traversal import ancestors
from passes.ops import infer_shapes
from passes.trt.network.registry import Arithmetic
from passes.trt.network.translate import SHAPE_OPS, converter_for
from passes.trt.segmentation.grouping import find_segments
from passes.trt.segmentation.host_checks import HOST_ATTR
from passes.trt.segmentation.support import Support, SupportChecker

# Leaving these to TensorFlow leaves it no work.
_PLUMBING = PLACEHOLDER | {ARG, RETVAL, CONTROL_RET, "Const", "Identity", "IdentityN", "NoOp", "VarHandleOp"}
_PLUMBING |= {"Assert"}


def find_subgraphs(
    model: Model, checker: SupportChecker, min_size: int
) -> tuple[list[Subgraph], dict[Node, str]]:
    """The subgraphs that deserve an engine, and why each other node does not.

    Looks at what the model's outputs need: the main graph, and the functions that stay native.
    """
    subgraphs: list[Subgraph] = []
    refusals: dict[Node, str] = {}
    graphs: list[Graph] = [model.graph]
    seen = set(graphs)
    for graph in graphs:
        _give_loops_their_own_lists(graph)
        support = checker.check(graph, nodes := _needed_nodes(graph))
        subgraphs += _segments(graph, nodes, support, min_size)
        refusals.update((node, why) for node, why in support.refusals.items() if not node.is_removed)
        entered = [body for node in support.refusals if not node.is_removed for body in _bodies(node)]
        graphs += [body for body in dict.fromkeys(entered) if body not in seen]
        seen.update(entered)
    return subgraphs, refusals


def running_nodes(model: Model, outputs: Iterable[str] | None = None) -> Iterator[Node]:
    """What the outputs need (all, by default), in the main graph and in the functions that stay native."""
    graphs: list[Graph] = [model.graph]
    seen = set(graphs)
    for graph in graphs:
        needed = _needed_nodes(graph, outputs)
        for node in filter(needed.__contains__, graph.sorted_nodes()):
            entered = [body for body in dict.fromkeys(_bodies(node)) if body not in seen]
            graphs += entered
            seen.update(entered)
            yield node


def is_native_work(node: Node) -> bool:
    """Whether a running node computes anything outside the segments. A model's checks do not count."""
    if node.op in _PLUMBING or HOST_ATTR in node.attrs or is_segment(node):
        return False
    return node.op not in CALL or not _bodies(node)


def is_segment(node: Node) -> bool:
    """Or an engine already."""
    return SEGMENT_ATTR in node.attrs or ENGINE_ATTR in node.attrs


def _needed_nodes(graph: Graph, outputs: Iterable[str] | None = None) -> set[Node]:
    if isinstance(graph, Function):
        return set(graph)
    model = graph.model
    fetched = [name for each in model.signatures.values() for name in each.outputs.values()] or graph.outputs
    return set(ancestors(graph.value(name).node for name in (fetched if outputs is None else outputs)))


def _bodies(node: Node) -> list[Function]:
    """The functions that a native node runs, where an engine could take part. XLA cannot call one."""
    model = node.graph.model
    if (
        is_marked(node)
        or HOST_ATTR in node.attrs
        or (node.op not in FUNCTIONAL and node.op not in model.functions)
    ):
        return []
    bodies = [model.functions[name] for name in node.callees if name in model.functions]
    is_compiled = any(
        attrs.get("_XlaMustCompile") for attrs in (node.attrs, *(body.attrs for body in bodies))
    )
    return [] if is_compiled else bodies


def _give_loops_their_own_lists(graph: Graph) -> None:
    """After `cse` loops share their equal lists, so all of them would have to be in one engine, or none."""
    for node in filter(is_pure, graph.find("EmptyTensorList", "TensorListFromTensor", "TensorListReserve")):
        loops = [user for user in node.output.users if user.op in WHILE]
        for loop in loops[1:]:
            own = graph.add(
                node.op,
                node.inputs,
                dict(node.attrs),
                name=node.name,
                control_inputs=node.control_inputs,
                device=node.device,
            )
            loop.set_inputs([own.output if value is node.output else value for value in loop.inputs])


def _segments(graph: Graph, nodes: set[Node], support: Support, min_size: int) -> list[Subgraph]:
    while True:
        groups = find_segments(graph, nodes - support.refusals.keys())
        torn = [node for group in groups for node in _torn_from_their_lists(group, support)]
        if not torn:
            break
        support.refusals.update(
            dict.fromkeys(torn, "a TensorList, complex or int8 value would have to leave the engine")
        )

    worthwhile = []
    for group in groups:
        if (reason := _why_not_worthwhile(group, support, min_size)) is None:
            worthwhile.append(group)
        else:
            support.refusals.update(dict.fromkeys(group, reason))
    _copy_size_computations(worthwhile, support.size_nodes)
    infer_shapes(graph)
    return [Subgraph.of(group) for group in worthwhile]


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
    segment = Subgraph.of(group)
    if not segment.inputs or not segment.outputs:
        return "its segment has no input or no output"
    if any(value.shape is None for value in segment.inputs):
        return "the rank of an input of its segment is unknown"
    return None


def _copy_size_computations(segments: Sequence[list[Node]], size_nodes: Collection[Node]) -> None:
    """Give each segment its own copy of the shape arithmetic that it reads from outside.

    TensorRT must see where a size comes from, so it cannot be an input of the engine.
    """
    originals: list[Node] = []
    for nodes in segments:
        members = set(nodes)
        needed: dict[Node, None] = {}
        pending = [(value.node, False) for node in nodes for value in node.inputs]
        while pending:
            node, is_ready = pending.pop()
            if is_ready:
                needed[node] = None
            elif node in size_nodes and node not in members and node not in needed:
                pending.append((node, True))
                pending += [(value.node, False) for value in node.inputs if node.op not in SHAPE_OPS]
        if not needed:
            continue
        known = {value: value for node in needed for value in node.inputs}
        copies = nodes[0].graph.copy_nodes(needed, known)
        for node, copy in copies.items():
            copy.device = nodes[0].device
            for source in node.control_inputs:
                copy.add_control_input(copies.get(source, source))
        for node in nodes:
            node.set_inputs([known[value] if value.node in needed else value for value in node.inputs])
        nodes[:0] = copies.values()
        originals += needed
    if originals:
        originals[0].graph.remove_if_unused(originals)
        for nodes in segments:
            nodes[:] = [node for node in nodes if not node.is_removed]
