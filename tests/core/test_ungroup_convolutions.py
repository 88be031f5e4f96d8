import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from passes.formats import graph_def_bytes
from tests.core.rule_tables import fired_exactly, table, trace, whole_numbers

PASS = "ungroup-convolutions"
INPUTS = {"x": whole_numbers(2, 5, 6, 4)}


def grouped(x, depth=1, outputs=4, strides=1, padding="SAME", **options):
    return tf.nn.conv2d(x, whole_numbers(2, 3, depth, outputs), strides, padding, **options)


@given(st.sampled_from([4, 8, 12]), st.integers(1, 3), st.sampled_from(["SAME", "VALID"]))
def test_a_group_for_each_channel_is_depthwise(outputs, stride, padding):
    graph = trace(lambda x: grouped(x, 1, outputs, stride, padding), INPUTS)
    assert fired_exactly(PASS, graph) == {"use_depthwise_convolution"}


@table(
    ("wider groups", lambda x: grouped(x, depth=2)),
    ("one group", lambda x: tf.nn.bias_add(grouped(x, depth=4), whole_numbers(4))),
    ("unequal strides", lambda x: grouped(x, strides=[1, 2])),
    ("dilated", lambda x: grouped(x, dilations=2)),
    ("explicit padding", lambda x: grouped(x, padding=[[0, 0], [1, 0], [0, 1], [0, 0]])),
)
def test_declines(label, function):
    assert not fired_exactly(PASS, trace(function, INPUTS))


@table(
    ("bias", lambda x: tf.nn.bias_add(grouped(x, depth=2), whole_numbers(4))),
    ("folded shift", lambda x: grouped(x, depth=2) * 2.0 + whole_numbers(4)),
)
def test_the_result_runs_with_grappler_on(label, function):
    graph = trace(function, INPUTS)
    model = graph.rewrite(f"{PASS},fold-scales").model
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def_bytes(model)), name="")
        np.testing.assert_array_equal(session.run(graph.outputs, graph.feeds), graph.run())
