"""Keep Grappler's remapper from the fusions that it gets wrong.

The remapper matches op types, and checks little else. Freezing variables, folding scales and removing
identities all make patterns match that did not match in the original. The faults are those of
TensorFlow 2.17 to 2.22 with oneDNN on, which is its default on x86 Linux.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from passes.core import _faulty_arithmetic
from passes.core._algebra.affine import BATCH_NORMS
from passes.core._algebra.facts import axes_of, is_private
from passes.core._barriers import separate
from passes.ir import Array, DType, Model, Node, Value
from passes.ir.shape import element_count
from passes.manager import Builder, Const, Context, Either, Op, Outcome, apply_rules, register_pass, rule
from passes.ops import traits
from passes.ops.sizes import known_array

_ADD = traits.ADD
_MEAN = Op("Mean", "x", Const("axes"), name="mean", keep_dims=True)
_CENTERED = Op("Sub", "_", _MEAN, name="centered")
# The constants of GELU and hard swish, and how far from them the remapper still takes a constant for one.
_ACTIVATION_CONSTANTS = {
    "Erf": (math.sqrt(0.5), 0.5, 1),
    "Erfc": (math.sqrt(0.5), 0.5),
    "Tanh": (math.sqrt(2 / math.pi), 0.044715, 0.5, 1),
    "Relu6": (3, 1 / 6),
}
_REMAPPER_TOLERANCE = 0.0101
_ARITHMETIC = frozenset({*_ADD, "Mul", "Neg", "Pow", "RealDiv", "Square"})
_LONGEST_ACTIVATION = 8


def _any_fetched(*nodes: Node) -> bool:
    """Several fusions delete a node although it is fetched."""
    return any(node.is_pinned for node in nodes)


@rule(
    Op(
        "Mean",
        Either(Op("SquaredDifference", "_", _MEAN), Op("Square|Mul|Pow", _CENTERED, ...)),
        Const("variance_axes"),
    )
)
def block_normalization(
    build: Builder, x: Value, mean: Node, axes: Array, variance_axes: Array, centered: Node | None = None
) -> Outcome:
    """Layer norm gets an epsilon of 0.001. It and instance norm take any scale for one value a channel."""
    variance = build.node
    if not x.dtype.is_floating or not axes.size or (axes < 0).any():
        return None
    # Grappler makes a SquaredDifference only of a difference that nothing else reads.
    if centered is not None and len(centered.output.users) > 1:
        return None
    if x.rank is None or axes_of(axes, x.rank) is None:
        return separate(variance, variance.inputs[0])
    # The remapper does not know axes that count from the end, and they cost no node.
    for node in (variance, mean) if np.array_equal(axes, variance_axes) else (mean,):
        beside = Builder(node)
        node.graph.replace(node, beside.like(node, node.inputs[0], beside.constant(axes - x.rank)))
    return True


_BATCH_NORM = Op("FusedBatchNormV3", Op("Reshape", name="rows"), ..., is_training=True)


@rule(Op("AddV2", Op("Mul", Op("Reshape", _BATCH_NORM, "_", name="unit"), "scale", name="scaled"), "shift"))
def block_keras_layer_norm(
    build: Builder, rows: Node, unit: Node, scaled: Node, scale: Value, shift: Value
) -> Outcome:
    """The fused op normalizes the last axis, whichever axes were asked for."""
    x, grouped = rows.inputs[0], rows.output.shape
    if x.rank not in (2, 3, None):
        return None
    is_last_axis = x.shape is not None and grouped is not None and grouped[2:] == (x.shape[-1], 1)
    if is_last_axis and all(each.shape == (x.shape or ())[-1:] and not each.index for each in (scale, shift)):
        return None
    return separate(scaled, unit.output)


_SCALED = Op("Mul|RealDiv", "x", "slope", name="scaled")


@rule(Op("Maximum", _SCALED, "y"))
def block_leaky_relu(build: Builder, x: Value, slope: Value, scaled: Node, y: Value) -> Outcome:
    """`max(x * a, x)` is no LeakyRelu if `a` exceeds 1, and the fused op reads its node's first output."""
    if x.node is not y.node or (factor := _single_number(slope)) is None:
        return None
    number = _as_factor(scaled, factor)
    is_fetched = _any_fetched(scaled, *_biased_convolution(x))
    is_right = number <= 1 and not (x.index or y.index or factor.ndim > (x.rank or 0) or is_fetched)
    if number < 0 or (is_right and not _is_activated_convolution(x)):
        return None
    return separate(build.node, scaled.output)


