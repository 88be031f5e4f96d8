"""Patterns that Grappler's remapper gets wrong.

With TF_ENABLE_ONEDNN_OPTS=1, `python -m tests.core.faulty_fusions PIPELINE...` lists those that differ.
"""

import json
import math
import sys

import numpy as np
import tensorflow as tf

import passes
from bindings.tensorflow import default_session, import_graph
from passes.formats import graph_def_bytes
from passes.verify.tolerance import difference
from tests.core.rule_tables import numbers, trace
from tests.graphs import v1_control_flow

INPUTS = {
    "rows": numbers(4, 6),
    "tokens": numbers(2, 3, 6) / 10,
    "image": numbers(2, 4, 4, 6),
    "mask": numbers(2, 1, 4, 8),
}


def normalized(x, axes, shape, square=tf.math.squared_difference):
    mean = tf.reduce_mean(x, axes, keepdims=True)
    factor = tf.math.rsqrt(tf.reduce_mean(square(x, mean), axes, keepdims=True) + 1e-5) * numbers(*shape)
    return x * factor + (numbers(*shape) * 2 - mean * factor)


def centered_first(x):
    mean = tf.reduce_mean(x, [2], keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(x, mean), [2], keepdims=True)
    return (x - mean) / tf.sqrt(variance + 1e-5) * numbers(6) + numbers(6) * 2


