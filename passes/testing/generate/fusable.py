"""Motifs that Grappler's remapper or an engine fuses, and near misses that neither may take for them."""

import math

from passes.testing.generate.draft import LAYER, Draft, Operand, dims_of, motif, tf
from passes.testing.generate.layers import scaled_and_shifted


def _maybe_second_output(draft: Draft, x: Operand) -> Operand:
    """The remapper names some operands by their node, which means its first output."""
    if draft.integer(0, 2) or not x.shape.rank or dims_of(x)[-1] is None:
        return x
    halves = tf.split(tf.abs(tf.concat([x + 1, x], -1)) - 1, 2, -1)
    return tf.stop_gradient(halves[1])


def _near(draft: Draft, number: float) -> Operand:
    """The remapper accepts any constant within 0.01 of the right one."""
    return draft.weights(fill=number + (0.009 if draft.integer(0, 5) == 5 else 0))


def _linear(draft: Draft, x: Operand) -> Operand:
    """A product or a convolution and its bias, perhaps with scales that have yet to be folded."""
    if draft.chance():
        x = draft.ranked(x, 2, 2)
        x = x + draft.partner(x) if draft.chance() else x
        size, flip = x.shape[-1], draft.chance()
        y = tf.matmul(x, draft.weights(size, size), transpose_b=flip)
    else:
        x = draft.image(x)
        y = tf.nn.conv2d(x, draft.weights(1, 1, x.shape[-1], x.shape[-1]), 1, "SAME")
    y = tf.nn.bias_add(y, draft.weights(y.shape[-1]))
    return scaled_and_shifted(draft, y) if draft.chance() else y


def _maybe_activated(draft: Draft, x: Operand) -> Operand:
    """With one of the activations that the remapper adds to a convolution that is already fused."""
    form = draft.integer(0, 7)
    if form < 4:
        return x
    if form < 6:
        return tf.nn.leaky_relu(x)
    return tf.maximum(x * 0.25, x) if form == 6 else x * tf.tanh(tf.nn.softplus(x))


@motif("Mean SquaredDifference Rsqrt", **LAYER)
def normalization(draft: Draft, x: Operand) -> Operand:
    """Layer, instance and group normalization."""
    x = draft.ranked(x, 2)
    x = _maybe_second_output(draft, x if None not in dims_of(x)[1:] else draft.new_input(3, smallest=2))
    last = x.shape.rank - 1
    axes = draft.choice(
        [[last], [last], [-1], [*range(1, last + 1)], *[[1, 2], [1, 2], [2, 3]] * (last == 3)]
    )
    mean = tf.reduce_mean(x, axes, keepdims=True)
    held = tf.stop_gradient(mean)
    squares = tf.math.squared_difference(x, held) if draft.chance() else tf.square(x - held)
    shifted = tf.reduce_mean(squares, axes, keepdims=True) + draft.choice([0.25, 0.0625])
    shape = draft.choice([x.shape[-1:], x.shape[-1:], [], [1, *x.shape[1:]]])
    scale, shift = draft.weights(*shape), draft.weights(*shape)
    form = draft.integer(0, 2)
    if form == 0:
        factor = tf.math.rsqrt(shifted) * scale
        return x * factor + (shift - mean * factor)
    unit = (x - mean) * tf.math.rsqrt(shifted) if form == 1 else (x - mean) / tf.sqrt(shifted)
    return unit * scale + shift


@motif("FusedBatchNormV3 Reshape Fill", **LAYER)
def layer_norm_as_batch_norm(draft: Draft, x: Operand) -> Operand:
    """As Keras 2 writes it unless the epsilon is small."""
    if x.dtype != tf.float32:
        return tf.identity(x)
    x = draft.ranked(x, 2, 3)
    x = x if None not in dims_of(x)[1:] else draft.new_input(3, smallest=2)
    normalized = dims_of(x)[draft.choice([-1, 1]) :]
    count = math.prod(filter(None, normalized))
    rows = tf.size(x) // count
    y, *_ = tf.compat.v1.nn.fused_batch_norm(
        tf.reshape(x, [1, rows, count, 1]),
        tf.fill([rows], 1.0),
        tf.fill([rows], 0.0),
        epsilon=0.25,
        data_format="NCHW",
    )
    y = tf.reshape(y, tf.shape(x))
    y.set_shape(x.shape)
    shape = [size or 1 for size in normalized]
    return y * draft.weights(*shape) + draft.weights(*shape)


