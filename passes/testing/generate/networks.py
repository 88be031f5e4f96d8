"""Blocks of common networks, in the sizes at which an engine's fusions apply."""

from passes.testing.generate.draft import LAYER, Draft, Operand, motif, tf


def _convolved(
    draft: Draft, x: Operand, size: int, outputs: int, stride: int = 1, padding: str = "SAME"
) -> Operand:
    y = tf.nn.conv2d(x, draft.weights(size, size, x.shape[-1], outputs), stride, padding)
    return tf.nn.bias_add(y, draft.weights(outputs)) if draft.chance() else y


def _padded(x: Operand, amount: int) -> Operand:
    return tf.pad(x, [[0, 0], [amount, amount], [amount, amount], [0, 0]])


@motif("Pad Conv2D MaxPool", **LAYER)
def stem(draft: Draft, x: Operand) -> Operand:
    x = draft.placeholder([draft.choice([1, None]), draft.integer(6, 9), draft.integer(6, 9), 3])
    size = draft.choice([4, 5, 7])
    y = tf.nn.relu(_convolved(draft, _padded(x, size // 2), size, 2, 2, "VALID"))
    return tf.nn.max_pool2d(_padded(y, 1), 3, 2, "VALID")


@motif("Conv2D Relu", **LAYER)
def residual_block(draft: Draft, x: Operand) -> Operand:
    x = draft.placeholder([draft.choice([2, None]), 4, draft.integer(3, 5), 2])
    inner = tf.nn.relu(_convolved(draft, _convolved(draft, x, 1, 3), 1, 2))
    y = tf.nn.relu(_convolved(draft, inner, 1, 4) + _convolved(draft, x, 1, 4))
    return _convolved(draft, y, 1, 2, stride=2) if draft.chance() else y


@motif("Conv2D Mean Reshape Sigmoid", **LAYER)
def squeeze_and_excite(draft: Draft, x: Operand) -> Operand:
    y = _convolved(draft, draft.placeholder([draft.choice([16, None]), 3, 3, 2]), 2, 3)
    pooled = tf.reshape(tf.reduce_mean(y, [1, 2]), [-1, 1, 1, 3])
    return y * tf.sigmoid(_convolved(draft, pooled, 1, 3))


@motif("BatchMatMulV2 Reshape Softmax", **LAYER)
def self_attention(draft: Draft, x: Operand) -> Operand:
    length, are_fed = draft.integer(2, 3), draft.integer(0, 2) == 2
    x, has_bias = draft.placeholder([draft.choice([1, None]), length, 3]), draft.integer(0, 2) < 2

    def heads() -> Operand:
        weights = draft.placeholder([3, 4]) if are_fed else draft.weights(3, 4)
        y = tf.reshape(tf.raw_ops.BatchMatMulV2(x=x, y=weights), [-1, length, 2, 2])
        return tf.transpose(y + draft.weights(2, 2) if has_bias else y, [0, 2, 1, 3])

    return tf.nn.softmax(tf.matmul(heads(), heads(), transpose_b=True) / 4) @ heads()


@motif("MatMul", **LAYER)
def deep_product(draft: Draft, x: Operand) -> Operand:
    return tf.tile(draft.placeholder([64, 8]) / 32, [1, 256]) @ draft.weights(2048, 1)


@motif("Reshape MatMul BiasAdd", **LAYER)
def projection_of_heads(draft: Draft, x: Operand) -> Operand:
    heads = draft.placeholder([draft.choice([1, 2, None]), 3, 2, 2])
    flat = tf.nn.bias_add(tf.reshape(heads, [-1, 4]) @ draft.weights(4, 5), draft.weights(5))
    y = tf.reshape(flat, [-1, 3, 5])
    return y + draft.partner(y)


@motif("Conv2D", **LAYER)
def deep_convolution(draft: Draft, x: Operand) -> Operand:
    return _convolved(draft, draft.placeholder([1, 2, 2, 128]) / 32, 3, 32)


@motif("Pad ExpandDims Conv2D", **LAYER)
def padded_conv1d(draft: Draft, x: Operand) -> Operand:
    x = draft.placeholder([draft.choice([1, None]), draft.integer(3, 5), 2])
    padded = tf.pad(x, [[0, 0], [draft.integer(0, 2), 1], [0, 0]])
    return tf.nn.conv1d(padded, draft.weights(3, 2, 2), draft.integer(1, 2), "VALID")


@motif("AvgPool Conv2D ConcatV2", **LAYER)
def concatenated_branches(draft: Draft, x: Operand) -> Operand:
    """Inception's branches, then DenseNet's normalization of them all."""
    x = draft.placeholder([draft.choice([2, None]), 3, draft.integer(3, 4), 3])
    inputs = x, x, tf.nn.avg_pool2d(x, 3, 1, "SAME")
    joined = tf.concat([tf.nn.relu(_convolved(draft, each, 1, 2)) for each in inputs], 3)
    return tf.nn.relu(joined * draft.weights(6) + draft.weights(6))


@motif("Rsqrt MatMul", **LAYER)
def layer_scale(draft: Draft, x: Operand) -> Operand:
    x = draft.placeholder([draft.choice([2, None]), 4])
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    unit = tf.nn.batch_normalization(x, mean, variance, draft.weights(4), draft.weights(4), 0.25)
    return x + tf.nn.relu(unit) @ (draft.weights(4, 4) * 2**-20)


@motif("TensorListFromTensor StatelessWhile MatMul", **LAYER)
def recurrent_layer(draft: Draft, x: Operand) -> Operand:
    steps = draft.integer(2, 3)
    x = draft.placeholder([steps, 2, 3])

    def last_state(inputs: Operand) -> Operand:
        kernel, recurrent_kernel = draft.weights(3, 3), draft.weights(3, 3)
        rows = tf.raw_ops.TensorListFromTensor(tensor=inputs, element_shape=[2, 3])

        def step(time: Operand, state: Operand) -> tuple[Operand, Operand]:
            row = tf.raw_ops.TensorListGetItem(
                input_handle=rows, index=time, element_shape=[2, 3], element_dtype=x.dtype
            )
            state = tf.tanh(row @ kernel + state @ recurrent_kernel)
            return time + 1, tf.sin(state) if has_other_op else state

        return tf.while_loop(lambda time, _: time < steps, step, (0, tf.zeros_like(x[0])))[1]

    has_other_op = draft.integer(0, 2) == 2
    return last_state(x) + last_state(tf.reverse(x, [0])) if draft.integer(0, 1) else last_state(x)


@motif("Softmax AddV2", **LAYER)
def shifted_softmax(draft: Draft, x: Operand) -> Operand:
    return tf.nn.softmax(draft.placeholder([2, None, 3]) + draft.choice([1e-9, 0.5]))


@motif("SpaceToBatchND Conv2D BatchToSpaceND", **LAYER)
def dilated_over_unknown_height(draft: Draft, x: Operand) -> Operand:
    x = draft.placeholder([2, None, draft.integer(3, 4), 2])
    y = tf.nn.atrous_conv2d(x, draft.weights(3, 3, 2, 2), 2, "SAME")
    y.set_shape(x.shape)
    return y