_MIRRORED_LEAKY_RELU = replace(block_leaky_relu, pattern=Op("Maximum", "y", _SCALED))


@rule(Op("Mul", "x", Either(Op("Sigmoid", "x", name="gate"), Op("Tanh", Op("Softplus", "x"), name="gate"))))
def block_self_gating(build: Builder, x: Value, gate: Node) -> Outcome:
    """Swish and Mish, which also take in a convolution before them."""
    absorbed = [gate, gate.inputs[0].node] if gate.op == "Tanh" else [gate]
    return separate(build.node, gate.output) if _any_fetched(*absorbed, *_biased_convolution(x)) else None


@rule(Op("LeakyRelu|Softplus|Tanh", "x"))
def block_missing_kernel(build: Builder, x: Value) -> Outcome:
    """No fused convolution has two activations, or tanh or Mish after a batch norm. Softplus starts Mish."""
    op = build.node.op
    is_second = op != "Tanh" and _is_activated_convolution(x)
    is_after_norm = op != "LeakyRelu" and x.node.op in BATCH_NORMS and bool(_biased_convolution(x))
    return separate(build.node, x) if is_second or is_after_norm else None


def _is_activated_convolution(value: Value) -> bool:
    """By tanh, swish, hard swish or Mish. The remapper overlooks these when it adds a LeakyRelu or a Mish."""
    if value.node.op not in ("Mul", "RealDiv", "Tanh"):
        return False
    nodes = _arithmetic_around(value.node, lambda each: [operand.node for operand in each.inputs])
    operands = [operand for each in nodes for operand in each.inputs]
    has_gate = any(each.node.op in ("Relu6", "Sigmoid", "Tanh") for each in (value, *operands))
    return has_gate and any(map(_biased_convolution, operands))


def _biased_convolution(value: Value) -> list[Node]:
    """Its two nodes, which an activation after it takes in; none if it is anything else."""
    node = value.node
    is_one = node.op in ("BiasAdd", *BATCH_NORMS) and node.inputs[0].node.op in ("Conv2D", "Conv3D")
    return [node, node.inputs[0].node] if is_one else []


@rule(Op(_ACTIVATION_CONSTANTS, "x"))
def block_inexact_activation(build: Builder, x: Value) -> Outcome:
    """After a bias, anything with constants near those of GELU or hard swish is taken for the real one."""
    node = build.node
    before = _arithmetic_around(node, lambda each: [value.node for value in each.inputs])
    if not any(value.node.op == "BiasAdd" for each in before for value in each.inputs):
        return None
    after = _arithmetic_around(node, lambda each: each.output.users)
    beside = [value.node for each in after for value in each.inputs if value.node.op in _ARITHMETIC]
    constants = [
        _as_factor(each, array)
        for each in (*before, *after, *beside)
        for value in each.inputs
        if (array := _single_number(value)) is not None
    ]
    precision = max(1e-5, float(np.finfo(x.dtype.numpy).eps) if x.dtype.numpy.kind == "f" else 2**-7)
    is_near_miss = any(
        precision * exact < abs(number - exact) < _REMAPPER_TOLERANCE
        for number in constants
        for exact in _ACTIVATION_CONSTANTS[node.op]
    )
    return separate(node, x) if is_near_miss else None