@motif("Erf Erfc Tanh", **LAYER)
def gelu(draft: Draft, x: Operand) -> Operand:
    x = _linear(draft, x)
    form = draft.integer(0, 2)
    if form == 0:
        gate = _near(draft, 1) + tf.math.erf(x * _near(draft, math.sqrt(0.5)))
    elif form == 1:
        gate = tf.math.erfc(-x * _near(draft, math.sqrt(0.5)))
    else:
        inner = x + _near(draft, 0.044715) * tf.pow(x, 3)
        gate = _near(draft, 1) + tf.tanh(_near(draft, math.sqrt(2 / math.pi)) * inner)
    half = _near(draft, 0.5)
    return half * x * gate if draft.chance() else x * (half * gate)


@motif("Relu6", **LAYER)
def hard_swish(draft: Draft, x: Operand) -> Operand:
    x = _linear(draft, x)
    gate, sixth = tf.nn.relu6(x + _near(draft, 3)), _near(draft, 1 / 6)
    return _maybe_activated(draft, x * sixth * gate if draft.chance() else x * (gate * sixth))


@motif("Sigmoid Softplus Tanh", **LAYER)
def self_gated(draft: Draft, x: Operand) -> list[Operand]:
    """Swish or Mish, perhaps with the gate or the operand as another output."""
    x = draft.choice([_linear, _maybe_second_output])(draft, x)
    gate = tf.sigmoid(x) if draft.chance() else tf.tanh(tf.nn.softplus(x))
    y = _maybe_activated(draft, x * gate)
    return [y, *draft.choice([[], [], [tf.identity(gate)], [tf.identity(x)]])]


@motif("Maximum", needs_floats=True)
def leaky_relu(draft: Draft, x: Operand) -> list[Operand]:
    x = _maybe_second_output(draft, x)
    scaled = x * draft.weights(*draft.choice([[], [], [1] * 3]), fill=draft.choice([0.25, 0.25, 2, -1]))
    scaled = x + x if draft.integer(0, 5) == 5 else scaled
    return [
        tf.maximum(*(scaled, x)[:: draft.choice([1, -1])]),
        *[tf.identity(scaled)] * (draft.integer(0, 3) == 3),
    ]


@motif("MatMul Conv2D BiasAdd Elu Relu", **LAYER)
def residual(draft: Draft, x: Operand) -> Operand:
    y = _linear(draft, x)
    y = y * draft.choice([draft.partner, draft.constant_for])(y) if draft.chance() else y
    y += draft.choice([draft.partner, draft.partner, draft.constant_for])(y)
    return draft.choice([tf.nn.elu, tf.nn.elu, tf.nn.relu, tf.nn.leaky_relu, tf.identity])(y)


@motif("BatchMatMulV2 Softmax", **LAYER)
def attention_scores(draft: Draft, x: Operand) -> Operand:
    x = draft.image(x)
    queries, keys = _maybe_second_output(draft, x), draft.partner(x)
    scale = draft.weights(fill=0.25)
    if draft.chance():
        scores = tf.matmul(queries * scale, keys, transpose_b=True)
    else:
        scores = tf.matmul(queries, keys, transpose_b=True) * scale
    mask = draft.placeholder([dims_of(x)[0], 1, draft.choice([1, x.shape[2]]), x.shape[2]])
    scores += _maybe_second_output(draft, mask)
    return tf.nn.softmax(scores) if draft.chance() else scores


@motif("Max Min Neg Relu", needs_floats=True)
def extremum_of_monotonic(draft: Draft, x: Operand) -> Operand:
    y = draft.choice([tf.nn.relu, tf.negative])(_maybe_second_output(draft, draft.ranked(x, 1)))
    return draft.choice([tf.reduce_max, tf.reduce_min])(y, -1) + 1


@motif("MatMul BiasAdd", **LAYER)
def widened_product(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 2, 2)
    column = x @ draft.weights(x.shape[-1], 1)
    column = tf.nn.bias_add(column, draft.weights(1)) if draft.chance() else column
    return column + draft.weights(*draft.choice([[1, 2], [1, 1, 1]]))
