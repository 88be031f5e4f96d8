"""The nodes that must stay in float32 because of what reads them, or of the range that their weights imply.

A value is narrowed only by a product or by a lookup in a table, and an op that reads float32 stays in float32
up to the next product. So it is enough to name the first node of each path that matters.
"""

import functools
from collections.abc import Iterator

import numpy as np

from passes.ir import Array, DType, Model, Node, Value
from passes.ir.dataflow import Dataflow
from passes.ops import infer_shapes, traits
from passes.trt.network.precision import largest_magnitude
from passes.trt.network.registry import Arithmetic, converters
from passes.trt.precision.products import as_product

_ROUNDING = ("Ceil", "Floor", "Rint", "Round")
_PERIODIC = ("Cos", "Sin", "Tan")
# For each op, the positions of the inputs that are coordinates.
_COORDINATES = {
    **dict.fromkeys((*_ROUNDING, *_PERIODIC, "Bucketize", "CombinedNonMaxSuppression"), (0,)),
    **dict.fromkeys(
        ("Equal", "FloorDiv", "FloorMod", "LowerBound", "Mod", "NotEqual", "TruncateMod", "UpperBound"),
        (0, 1),
    ),
    **dict.fromkeys(("NonMaxSuppression", *(f"NonMaxSuppressionV{n}" for n in range(2, 6))), (0,)),
    "CropAndResize": (1,),
    "ScaleAndTranslate": (2, 3),
}
# A position that is scaled or shifted by a constant this large loses its fraction in 16 bits.
_SPREADING = 8

# Their results come closer to 0, or to 1, than 16 bits can tell.
_SATURATING = ("Sigmoid", "Softmax", "Softplus", "Tanh")
# These stay in float32 anyway, but a product after them would not.
_MAGNITUDES = ("ComplexAbs", "Exp", "Square")
_LOGARITHMS = ("Atanh", "Log", "Log1p", "Xlog1py", "Xlogy")
_QUOTIENTS = ("Div", "DivNoNan", "Inv", "Pow", "RealDiv", "Reciprocal", "Rsqrt", "Sqrt", "Xdivy")
_ARITHMETIC = (
    *traits.ADD,
    "AddN",
    "BiasAdd",
    "ClipByValue",
    "Maximum",
    "Minimum",
    "Mul",
    "Neg",
    "Select",
    "SelectV2",
    "Sub",
)
_AGGREGATES = ("AvgPool", "Cumprod", "Cumsum", "Max", "MaxPool", "Mean", "Min", "Prod", "Sum", "TopKV2")
# Each round follows one more op that combines two of them, as in `p * (1 - q)`.
_MAX_COMBINED = 4

# The weights of an input feature are about the inverse of its size. Below these, it may overflow float16.
# Images are seldom scaled by more than 255, and a convolution in float32 costs far more.
_LEAST_WEIGHT, _LEAST_FILTER_WEIGHT = 2**-9, 2**-13
_BYTES = (DType.BOOL, DType.INT8, DType.UINT8)


def sensitive_nodes(model: Model) -> dict[Node, str]:
    """Each with the reason. Looks at the whole model, since a value's reader may lie outside its segment."""
    for graph in model.graphs:
        infer_shapes(graph)
    analysis = _Analysis(model)
    return dict([*analysis.raw_inputs(), *analysis.probabilities(), *analysis.coordinates()])


def _kind(node: Node) -> Arithmetic | None:
    found = converters().get(node.op)
    return None if found is None else found.arithmetic


def _is_product(node: Node) -> bool:
    return _kind(node) is Arithmetic.PRODUCT


def _reads_floats(node: Node) -> bool:
    """Unlike Shape, ArgMax or a comparison, whose results have lost the values."""
    return bool(node.outputs) and node.output.dtype in (DType.FLOAT32, DType.VARIANT, DType.COMPLEX64)


def _constants(node: Node) -> list[Array]:
    return [x for value in node.inputs if value.dtype is DType.FLOAT32 and (x := value.constant) is not None]


