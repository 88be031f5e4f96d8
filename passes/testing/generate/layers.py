"""Motifs of layers with weights, and of the scales and shifts around them."""

from passes.testing.generate.draft import LAYER, Draft, Operand, motif, tf


def scaled_and_shifted(draft: Draft, y: Operand) -> Operand:
    channels = y.shape[-1]
    for _ in range(draft.integer(0, 3)):
        kind = draft.integer(0, 5)
        constant = draft.weights(*draft.choice([[channels], [], [1] * (y.shape.rank - 1) + [channels]]))
        if kind == 0 and y.shape.rank == 4 and y.dtype == tf.float32:
            scale, offset, mean, spread = draft.array([4, channels])
            y = tf.compat.v1.nn.fused_batch_norm(y, scale, offset, mean, abs(spread) + 1, is_training=False)[
                0
            ]
        elif kind <= 1:
            y = tf.nn.bias_add(y, draft.weights(channels))
        else:
            y = y * constant if kind <= 3 else y + constant if kind == 4 else constant - y
    return y


@motif("MatMul BiasAdd Mul", **LAYER)
def dense(draft: Draft, x: Operand) -> Operand:
    x = scaled_and_shifted(draft, draft.ranked(x, 2, 3))
    shape, is_transposed = [x.shape[-1], draft.integer(1, 3)], draft.chance()
    weights = draft.weights(*(shape[::-1] if is_transposed else shape))
    return scaled_and_shifted(draft, tf.matmul(x, weights, transpose_b=is_transposed))


@motif("MatMul Transpose", **LAYER)
def product_of_transposes(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 2, 2)
    return tf.matmul(x, tf.transpose(draft.partner(x)))


@motif("Conv2D DepthwiseConv2dNative FusedBatchNormV3 BiasAdd Pad", **LAYER)
def convolution(draft: Draft, x: Operand) -> Operand:
    x = draft.image(x)
    x = scaled_and_shifted(draft, x) if draft.chance() else x
    x = tf.pad(x, [[0, 0], [1, 1], [0, 1], [0, 0]]) if draft.chance() else x
    size, stride = draft.integer(1, 3), draft.integer(1, 2)
    convolve = draft.choice([tf.nn.conv2d, tf.nn.depthwise_conv2d])
    weights = draft.weights(size, size, x.shape[-1], draft.integer(1, 2))
    y = convolve(x, weights, [1, stride, stride, 1], draft.choice(["SAME", "VALID"]))
    return scaled_and_shifted(draft, y)


@motif("Conv2DBackpropInput FusedBatchNormV3", **LAYER)
def transposed_convolution(draft: Draft, x: Operand) -> Operand:
    x = draft.image(x)
    height, width = x.shape[1:3]
    y = tf.nn.conv2d_transpose(x, draft.weights(2, 2, 2, x.shape[-1]), [tf.shape(x)[0], height, width, 2], 1)
    y.set_shape([x.shape[0], height, width, 2])
    return scaled_and_shifted(draft, y)


@motif("SpaceToBatchND Conv2D BatchToSpaceND", **LAYER)
def dilated_convolution(draft: Draft, x: Operand) -> Operand:
    x = draft.image(x)
    weights = draft.weights(2, 2, x.shape[-1], 2)
    y = tf.nn.with_space_to_batch(
        x,
        [2, 2],
        draft.choice(["SAME", "VALID"]),
        lambda blocks, _, padding: tf.nn.conv2d(blocks, weights, 1, padding),
        filter_shape=[2, 2],
    )
    y.set_shape([x.shape[0], None, None, 2])
    return scaled_and_shifted(draft, y)


@motif("MaxPool AvgPool Softmax", **LAYER)
def pool_or_softmax(draft: Draft, x: Operand) -> Operand:
    if draft.chance():
        return tf.nn.softmax(draft.ranked(x, 1))
    return draft.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d])(draft.image(x), 2, 1, "SAME")


@motif("Pad Conv2D Conv3D", **LAYER)
def padded_convolution(draft: Draft, x: Operand) -> Operand:
    x = draft.image(x)
    x = x[:, None] if draft.integer(0, 2) == 2 else x
    spatial = x.shape.rank - 2
    margins = [
        [0, 0],
        *[draft.choice([[1, 1], [1, 1], [1, 1], [2, 1]])] * spatial,
        [0, draft.integer(0, 4) // 4],
    ]
    filler = draft.weights(fill=0)
    x = tf.pad(x, margins) if draft.chance() else tf.pad(x, margins, constant_values=filler)
    weights = draft.weights(*[3] * spatial, x.shape[-1], 2)
    padding = draft.choice(["VALID", "VALID", "VALID", "SAME"])
    return scaled_and_shifted(draft, tf.nn.convolution(x, weights, padding=padding))


@motif("Conv2D BiasAdd", **LAYER)
def grouped_convolution(draft: Draft, x: Operand) -> Operand:
    x = draft.image(x)
    depth = draft.integer(1, 2)
    x = tf.concat([x, -x] * depth, 3)[..., : 2 * depth]
    y = tf.nn.conv2d(x, draft.weights(2, 2, depth, 4), 1, "SAME")
    return scaled_and_shifted(draft, tf.nn.bias_add(y, draft.weights(4)))


@motif("Reshape MatMul BiasAdd Relu", **LAYER)
def dense_on_last_axis(draft: Draft, x: Operand) -> Operand:
    """As Keras 2 writes it."""
    x = draft.ranked(x, 3, 3)
    y = tf.nn.bias_add(tf.tensordot(x, draft.weights(x.shape[-1], 2), 1), draft.weights(2))
    return draft.choice([tf.nn.relu, tf.tanh, tf.identity])(y)
