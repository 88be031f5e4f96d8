"""Checks that the host can make from a graph's inputs, moved into a function that no engine takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from passes import ops
from passes.ir import Dim, DType, Function, FunctionRef, Graph, Node, ShapeAttr, Symbolic, Value, is_pure
from passes.ir.semantics import ARG, PLACEHOLDER
from passes.ops import traits
from passes.trt.network.translate import SHAPE_OPS, is_short
from passes.trt.segmentation.check_forms import NOT_KEPT, add_assert, constant
from passes.trt.segmentation.digest import segment_digest

# On a node that must stay out of engines, and on a call whose function must.
HOST_ATTR = "_graphpass_host"
# On a call of checks that only results must wait for, so that serving may make them while the engines run.
BESIDE_ATTR = "_graphpass_beside"

# What a value is computed from, from the cheapest to the dearest.
SIZES, SMALL_INPUTS, LARGE_INPUTS, RESULTS = range(4)

_SOURCES = PLACEHOLDER | {ARG}
HEAVY_OPS = frozenset({*traits.MATRIX_PRODUCT, *traits.CONVOLUTION, *traits.TRANSPOSED_CONVOLUTION, "Einsum"})
_SMALL_TYPES = (DType.INT32, DType.INT64, DType.BOOL, DType.STRING)
# A longer chain of ops is part of the model's work.
_MAX_DEPTH = 16


@dataclass
class _Target:
    """A function that is being filled, what its call will be given, and the copies so far."""

    function: Function
    operands: list[Value] = field(default_factory=list)
    known: dict[Value, Value] = field(default_factory=dict)


class InputCones:
    """Says which values of a graph follow from its inputs by a few cheap ops, and copies those ops."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # The input and axis that each unknown size comes from.
        self._axes = {
            size.unknowns[0]: (node.output, axis)
            for node in graph.find(*_SOURCES)
            for axis, size in enumerate(node.output.shape or ())
            if isinstance(size, Symbolic) and size.factor == 1 and len(size.unknowns) == 1
        }
        self._origins: dict[Node, tuple[int, int]] = {}
        for node in graph.sorted_nodes():
            self._origins[node] = self._origin(node)

    def origin(self, value: Value) -> int:
        return self._origins.get(value.node, (RESULTS, 0))[0]

    def _origin(self, node: Node) -> tuple[int, int]:
        """With the length of the chain of ops that leads to it."""
        if node.op in _SOURCES:
            is_small = node.output.dtype in _SMALL_TYPES or is_short(node.output)
            return SMALL_INPUTS if is_small else LARGE_INPUTS, 0
        if node.op == "Const" or self._reads_input_sizes(node):
            return SIZES, 0
        if not is_pure(node) or not ops.has_kernel(node.op) or node.op in HEAVY_OPS:
            return RESULTS, 0
        kinds, depths = zip((SIZES, 0), *(self._origins.get(each.node, (RESULTS, 0)) for each in node.inputs))
        return max(kinds) if max(depths) < _MAX_DEPTH else RESULTS, max(depths) + 1

    def _reads_input_sizes(self, node: Node) -> bool:
        if node.op not in SHAPE_OPS:
            return False
        return all(each.node.op in _SOURCES for each in node.inputs) or all(
            each.elements is not None and all(map(self._is_input_size, each.elements))
            for each in node.outputs
        )

    def _is_input_size(self, size: Dim | None) -> bool:
        return isinstance(size, int) or (size is not None and all(x in self._axes for x in size.unknowns))

    def outline(self, checks: Sequence[Node], kind: int) -> Node:
        """A call that makes the checks in order. Data from a dearer origin than `kind` is left out."""
        function = self._graph.model.add_function("graphpass_checks")
        function.attrs["_noinline"] = True
        target = _Target(function)
        previous: list[Node] = []
        for check in checks:
            condition, *data = (
                self._copy(each, target)
                if self.origin(each) <= kind or (kind > SIZES and each.node.op in _SOURCES)
                else constant(function, NOT_KEPT)
                for each in check.inputs
            )
            copy = add_assert(check, condition, data, check.name)
            for earlier in previous:
                copy.add_control_input(earlier)
            function.control_ret.add_control_input(copy)
            previous = [copy]
        # TensorFlow refuses to import two graphs that have different functions of one name.
        name = f"graphpass_checks_{segment_digest(function)[:8]}"
        while name in function.model.functions:
            name += "0"
        function.model.rename_function(function, name)
        attrs = {"f": FunctionRef(function.name), "Tout": (), HOST_ATTR: True}
        return self._graph.add("StatefulPartitionedCall", target.operands, attrs, name="graphpass_checks")

    def _copy(self, value: Value, target: _Target) -> Value:
        """Recurses at most `_MAX_DEPTH` deep."""
        node, function, known = value.node, target.function, target.known
        if value in known:
            return known[value]
        if node.op in _SOURCES:
            known[value] = function.add_argument(value.dtype, ShapeAttr(None))
            target.operands.append(value)
        elif self._reads_input_sizes(node) and any(each.node.op not in _SOURCES for each in node.inputs):
            sizes = [
                self._size(size, value.dtype, target) for size in value.elements or () if size is not None
            ]
            if not sizes:
                known[value] = constant(function, [], value.dtype)
            else:
                known[value] = sizes[0] if value.rank == 0 else function.add("Pack", sizes).output
        else:
            for each in node.inputs:
                self._copy(each, target)
            copy = function.copy_nodes([node], known)[node]
            copy.device = ""
            copy.remove_attr("_class")
        return known[value]

    def _size(self, size: Dim, dtype: DType, target: _Target) -> Value:
        """Computed from the inputs' shapes, rather than read from a tensor inside an engine."""
        function = target.function
        if isinstance(size, int):
            return constant(function, size, dtype)
        product = constant(function, size.factor, dtype)
        for unknown in size.unknowns:
            source, axis = self._axes[unknown]
            shape = function.add("Shape", [self._copy(source, target)], {"out_type": dtype}).output
            factor = function.add("Gather", [shape, constant(function, axis, DType.INT32)]).output
            product = function.add("Mul", [product, factor]).output
        return product