def as_batch_norm(x, shape):
    count = math.prod(shape)
    rows = tf.shape(x)[0] * (math.prod(x.shape[1:]) // count)
    y, *_ = tf.compat.v1.nn.fused_batch_norm(
        tf.reshape(x, [1, rows, count, 1]), tf.fill([rows], 1.0), tf.fill([rows], 0.0), data_format="NCHW"
    )
    return tf.reshape(y, tf.shape(x)) * numbers(*shape) + numbers(*shape) * 2


def second_half(x):
    first, second = tf.split(x, 2, -1)
    return second, tf.reduce_sum(first)


def dense(x):
    return tf.nn.bias_add(x @ numbers(6, 6), numbers(6))


def convolved(x):
    return tf.nn.bias_add(
        tf.nn.convolution(x, numbers(*[1] * (x.shape.rank - 2), 6, 6), 1, "SAME"), numbers(6)
    )


def normalized_convolution(x):
    """Its filter is computed, so the batch norm cannot be folded into it."""
    y = tf.nn.conv2d(x, tf.reshape(x[0, :3, :2], [1, 1, 6, 6]), 1, "SAME")
    return tf.compat.v1.nn.fused_batch_norm(y, *[numbers(6)] * 3, abs(numbers(6)) + 1, is_training=False)[0]


def leaky(x, slope):
    return tf.maximum(x * slope, x)


def gelu(x, factor):
    return 0.5 * x * (1 + tf.math.erf(x * factor))


def hard_swish(x, factor):
    return factor * x * tf.nn.relu6(x + 3)


def gated(x, gate):
    return x * (opened := gate(x)), opened


def hard_gated(x):
    return x * (tf.nn.relu6(x + 3) * (1 / 6))


def mish(x):
    return x * tf.tanh(tf.nn.softplus(x))


def padded(x, channels, padding):
    spatial = x.shape.rank - 2
    # oneDNN fuses a Pad even with Grappler off, so something has to keep the original right.
    x = tf.stop_gradient(tf.pad(x, [[0, 0], *[[2, 1]] * spatial, channels]))
    return tf.nn.bias_add(tf.nn.convolution(x, numbers(*[3] * spatial, 6, 2), padding=padding), numbers(2))


def doubled_in_a_loop(x):
    with v1_control_flow():
        return tf.while_loop(lambda y: tf.reduce_max(y) < 9, lambda y: [y + y], [x])[0]


def looped(x, step):
    trips, start = tf.cast(tf.reduce_max(x) > 0, tf.int32) * 2, tf.reshape(x, [-1, 2, 3])
    _, y, _ = tf.while_loop(
        lambda i, *_: i < trips, lambda i, y, z: (i + 1, step(y, z), -z), [0, start, start]
    )
    return y


def sum_in_a_branch(x, y):
    return tf.cond(tf.reduce_max(x) > 0, lambda: x + y, lambda: -x)


def nested_doubling(x):
    return tf.cond(tf.reduce_max(x) > 0, lambda: (y := x + 1) + y, lambda: -x)


def largest_of_half(x, half):
    return tf.abs(tf.reduce_max(tf.tanh(tf.stop_gradient(tf.split(x, 2, -1)[half])), -1))


def stacked_half(x, half):
    """Grappler trusts the shape of a Reshape, but not that of a fed placeholder."""
    copy = tf.stop_gradient(tf.split(tf.reshape(x, [2, 2, 6]), 2, -1)[half])
    return tf.abs(tf.stack([copy, copy]))


def selected_in_a_loop(x):
    def step(i, y):
        return i + 1, tf.where(tf.constant(False), y, tf.ones(x.shape))

    with v1_control_flow():
        return tf.while_loop(lambda i, y: i < 2, step, [0, x])[1]


def widened_bias(x):
    column = tf.nn.bias_add(x @ numbers(6, 1), np.float32([0.5]))
    return tf.abs(column + np.float32([[1, 2]]))


def scores(x, mask):
    return tf.matmul(x, tf.abs(x), transpose_b=True) * 0.25 + mask


FAULTY = [
    ("block_normalization", lambda tokens: normalized(tokens, [2], [6])),
    ("block_normalization", lambda tokens: normalized(tokens, [2], [6], lambda a, b: tf.pow(a - b, 2))),
    ("block_normalization", lambda tokens: centered_first(tokens)),
    ("block_normalization", lambda image: normalized(image, [1, 2], [4, 4, 6])),
    ("block_normalization", lambda image: normalized(second_half(image)[0], [1, 2], [3])),
    ("block_keras_layer_norm", lambda tokens: as_batch_norm(tokens, [3, 6])),
    ("block_leaky_relu", lambda rows: leaky(rows, 2)),
    ("block_leaky_relu", lambda rows: tf.maximum(rows, 2 * rows)),
    ("block_leaky_relu", lambda rows: leaky(second_half(rows)[0], 0.5)),
    ("block_leaky_relu", lambda image: (y := convolved(image), leaky(y, 0.2))),
    ("block_leaky_relu", lambda image: (y := convolved(image[:, None]), leaky(y, 0.2))),
    ("block_self_gating", lambda image: (y := convolved(image[:, None]), mish(y))),
    ("block_self_gating", lambda rows: gated(rows, tf.sigmoid)),
    ("block_self_gating", lambda rows: gated(rows, lambda x: tf.tanh(tf.nn.softplus(x)))),
    ("block_missing_kernel", lambda image: tf.nn.leaky_relu(gated(convolved(image), tf.sigmoid)[0])),
    ("block_missing_kernel", lambda image: tf.abs(tf.nn.leaky_relu(hard_gated(convolved(image))))),
    ("block_leaky_relu", lambda image: tf.abs(leaky(hard_gated(convolved(image)), 0.25))),
    ("block_leaky_relu", lambda image: tf.abs(leaky(gated(convolved(image), tf.sigmoid)[0], 0.25))),
    ("block_missing_kernel", lambda image: tf.abs(mish(hard_gated(convolved(image))))),
    ("block_missing_kernel", lambda image: tf.abs(mish(normalized_convolution(image)))),
    ("block_missing_kernel", lambda image: tf.abs(tf.tanh(normalized_convolution(image)))),
    ("block_inexact_activation", lambda rows: gelu(dense(rows / 4), 0.7)),
    ("block_inexact_activation", lambda image: hard_swish(convolved(image), 0.17)),
    ("block_masked_product", lambda image, mask: scores(image, second_half(mask)[0])),
    ("block_masked_product", lambda image, mask: scores(image[:1], mask[..., :4])),
    ("block_scaled_elu", lambda rows: tf.nn.elu(dense(rows + tf.abs(rows)) * rows + rows)),
    ("block_padded_convolution", lambda image: padded(image[..., :5], [0, 1], "VALID")),
    ("block_padded_convolution", lambda image: padded(image[:, None], [0, 0], "SAME")),
    ("block_doubling_after_switch", lambda rows: doubled_in_a_loop(rows)),
    ("block_doubling_in_branch", lambda rows: sum_in_a_branch(rows, tf.stop_gradient(rows))),
    ("block_doubling_in_branch", lambda rows: nested_doubling(rows)),
    ("block_doubling_in_branch", lambda rows: looped(rows, lambda y, z: y + y + 1)),
    ("block_summed_leaky_relu", lambda rows: tf.abs(tf.maximum(rows, rows + rows))),
    ("block_summed_leaky_relu", lambda rows: tf.abs(tf.maximum(tf.add_n([rows] * 3), rows))),
    ("block_monotonic_swap", lambda rows: largest_of_half(rows, 1)),
    ("block_constant_selection", lambda rows: selected_in_a_loop(rows)),
    ("block_stacked_copies", lambda rows: stacked_half(rows, 1)),
    ("block_widened_bias", lambda rows: widened_bias(rows)),
    ("block_bias_of_higher_rank", lambda rows: tf.abs(rows @ numbers(6, 2) + np.float32([[[1, 2]]]))),
]
SOUND = [
    ("a row as a bias", lambda rows: tf.abs(rows @ numbers(6, 2) + np.float32([[1, 2]]))),
    ("largest of the first half", lambda rows: largest_of_half(rows, 0)),
    ("copies of the first half", lambda rows: stacked_half(rows, 0)),
    ("sum in a branch", lambda rows: sum_in_a_branch(rows, tf.abs(rows))),
    ("sum of variables that start alike", lambda rows: looped(rows, lambda y, z: y + z + 1)),
    ("leaky residual", lambda image: tf.nn.leaky_relu(convolved(image) + image)),
    ("leaky after a batch norm", lambda image: tf.nn.leaky_relu(normalized_convolution(image))),
    ("mish", lambda image: mish(convolved(image))),
    ("padded", lambda image: padded(image, [0, 0], "VALID")),
    ("axes from the end", lambda tokens: normalized(tokens, [-1], [6])),
    ("last axis", lambda tokens: as_batch_norm(tokens, [6])),
    ("leaky relu", lambda rows: leaky(rows, 0.2)),
    ("swish", lambda image: gated(convolved(image), tf.sigmoid)[0]),
    ("gelu", lambda rows: gelu(dense(rows), math.sqrt(0.5))),
    ("hard swish", lambda image: hard_swish(convolved(image), 1 / 6)),
    ("attention", lambda image, mask: scores(image, mask[..., :4])),
    ("elu", lambda rows: tf.nn.elu(dense(rows) + rows)),
]


def traced(function):
    return trace(function, INPUTS, {"tokens": [None, 3, 6]})


def differs_in_stock(graph, pipeline):
    model = graph.load()
    passes.Pipeline.parse(pipeline).run(model)
    with default_session() as session, session.graph.as_default():
        import_graph(graph_def_bytes(model), with_grappler=True)
        try:
            results = session.run(graph.outputs, graph.feeds)
        except tf.errors.OpError:
            return True
    return any(difference(np.asarray(want), np.asarray(got)) for want, got in zip(graph.run(), results))


if __name__ == "__main__":
    graphs = [traced(function) for _, function in FAULTY + SOUND]
    pipelines = sys.argv[1:] or ["default"]
    print(
        json.dumps(
            {
                each: [at for at, graph in enumerate(graphs) if differs_in_stock(graph, each)]
                for each in pipelines
            }
        )
    )
