import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import passes
from tests.core.rule_tables import (
    fired_exactly,
    numbers,
    trace,
)

TO_NCHW = "convert-layout{target=NCHW}"
INPUTS = {"x": numbers(2, 6, 4, 4), "volume": numbers(1, 4, 3, 2, 2)}


def batch_norm(x, **options):
    gamma, beta, mean, variance = numbers(4, 4)
    return tf.compat.v1.nn.fused_batch_norm(
        x, gamma, beta, mean, abs(variance), is_training=False, **options
    )[0]


def network(x, data_format):
    """NCHW inside, if asked for, as a graph made for a GPU is."""
    is_first = data_format == "NCHW"
    x = tf.transpose(x, [0, 3, 1, 2]) if is_first else x
    padding = [[0, 0], [0, 0], [2, 0], [1, 1]] if is_first else [[0, 0], [2, 0], [1, 1], [0, 0]]
    y = tf.nn.conv2d(x, numbers(3, 3, 4, 4), 1, padding, data_format=data_format)
    y = tf.sigmoid(batch_norm(tf.nn.bias_add(y, numbers(4), data_format), data_format=data_format)) + x
    y = tf.nn.max_pool(tf.concat([y, x], 1 if is_first else 3), [3, 2], [2, 1], "SAME", data_format)
    return tf.reduce_mean(tf.nn.depth_to_space(y, 2, data_format), [2, 3] if is_first else [1, 2])


def test_a_graph_made_for_a_gpu_runs_on_a_cpu_with_no_transposes():
    graph = trace(lambda x: network(x, "NCHW"), INPUTS)
    model = graph.load()
    report = passes.Pipeline.parse("convert-layout").run(model)
    [want] = trace(lambda x: network(x, "NHWC"), INPUTS).run()
    np.testing.assert_allclose(graph.run(model)[0], want, rtol=1e-5, atol=1e-6)
    assert report.ops_after["Transpose"] == 0


def test_a_graph_in_the_target_layout_stays():
    assert not fired_exactly("convert-layout", trace(lambda x: network(x, "NHWC"), INPUTS))


def test_an_unknown_target_is_refused():
    with pytest.raises(passes.GraphpassError, match="NHWC or NCHW"):
        trace(lambda x: x, INPUTS).rewrite("convert-layout{target=CHWN}")


LAYERS = [
    lambda x: tf.nn.conv2d(x, numbers(2, 1, 4, 4), [2, 1], "SAME"),
    lambda x: tf.nn.depthwise_conv2d(x, numbers(2, 2, 4, 1), [1] * 4, "SAME"),
    lambda x: tf.nn.conv2d_transpose(x, numbers(2, 2, 4, 4), tf.shape(x), 1),
    lambda x: tf.nn.conv2d_transpose(x, numbers(2, 2, 4, 4), x.shape, 1),
    lambda x: tf.nn.avg_pool(x, [2, 1], 1, "SAME"),
    lambda x: tf.raw_ops.MaxPoolV2(input=x, ksize=[1, 2, 1, 1], strides=[1, 1, 2, 1], padding="SAME"),
    lambda x: tf.nn.max_pool3d(x[None], [2, 1, 3], 1, "SAME")[0],
    lambda x: tf.nn.conv3d(x[None], numbers(2, 1, 2, 4, 4), [1] * 5, "SAME")[0],
    lambda x: x * tf.reduce_mean(x, [1, 2], keepdims=True),
    lambda x: tf.tanh(tf.nn.bias_add(x, numbers(4))),
    batch_norm,
]


@given(st.lists(st.sampled_from(LAYERS), min_size=1, max_size=4))
def test_there_and_back_matches_tensorflow(layers):
    def function(x):
        for layer in layers:
            x = layer(x)
        return x

    graph = trace(function, INPUTS)
    model = graph.load()
    passes.Pipeline.parse(TO_NCHW).run(model)
    assert all(
        node.attr("data_format", "NC").startswith("NC") for node in model.graph if node.op != "BiasAdd"
    )
    graph.rewrite(f"{TO_NCHW},convert-layout", rtol=1e-4, atol=1e-4)