def _arithmetic_around(start: Node, neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The node and the nearest arithmetic in one direction."""
    found = [start]
    for node in found:
        if len(found) < _LONGEST_ACTIVATION:
            found += [each for each in neighbours(node) if each.op in _ARITHMETIC and each not in found]
    return found


def _single_number(value: Value) -> Array | None:
    """Also from outside a TensorFlow 1 loop, since Grappler moves constants in."""
    return known_array(value) if value.dtype.is_floating and element_count(value.shape) == 1 else None


def _as_factor(node: Node, constant: Array) -> float:
    """Grappler turns a division by a constant into a product."""
    number = float(constant.item())
    return 1 / number if node.op == "RealDiv" and number else number


_SCALED_PRODUCT = Either(
    Op("Mul", Op("BatchMatMulV2", name="product"), "_", name="scaled"),
    Op(
        "BatchMatMulV2",
        Op("Mul|RealDiv", "_", Either(Const(), Op("Enter")), name="scaled"),
        "_",
        name="product",
    ),
)


@rule(Op(_ADD, _SCALED_PRODUCT, "mask"))
def block_masked_product(build: Builder, product: Node, scaled: Node, mask: Value) -> Outcome:
    """The fused op reads each operand's first output, and cannot broadcast the product to the mask."""
    shape = product.output.shape
    if shape is not None and len(shape) != 4:
        return None
    for reader, value in ((build.node, mask), *((scaled, each) for each in scaled.inputs)):
        if value.index:
            return separate(reader, value)
    is_broadcast = build.node.output.rank not in (4, None) or any(
        ours == 1 and theirs != 1 for ours, theirs in zip(shape or (), mask.shape or ())
    )
    if is_broadcast and mask.rank == 4 and (mask.shape or ())[1] == 1:
        return separate(
            build.node, next(each for each in build.node.inputs if each.node in (product, scaled))
        )
    return None


@rule(
    Op("Elu", Op(_ADD, Op("Mul", Op("BiasAdd", Op("MatMul", Op(_ADD), "_"), "_"), "_"), "_", name="shifted"))
)
def block_scaled_elu(build: Builder, shifted: Node) -> Outcome:
    """The scale and the shift move into the weights and the bias, whatever their shapes."""
    return separate(build.node, shifted.output)


@rule(Op(traits.CONVOLUTION, Op("Pad", "_", "margins", name="pad"), "_"))
def block_padded_convolution(build: Builder, pad: Node, margins: Value) -> Outcome:
    """Only the spatial margins reach the fused op. A Conv3D takes in even a Pad that others need."""
    node, amounts = build.node, margins.constant
    layout = node.attr("data_format")
    if amounts is None or len(amounts) != len(layout):
        return None
    is_right = not amounts[[layout.index("N"), layout.index("C")]].any()
    if node.op == "Conv3D":
        is_right &= (
            node.attr("padding") == "VALID" and is_private(pad.output) and margins.dtype is DType.INT32
        )
    return None if is_right else separate(node, pad.output)


@rule(Op(_ADD, Op("MatMul", name="product", single_use=True), "bias"))
def block_bias_of_higher_rank(build: Builder, product: Node, bias: Value) -> Outcome:
    """The remapper takes any row for a bias, and its fused op drops the row's leading axes."""
    is_row = len(shape := bias.shape or ()) > 2 and set(shape[:-1]) == {1}
    return separate(build.node, product.output) if is_row else None


_RULES = (
    *_faulty_arithmetic.RULES,
    block_bias_of_higher_rank,
    block_padded_convolution,
    block_normalization,
    block_keras_layer_norm,
    block_leaky_relu,
    _MIRRORED_LEAKY_RELU,
    block_self_gating,
    block_missing_kernel,
    block_inexact_activation,
    block_masked_product,
    block_scaled_elu,
)


@register_pass("block-faulty-fusions")
def block_faulty_fusions(model: Model, context: Context) -> None:
    """Keep TensorFlow's own optimizer from the rewrites that change results, most of them with oneDNN.

    Its remapper gives every layer normalization an epsilon of 0.001, takes constants within 0.01 for those
    of GELU, reads the wrong output of a Split, makes fused ops that have no kernel, and deletes fetched
    nodes. Its arithmetic optimizer leaves `x + x` dead in a branch or a loop, and reads the wrong output
    under `max(relu(x))` or `stack([x, x])`. Its shape inference takes the height of a dilated convolution
    of unknown size for its width. Other passes can expose a graph to these faults. This one counts a
    normalization's axes from the end, and elsewhere puts a Snapshot or a Reshape into the pattern. Results
    stay the same, and engines still fuse these patterns.

    Example: the `Mean(x, [2])` of a layer normalization becomes `Mean(x, [-1])`.
    """
    apply_rules(model, _RULES, context)
