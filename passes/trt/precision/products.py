"""Products of a tensor with constant weights, which are what INT8 applies to."""

from dataclasses import dataclass

import numpy as np

from bindings.tensorrt_int8 import LayerKind
from passes.ir import Array, DType, Node, Value
from passes.ops import CannotEvaluate, traits
from passes.ops.einsum import parse_equation
from passes.ops.quantization import QUANTIZING_OPS, Grid, grid_of
from passes.ops.windows import channel_axis

# The level of INT8 that a tensor's limit maps to.
TOP_LEVEL = 127
# With the 7 bits of a level, these fit in the 24 of a float32.
_SCALE_BITS = 16
# A scale must be positive, also for a channel of zeros, and the product of two must not underflow.
_LEAST_LIMIT = 1e-15

DEPTHWISE = "DepthwiseConv2dNative"
# For each convolution: its kind, the position of its input, and the filter's axes of output channels.
_CONVOLUTIONS = {
    "Conv2D": (LayerKind.CONVOLUTION, 0, (3,)),
    "Conv3D": (LayerKind.CONVOLUTION_3D, 0, (4,)),
    DEPTHWISE: (LayerKind.DEPTHWISE, 0, (2, 3)),
    "Conv2DBackpropInput": (LayerKind.TRANSPOSED, 2, (2,)),
    "Conv3DBackpropInputV2": (LayerKind.TRANSPOSED_3D, 2, (3,)),
}
_MATRIX_PRODUCTS = (*traits.MATRIX_PRODUCT, "Einsum")
# Every element of their results is an element of their first input, or zero.
_LEVEL_KEEPING = frozenset(
    {"ExpandDims", "Identity", "MaxPool", "MaxPool3D", "Pad", "Relu", "Reshape", "Squeeze", "Transpose"}
)


@dataclass(frozen=True)
class Product:
    node: Node
    kind: LayerKind
    input_position: int
    weights_position: int
    weights: Array
    # The axes of the weights along which the scale may vary.
    channel_axes: tuple[int, ...]

    @property
    def input(self) -> Value:
        return self.node.inputs[self.input_position]

    def weight_scales(self) -> Array:
        """One for each output channel, in a shape that broadcasts against the weights."""
        others = tuple(axis for axis in range(self.weights.ndim) if axis not in self.channel_axes)
        limits = np.abs(self.weights).max(others, keepdims=True)
        grid = trained_grid(self.node.inputs[self.weights_position])
        if grid is not None and is_int8(grid):
            trained = np.broadcast_to(grid.spacing, self.weights.shape).max(others, keepdims=True)
            return scale_for(trained * TOP_LEVEL)
        return scale_for(limits)

    def trained_limit(self) -> float | None:
        """The range of its input, if the model quantizes that itself."""
        value = self.input
        while value.node.op in _LEVEL_KEEPING:
            value = value.node.inputs[0]
        if (grid := trained_grid(value)) is None:
            return None
        return float(np.max(grid.high if is_int8(grid) else np.maximum(grid.high, -grid.low), initial=0))


def scale_for(limit: Array | float) -> Array:
    """Rounded up so that every level is exactly a float32, the same in an engine and in TensorFlow."""
    fraction, exponent = np.frexp(np.maximum(np.asarray(limit, np.float64), _LEAST_LIMIT) / TOP_LEVEL)
    return np.asarray(np.ldexp(np.ceil(np.ldexp(fraction, _SCALE_BITS)), exponent - _SCALE_BITS), np.float32)


def is_int8(grid: Grid) -> bool:
    return grid.spans([-TOP_LEVEL - 1, -TOP_LEVEL], TOP_LEVEL)


def trained_grid(value: Value) -> Grid | None:
    """The levels to which the model's own FakeQuant or QuantizeAndDequantize op rounds the value."""
    node = value.node
    if node.op not in QUANTIZING_OPS or value.rank is None:
        return None
    parameters = [array for each in node.inputs[1:] if (array := each.constant) is not None]
    if len(parameters) < len(node.inputs) - 1:
        return None
    try:
        return grid_of(node, value.rank, parameters, node.inputs[0].constant)
    except CannotEvaluate:
        return None


def is_product(node: Node) -> bool:
    is_listed = node.op in _CONVOLUTIONS or node.op in _MATRIX_PRODUCTS
    return is_listed and len(node.inputs) > 1 and node.output.dtype is DType.FLOAT32


def as_product(node: Node) -> Product | None:
    """None unless it is a product of a tensor and weights. Shapes must have been inferred."""
    if not is_product(node):
        return None
    if node.op in _CONVOLUTIONS:
        kind, position, axes = _CONVOLUTIONS[node.op]
        weights = _weights(node.inputs[1])
        x = node.inputs[position]
        if weights is None or x.tensor is not None or not x.shape or len(x.shape) != weights.ndim:
            return None
        if node.op == DEPTHWISE and not isinstance(x.shape[channel_axis(node, len(x.shape))], int):
            return None
        return Product(node, kind, position, 1, weights, axes)
    first, second = map(_weights, node.inputs[:2])
    position, weights = (1, second) if first is None else (0, first if second is None else None)
    if weights is None or node.inputs[1 - position].rank is None:
        return None
    return Product(
        node, LayerKind.MATRIX, 1 - position, position, weights, _free_axis(node, position, weights)
    )


def _weights(value: Value) -> Array | None:
    weights = value.constant
    if (grid := trained_grid(value)) is not None and (raw := value.node.inputs[0].constant) is not None:
        weights = grid.snap(raw)
    return weights if weights is not None and weights.size and weights.dtype == np.float32 else None


def _free_axis(node: Node, position: int, weights: Array) -> tuple[int, ...]:
    """The one axis of the weights that the product does not sum over; none if there are several."""
    if node.op != "Einsum":
        flag = (("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y"))[position]
        return (position ^ node.attr(flag),) if weights.ndim == 2 else ()
    try:
        equation = parse_equation(node.attr("equation"), tuple(value.rank or 0 for value in node.inputs))
    except CannotEvaluate:
        return ()
    free = [axis for axis, label in enumerate(equation.inputs[position]) if label in equation.output]
    return tuple(free) if len(free) == 1 else ()
