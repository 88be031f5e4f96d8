"""Shape inference for given shapes of a model's inputs, which leaves the model as it was."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from passes.ir import Dim, Function, Graph, Model, Node, Shape, Value
from passes.ir.calls import called_functions, first_argument
from passes.ir.library import called_function, is_marked
from passes.ir.semantics import WHILE
from passes.ir.shape import static
from passes.ops import traits
from passes.ops.inference import infer_node, infer_shapes

# An index that passes through these is still a position.
_KEEPS_POSITIONS = frozenset({*traits.PASS_THROUGH, "BroadcastTo", "Cast", "ExpandDims", "Reshape", "Tile"})


@dataclass
class Trace:
    shapes: dict[Value, Shape | None] = field(default_factory=dict)
    # The number of elements in the largest tensor that is no constant.
    largest: int = 0
    # The largest that some sizes which depend on data can be, by the number of their symbol.
    bounds: dict[int, int] = field(default_factory=dict)
    # The first node that rejects the shapes, how many came before it, and the sizes that it was given.
    failure: Node | None = None
    progress: float = math.inf
    hints: tuple[int, ...] = ()


def trace(model: Model, given: Mapping[Value, Shape], wanted: Collection[Value] = ()) -> Trace:
    """With nothing `wanted`, it stops at the first failure."""
    tracer = _Tracer(wanted)
    tracer.enter(model.graph, dict(given), always_runs=True)
    return tracer.result


class _Tracer:
    def __init__(self, wanted: Collection[Value]) -> None:
        self.result = Trace()
        self._wanted = wanted
        self._entered: set[Graph] = set()
        self._count = 0

    def enter(self, graph: Graph, fixed: dict[Value, Shape], always_runs: bool) -> list[Shape | None]:
        """The shapes of the graph's results. Recurses once for each level of nested functions."""
        self._entered.add(graph)
        infer_shapes(graph)
        nodes = graph.sorted_nodes()
        saved = {
            value: (value.shape, value.elements, value.handle) for node in nodes for value in node.outputs
        }
        try:
            for node in nodes:
                self._visit(node, fixed, always_runs)
                if always_runs and self.result.failure is None:
                    self._check(node, lambda value: saved[value][0])
                elif self.result.failure is not None and not self._wanted:
                    break
            return [value.shape for value in graph.results] if isinstance(graph, Function) else []
        finally:
            for value, facts in saved.items():
                value.shape, value.elements, value.handle = facts
            for node in nodes:
                node.is_stale = False

    def _visit(self, node: Node, fixed: dict[Value, Shape], always_runs: bool) -> None:
        if node.is_stale:
            infer_node(node)
        if node.callees:
            fixed.update(self._enter_callees(node, always_runs))
        for value in node.outputs:
            if value in fixed:
                value.shape = fixed[value]
                for user in value.users:
                    user.is_stale = True
            if value in self._wanted:
                self.result.shapes[value] = value.shape
            if node.op != "Const" and (dims := static(value.shape)) is not None:
                self.result.largest = max(self.result.largest, math.prod(dims))
        if (bound := _most_rows(node)) is not None and not isinstance(
            rows := (node.output.shape or [0])[0], int
        ):
            self.result.bounds[rows.unknowns[0]] = bound

    def _enter_callees(self, node: Node, always_runs: bool) -> dict[Value, Shape]:
        """Returns what a plain call's function tells about the call's outputs."""
        callee = called_function(node)
        results: list[Shape | None] = []
        for function in [callee] if callee else called_functions(node):
            if function not in self._entered:
                shapes = self.enter(function, _arguments(node, function), always_runs and callee is not None)
                results = shapes if callee else []
        return {value: shape for value, shape in zip(node.outputs, results) if shape is not None}

    def _check(self, node: Node, declared: Callable[[Value], Shape | None]) -> None:
        """A shape rule gives no shape for a node whose inputs do not fit."""
        self._count += 1
        shape, general = (node.output.shape, declared(node.output)) if node.outputs else (None, None)
        is_rejected = general is not None and (shape is None or (0 in shape and 0 not in general))
        # A window that is larger than its input leaves the sizes unknown.
        if "strides" in node.attrs and "Backprop" not in node.op and static(node.inputs[0].shape) is not None:
            is_rejected |= general is not None and static(shape) is None
        if node.op in traits.CONVOLUTION:
            is_rejected |= _misfits_its_filter(node, declared(node.inputs[0]))
        if (is_rejected and not is_marked(node)) or _overruns_its_table(node):
            sizes = {size for value in node.inputs for size in value.shape or () if isinstance(size, int)}
            self.result.failure, self.result.progress = node, self._count
            self.result.hints = tuple(sorted(sizes - {0}, reverse=True))


def _arguments(node: Node, function: Function) -> dict[Value, Shape]:
    """What the node passes, less the sizes that a loop changes."""
    infer_shapes(function)
    passed: dict[Value, Shape] = {}
    body = node.graph.model.functions[node.attr("body").name] if node.op in WHILE else None
    for position, (argument, value) in enumerate(
        zip(function.arguments, node.inputs[first_argument(node) :])
    ):
        if value.shape is None or argument.rank not in (None, value.rank):
            continue
        own: Sequence[Dim] = argument.shape or [argument.own_size(axis) for axis in range(len(value.shape))]
        is_kept = [True] * len(own)
        if body is not None:
            before, after = body.arguments[position].shape or (), body.results[position].shape or ()
            is_kept = [
                axis < min(len(before), len(after)) and before[axis] == after[axis]
                for axis in range(len(own))
            ]
        passed[argument] = tuple(
            size if kept and not isinstance(mine, int) else mine
            for size, mine, kept in zip(value.shape, own, is_kept)
        )
    return passed


def _misfits_its_filter(node: Node, declared: Shape | None) -> bool:
    """An engine has no groups for an image whose channels are not declared, so they are the filter's."""
    image, kernel = (value.shape for value in node.inputs[:2])
    if not image or len(kernel or ()) < 2:
        return False
    axis = node.attr("data_format").index("C")
    sizes = static((image[axis], (kernel or ())[-2]))
    return sizes is not None and sizes[0] != sizes[1] and not (declared and isinstance(declared[axis], int))


def _overruns_its_table(node: Node) -> bool:
    """Whether it looks up more positions than its table has. Only the values would tell, not the shapes."""
    if node.op not in ("Gather", "GatherV2") or node.inputs[0].tensor is None or node.attr("batch_dims", 0):
        return False
    if node.op == "GatherV2" and node.inputs[2].elements != (0,):
        return False
    source = node.inputs[1].node
    while source.op in _KEEPS_POSITIONS:
        source = source.inputs[0].node
    if source.op != "Range" or source.inputs[2].elements != (1,):
        return False
    (end,), rows = source.inputs[1].elements or (None,), (node.inputs[0].shape or (None,))[0]
    return isinstance(end, int) and isinstance(rows, int) and end > rows


def _most_rows(node: Node) -> int | None:
    """For an op whose first output has a number of rows that depends on data."""
    if node.op.startswith("NonMaxSuppression"):
        limits = [*(node.inputs[2].elements or ()), *(node.inputs[1].shape or ())]
        return min((limit for limit in limits if isinstance(limit, int)), default=None)
    if (
        node.op in ("Where", "Unique", "UniqueWithCounts")
        and (dims := static(node.inputs[0].shape)) is not None
    ):
        return math.prod(dims)
    return None
