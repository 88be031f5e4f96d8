"""Motifs of layers with weights, and of the scales and shifts around them."""

from passes.testing.generate.draft import Draft, Operand, dims_of, motif, tf

_LAYER = {"needs_floats": True, "rounds": True}


def _weights(draft: Draft, *shape: int) -> Operand:
    return tf.constant(draft.array(shape) / 2, draft.dtype)


def _image(draft: Draft, x: Operand) -> Operand:
    fits = x.shape.rank == 4 and None not in dims_of(x)[1:] and min(x.shape[1:3]) >= 3
    return x if fits else draft.new_input(4, smallest=3)


def _scaled_and_shifted(draft: Draft, y: Operand) -> Operand:
    channels = y.shape[-1]
    for _ in range(draft.integer(0, 3)):
        kind = draft.integer(0, 5)
        constant = _weights(draft, *draft.choice([[channels], [], [1] * (y.shape.rank - 1) + [channels]]))
        if kind == 0 and y.shape.rank == 4 and y.dtype == tf.float32:
            scale, offset, mean, spread = draft.array([4, channels])
            y = tf.compat.v1.nn.fused_batch_norm(y, scale, offset, mean, abs(spread) + 1, is_training=False)[
                0
            ]
        elif kind <= 1:
            y = tf.nn.bias_add(y, _weights(draft, channels))
        else:
            y = y * constant if kind <= 3 else y + constant if kind == 4 else constant - y
    return y


@motif("MatMul BiasAdd Mul", **_LAYER)
def dense(draft: Draft, x: Operand) -> Operand:
    x = _scaled_and_shifted(draft, draft.ranked(x, 2, 3))
    shape, is_transposed = [x.shape[-1], draft.integer(1, 3)], draft.chance()
    weights = _weights(draft, *(shape[::-1] if is_transposed else shape))
    return _scaled_and_shifted(draft, tf.matmul(x, weights, transpose_b=is_transposed))


@motif("MatMul Transpose", **_LAYER)
def product_of_transposes(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 2, 2)
    return tf.matmul(x, tf.transpose(draft.partner(x)))


@motif("Conv2D DepthwiseConv2dNative FusedBatchNormV3 BiasAdd Pad", **_LAYER)
def convolution(draft: Draft, x: Operand) -> Operand:
    x = _image(draft, x)
    x = _scaled_and_shifted(draft, x) if draft.chance() else x
    x = tf.pad(x, [[0, 0], [1, 1], [0, 1], [0, 0]]) if draft.chance() else x
    size, stride = draft.integer(1, 3), draft.integer(1, 2)
    convolve = draft.choice([tf.nn.conv2d, tf.nn.depthwise_conv2d])
    weights = _weights(draft, size, size, x.shape[-1], draft.integer(1, 2))
    y = convolve(x, weights, [1, stride, stride, 1], draft.choice(["SAME", "VALID"]))
    return _scaled_and_shifted(draft, y)


@motif("Conv2DBackpropInput FusedBatchNormV3", **_LAYER)
def transposed_convolution(draft: Draft, x: Operand) -> Operand:
    x = _image(draft, x)
    height, width = x.shape[1:3]
    y = tf.nn.conv2d_transpose(
        x, _weights(draft, 2, 2, 2, x.shape[-1]), [tf.shape(x)[0], height, width, 2], 1
    )
    y.set_shape([x.shape[0], height, width, 2])
    return _scaled_and_shifted(draft, y)


@motif("SpaceToBatchND Conv2D BatchToSpaceND", **_LAYER)
def dilated_convolution(draft: Draft, x: Operand) -> Operand:
    x = _image(draft, x)
    weights = _weights(draft, 2, 2, x.shape[-1], 2)
    y = tf.nn.with_space_to_batch(
        x,
        [2, 2],
        draft.choice(["SAME", "VALID"]),
        lambda blocks, _, padding: tf.nn.conv2d(blocks, weights, 1, padding),
        filter_shape=[2, 2],
    )
    y.set_shape([x.shape[0], None, None, 2])
    return _scaled_and_shifted(draft, y)


@motif("MaxPool AvgPool Softmax", **_LAYER)
def pool_or_softmax(draft: Draft, x: Operand) -> Operand:
    if draft.chance():
        return tf.nn.softmax(draft.ranked(x, 1))
    return draft.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d])(_image(draft, x), 2, 1, "SAME")
