"""Fold constant scales and shifts into the weights and bias of convolutions and matrix products."""

import numpy as np

from passes.core._algebra.affine import BATCH_NORMS, Chain, chain_after, chain_before
from passes.core._algebra.linear import LINEAR_OPS, Channels, Linear, as_linear, group_count
from passes.ir import Array, DType, Model, Node, Tensor, Value
from passes.manager import Builder, Context, Declined, Outcome, apply_rules, register_pass, rule

# Weights that have other readers, or are stored as one value, grow the model when they are scaled.
_MAX_ADDED_BYTES = 16384


@rule(LINEAR_OPS)
def fold_into_weights(build: Builder) -> Outcome:
    node = build.node
    if node.output.dtype not in (DType.FLOAT32, DType.FLOAT64):
        return None
    if (linear := as_linear(node)) is None or (tensor := linear.weights.tensor) is None:
        return None
    before, after = chain_before(linear, may_scale=True), chain_after(linear, may_scale=True)
    is_costly = tensor.nbytes > _MAX_ADDED_BYTES and (before.affine.scales or after.affine.scales)
    if is_costly and (not linear.weights.has_one_use or tensor.is_splat):
        before, after = chain_before(linear, may_scale=False), chain_after(linear, may_scale=False)
    if not before.steps and _is_settled(linear, after):
        return None

    weights, bias = _scaled(linear, tensor, before, after), _bias(linear, tensor, before, after)
    if not np.isfinite(bias).all() or (weights is not None and not _is_finite(weights)):
        return Declined("a folded weight would not be finite")

    inputs = list(node.inputs)
    inputs[linear.data_position] = _moved(build, before.end, before.moves[::-1])
    if weights is not None:
        inputs[linear.weights_position] = build.constant(weights)
    early = _moves_before_bias(after)
    result = _moved(build, build.like(node, *inputs), after.moves[:early])
    if bias.any():
        result = _add_bias(build, result, bias, linear.outputs, _bias_format(linear, after, result))
    return build.graph.replace(after.end.node, _moved(build, result, after.moves[early:]))


def _is_settled(linear: Linear, after: Chain) -> bool:
    """Whether nothing follows but, at most, the bias that folding would put there."""
    if len(after.steps) != 1:
        return not after.steps
    if after.affine.scales or not after.affine.shifts or _moves_before_bias(after) != len(after.moves):
        return False
    return after.steps[0].op == "BiasAdd" or _bias_format(linear, after, after.end) is None


def _moves_before_bias(after: Chain) -> int:
    """A bias fuses only with the op just before it, but would split a dilated convolution's three ops."""
    return max(
        (index + 1 for index, move in enumerate(after.moves) if move.op == "BatchToSpaceND"), default=0
    )


def _scaled(linear: Linear, weights: Tensor, before: Chain, after: Chain) -> Array | None:
    """The weights in one new array, or None if they stay as they are."""
    result = None
    for channels, affine in ((linear.inputs, before.affine), (linear.outputs, after.affine)):
        if channels is not None and affine.scales:
            factor = channels.against_weights(affine.scale.astype(weights.dtype.numpy), len(weights.shape))
            result = np.multiply(weights.array if result is None else result, factor, out=result, order="C")
    return result


def _bias(linear: Linear, weights: Tensor, before: Chain, after: Chain) -> Array:
    bias = after.affine.shift
    if linear.inputs is not None and before.affine.shifts:
        axes, shift = list(range(len(weights.shape))), before.affine.shift
        response = np.einsum(
            weights.array, axes, shift, linear.inputs.weight_axes, linear.outputs.weight_axes
        )
        bias = bias + response.reshape(-1) * after.affine.scale
    return bias.astype(weights.dtype.numpy)


def _is_finite(weights: Array) -> bool:
    # The extremes tell without an array of flags as large as the weights.
    return bool(np.isfinite(weights.min(initial=0)) and np.isfinite(weights.max(initial=0)))


def _moved(build: Builder, value: Value, moves: list[Node]) -> Value:
    for move in moves:
        value = build.like(move, value, *move.inputs[1:])
    return value


def _bias_format(linear: Linear, after: Chain, value: Value) -> str | None:
    """The `data_format` with which BiasAdd finds the channels, if there is one."""
    if linear.node.op == "Conv2D" and (groups := group_count(linear.node)) != 1:
        # TensorFlow fuses a BiasAdd, as it does a batch normalization, into a kernel that refuses groups.
        was_fused = bool(after.steps) and after.steps[0].op in ("BiasAdd", *BATCH_NORMS)
        if groups is not None or not was_fused:
            return None
    shape, channels = value.shape or (), linear.outputs
    if len(shape) < 2 or shape[channels.axis] != channels.count:
        return None
    if channels.axis == -1:
        return "NHWC"
    return "NCHW" if len(shape) > 3 and channels.axis == 1 - len(shape) else None


def _add_bias(
    build: Builder, value: Value, bias: Array, channels: Channels, data_format: str | None
) -> Value:
    if data_format is not None:
        return build.op("BiasAdd", value, build.constant(bias), data_format=data_format)
    return build.op(
        "AddV2", value, build.constant(bias.reshape(channels.sizes + (1,) * (-1 - channels.axis)))
    )


@register_pass("fold-scales")
def fold_scales(model: Model, context: Context) -> None:
    """Fold batch normalization and constant scales and shifts into convolutions and matrix products.

    A chain before or after a float32 or float64 op with constant weights becomes new weights and one
    bias. This is the only default pass that changes rounding, and with it where a sum overflows. It
    leaves alone a result that has other readers, a shift that would reach zero padding, a large shift
    or a tiny scale of the input, large weights that are shared, and any fold whose weights would not be
    finite.

    Example: `Relu(FusedBatchNormV3(Conv2D(x, w), ...))` becomes `Relu(BiasAdd(Conv2D(x, w2), b))`.
    """
    with np.errstate(all="ignore"):
        apply_rules(model, [fold_into_weights], context, pure_only=True)
