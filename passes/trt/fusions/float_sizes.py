"""Sizes that a model computes in floats, as in a resize that keeps the aspect ratio."""

import numpy as np

from passes.ir import Array, DType, Graph, Model, Node, Value
from passes.manager import Builder, Context, register_pass
from passes.ops import infer_shapes, traits
from passes.trt.fusions.soft_float import FORMATS, Format, Integer, encode, with_provable_sign
from passes.trt.network.registry import INTEGERS
from passes.trt.network.translate import SHAPE_OPS, is_short

_ROUNDINGS = ("Floor", "Ceil", "Round", "Rint")
_ARITHMETIC = {
    "Mul": Format.multiply,
    "Sub": Format.subtract,
    **dict.fromkeys(traits.ADD, Format.add),
    **dict.fromkeys(("RealDiv", "Div"), Format.divide),
}
# These work on soft floats as they are.
_ORDER_AND_MOVEMENT = frozenset(
    """Abs Neg Max Min Maximum Minimum Less LessEqual Greater GreaterEqual Equal NotEqual Select SelectV2
    ConcatV2 ExpandDims GatherV2 Identity Pack Reshape ReverseV2 Slice Split Squeeze StridedSlice
    Unpack""".split()  # noqa: SIM905
)
_TYPES = (*INTEGERS, DType.BOOL, *FORMATS)
_MODELLED = {"Cast", *_ROUNDINGS, *_ARITHMETIC, *_ORDER_AND_MOVEMENT}


@register_pass("engine-float-sizes")
def compute_sizes_in_integers(model: Model, context: Context) -> None:
    """TensorRT-RTX builds no engine with a float among its sizes, so integers emulate float32 exactly.

    Example: `Cast(Round(Cast(height) * (640.0 / Cast(width))), int32)` becomes int64 arithmetic.
    """
    emulate_float_sizes(model, context, DType.FLOAT32)


def emulate_float_sizes(model: Model, context: Context, dtype: DType) -> None:
    """Rewrites the formulas that use `dtype`. TensorRT has no float64, so those go before segmenting."""
    for graph in model.graphs:
        for node in _leaving_floats(graph, dtype):
            build = Builder(node)
            emulation = _Emulation(build)
            if node.op == "Cast":
                size = with_provable_sign(emulation.truncated(node.inputs[0]))
                result = build.op("Cast", size.value, DstT=node.output.dtype)
            else:
                result = emulation.unchanged(node)[0]
            context.fired("emulate-float-size", node.name)
            graph.replace(node, [result])
            build.discard()


def _leaving_floats(graph: Graph, dtype: DType) -> list[Node]:
    """The casts and comparisons of floats that follow from shapes and constants, by ops that are modelled."""
    if not any(node.op == "Cast" and node.output.dtype is dtype for node in graph):
        return []
    infer_shapes(graph)
    # For each such node, whether its formula uses the type.
    sizes: dict[Node, bool] = {}
    leaving = []
    for node in graph.sorted_nodes():
        if node.op in SHAPE_OPS:
            sizes[node] = False
        elif all(value.node in sizes for value in node.inputs) and _is_modelled(node):
            floats = [value for value in node.inputs if value.dtype in FORMATS]
            sizes[node] = any(value.dtype is dtype or sizes[value.node] for value in floats)
            if sizes[node] and node.outputs[0].dtype not in FORMATS:
                leaving.append(node)
    return leaving


def _is_modelled(node: Node) -> bool:
    if not node.outputs or not all(is_short(value) and value.dtype in _TYPES for value in node.outputs):
        return False
    if not node.inputs:
        constant: Array | None = node.outputs[0].constant
        return constant is not None and bool(np.isfinite(constant).all())
    if not any(value.dtype in FORMATS for value in (*node.inputs, *node.outputs)):
        return True
    is_odd_cast = node.op == "Cast" and (node.attr("Truncate") or node.output.dtype is DType.BOOL)
    return node.op in _MODELLED and not is_odd_cast


class _Emulation:
    """The soft floats for one result. Recurses over a formula, which is short."""

    def __init__(self, build: Builder) -> None:
        self._build = build
        self._known: dict[Node, list[Value]] = {}

    def truncated(self, value: Value) -> Integer:
        if value.node.op in _ROUNDINGS:
            return FORMATS[value.dtype].to_integer(self._soft(value.node.inputs[0]), value.node.op)
        return FORMATS[value.dtype].to_integer(self._soft(value), "Cast")

    def unchanged(self, node: Node) -> list[Value]:
        inputs = [self._soft(x).value if x.dtype in FORMATS else x for x in node.inputs]
        return list(self._build.like(node, *inputs).node.outputs)

    def _soft(self, value: Value) -> Integer:
        if value.node not in self._known:
            self._known[value.node] = self._emulate(value.node)
        return Integer(self._build, self._known[value.node][value.index])

    def _emulate(self, node: Node) -> list[Value]:
        build, form = self._build, FORMATS[node.outputs[0].dtype]
        if (constant := node.outputs[0].constant) is not None:
            return [build.constant(encode(constant))]
        if node.op in _ARITHMETIC:
            return [_ARITHMETIC[node.op](form, *map(self._soft, node.inputs)).value]
        if node.op in _ROUNDINGS:
            return [form.from_integer(self.truncated(node.output)).value]
        if node.op != "Cast":
            return self.unchanged(node)
        if (source := node.inputs[0]).dtype in FORMATS:
            return [form.convert(self._soft(source), FORMATS[source.dtype]).value]
        return [form.from_integer(Integer(build, build.op("Cast", source, DstT=DType.INT64))).value]
