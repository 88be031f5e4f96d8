"""Writing an engine's choices of precision into a graph, as nodes on the inputs of what they concern.

A name would be lost when its node is fused or inlined. A node stays, and keeps patterns from matching.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from bindings.tensorrt_int8 import LayerKind
from passes.ir import Array, DType, Function, Graph, Node, Value
from passes.ir.opdefs import define_private_op
from passes.manager import Builder
from passes.ops import infer_shapes
from passes.ops.registry import PartialShape, shape_rule
from passes.ops.windows import channel_axis
from passes.trt.network.precision import QUANTIZE, WIDEN
from passes.trt.precision.products import (
    DEPTHWISE,
    TOP_LEVEL,
    Product,
    as_product,
    is_int8,
    scale_for,
    trained_grid,
)

define_private_op(WIDEN, ["x"], {})
define_private_op(QUANTIZE, ["x"], {"scales": "list(float)", "axis": "int", "layout": "list(int)"})


@shape_rule(WIDEN, QUANTIZE)
def _unchanged(node: Node) -> PartialShape:
    return node.inputs[0].shape


def mark_precisions(function: Function, fp32_nodes: Iterable[str], limits: Mapping[str, float]) -> None:
    """Edit an engine's private copy of its segment, and the functions that it calls."""
    for product, x, scale in _quantized(function, limits):
        _mark_int8(product, x, scale)
    wide = set(fp32_nodes)
    for node in [node for graph in function.model.graphs for node in graph if node.name in wide]:
        build = Builder(node)
        node.set_inputs([build.op(WIDEN, v) if v.dtype is DType.FLOAT32 else v for v in node.inputs])


def simulate_int8(graph: Graph, limits: Mapping[str, float]) -> None:
    """Make TensorFlow round the operands of the named products to the levels that an engine would use."""
    for product, x, scale in _quantized(graph, limits):
        build = Builder(product.node)
        ends = (build.constant(np.float32(level * scale)) for level in (-TOP_LEVEL - 1, TOP_LEVEL))
        rounded = build.op("QuantizeAndDequantizeV2", x, *ends, range_given=True)
        _set_operands(product, rounded, build.constant(_rounded(product.weights, product.weight_scales())))


def _quantized(graph: Graph, limits: Mapping[str, float]) -> Iterator[tuple[Product, Value, float]]:
    """Each named product, the value to quantize as its input, and the scale for that."""
    if limits:
        infer_shapes(graph)
    for name, limit in limits.items():
        if name in graph and (product := as_product(graph.node(name))) is not None:
            grid = trained_grid(product.input)
            # The model's own op gives way where INT8 has the same levels.
            is_same = grid is not None and grid.spacing.size == 1 and is_int8(grid)
            yield product, product.input.node.inputs[0] if is_same else product.input, float(scale_for(limit))


def _rounded(weights: Array, scales: Array) -> Array:
    return np.asarray(np.rint(weights / scales) * scales)


def _mark_int8(product: Product, x: Value, scale: float) -> None:
    node, build = product.node, Builder(product.node)
    scales = product.weight_scales()
    weights, axis = _rounded(product.weights, scales), max(product.channel_axes, default=0)
    layout, input_layout = list(range(weights.ndim)), []
    if product.kind is not LayerKind.MATRIX:
        # TensorRT wants the Dequantize layer right before a convolution, with no transpose between.
        input_layout = sorted(layout, key=lambda each: (each != 0, each != channel_axis(node, weights.ndim)))
        layout = [layout[-1], layout[-2], *layout[:-2]]
    if node.op == DEPTHWISE:
        weights = weights.reshape(*weights.shape[:2], 1, -1)
        node.graph.rewrite(node, "Conv2D", list(node.inputs), node.attrs)
    _set_operands(
        product,
        build.op(QUANTIZE, x, scales=[scale], axis=0, layout=input_layout),
        build.op(QUANTIZE, build.constant(weights), scales=scales.ravel().tolist(), axis=axis, layout=layout),
    )


def _set_operands(product: Product, x: Value, weights: Value) -> None:
    node = product.node
    former = [value.node for value in node.inputs]
    for source in [source for each in former for source in each.control_inputs]:
        node.add_control_input(source)
    node.set_input(product.input_position, x)
    node.set_input(product.weights_position, weights)
    node.graph.remove_if_unused(former)