class _Analysis:
    def __init__(self, model: Model) -> None:
        self._flow = Dataflow(model)
        self._nodes = [node for graph in model.graphs for node in graph]
        self._products = [node for node in self._nodes if _is_product(node)]
        self._inputs = [model.graph.value(name) for name in model.graph.inputs]
        # What comes out of a layer, as opposed to raw inputs, positions and masks.
        self._activations = self._flow.forward((node.output for node in self._products), _reads_floats)

    def raw_inputs(self) -> Iterator[tuple[Node, str]]:
        unbounded = (value for value in self._inputs if value.dtype not in _BYTES)
        raw = self._flow.forward(unbounded, lambda node: not _is_product(node) and not _is_lookup(node))
        for node in self._products:
            if not any(value in raw and value not in self._activations for value in node.inputs):
                continue
            if (product := as_product(node)) is None:
                continue
            sizes = _feature_weights(node, np.abs(product.weights), product.channel_axes)
            if ((sizes > 0) & (sizes < (_LEAST_FILTER_WEIGHT if "Conv" in node.op else _LEAST_WEIGHT))).any():
                yield node, "its weights are so small that the input may overflow 16 bits"

    def probabilities(self) -> Iterator[tuple[Node, str]]:
        sources = [node.output for node in self._nodes if node.op in (*_SATURATING, *_MAGNITUDES)]
        sources += [
            node.output for node in self._nodes if node.op == "Mul" and node.inputs[0] is node.inputs[1]
        ]
        small = dict.fromkeys(sources)
        for _ in range(_MAX_COMBINED):
            small = self._flow.forward(sources, functools.partial(self._keeps_small, small=small))
        for readers, ignored in ((_LOGARITHMS, ()), (_QUOTIENTS, ("Tanh",))):
            read = [
                value
                for node in self._nodes
                if node.op in readers and not _divides_by_constant(node)
                for value in node.inputs
            ]
            on_the_way = self._flow.backward(
                filter(small.__contains__, read),
                lambda node: node.output in small and node.op not in (*_SATURATING, *_MAGNITUDES),
            )
            for node in (value.node for value in on_the_way if value in small):
                if (node.op in _SATURATING and node.op not in ignored) or _is_product(node):
                    yield node, "its result goes into a logarithm or a quotient"

    def _keeps_small(self, node: Node, small: dict[Value, None]) -> bool:
        if _is_product(node):
            return any(weights.min(initial=0) >= 0 for weights in _constants(node))
        if node.op in _ARITHMETIC:
            return all(value in small or value not in self._activations for value in node.inputs)
        return _reads_floats(node) and (_kind(node) is Arithmetic.NONE or node.op in _AGGREGATES)

    def coordinates(self) -> Iterator[tuple[Node, str]]:
        read = [node.inputs[position] for node in self._nodes for position in _COORDINATES.get(node.op, ())]
        read += [node.inputs[0] for node in self._nodes if node.op == "Cast" and node.output.dtype.is_integer]
        floats = [value for value in read if value.dtype is DType.FLOAT32]
        for value in self._flow.backward(
            floats, lambda node: _reads_floats(node) and not self._is_layer(node)
        ):
            node = value.node
            if value.dtype is DType.FLOAT32 and self._loses_digits(node):
                yield node, "it computes an index, a position or a phase"

    def _is_layer(self, node: Node) -> bool:
        """A product of activations, whose own error is as large as its rounding. Not one of positions."""
        return _is_product(node) and any(value in self._activations for value in node.inputs)

    def _loses_digits(self, node: Node) -> bool:
        if _is_product(node):
            return not self._is_layer(node)
        if _is_lookup(node):
            return any(
                table.ndim > 1 and largest_magnitude(table) >= _SPREADING for table in _constants(node)
            )
        if node.callees or _kind(node) in (None, Arithmetic.WIDE) or node.output not in self._activations:
            return False
        sizes = [largest_magnitude(each) for each in _constants(node)]
        is_magnified = _divides_by_constant(node) and 0 < max(sizes, default=0) <= 1 / _SPREADING
        return node.op in _ROUNDING or is_magnified or max(sizes, default=0) >= _SPREADING


def _is_lookup(node: Node) -> bool:
    return node.op.startswith("Gather") and node.inputs[0].tensor is not None


def _divides_by_constant(node: Node) -> bool:
    return node.op in ("Div", "DivNoNan", "RealDiv") and node.inputs[1].tensor is not None


def _feature_weights(node: Node, magnitudes: Array, output_axes: tuple[int, ...]) -> Array:
    """The largest weight of each input feature. A filter's features are its channels."""
    window = range(magnitudes.ndim - 2) if "Conv" in node.op else ()
    outputs = output_axes[-1:] if "Conv" in node.op else output_axes
    return np.asarray(magnitudes.max(axis=tuple({*window, *outputs}), initial=0))
