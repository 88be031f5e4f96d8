import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced, v1_control_flow

X = np.float32([1, 2, 3])
PASSING_ON = [
    tf.identity,
    tf.stop_gradient,
    lambda x: tf.raw_ops.Snapshot(input=x),
    lambda x: tf.raw_ops.PreventGradient(input=x),
    lambda x: tf.identity_n([x, x])[1],
]


def check(x):
    return tf.raw_ops.Assert(condition=tf.reduce_all(x > 0), data=[x])


@given(st.lists(st.sampled_from(PASSING_ON), max_size=5))
def test_chains_vanish_and_the_producer_takes_the_fetched_name(steps):
    def chain(x):
        x = tf.exp(x)
        for step in steps:
            x = step(x)
        return x

    model = Traced(chain, x=X).rewrite("remove-identities").model
    assert [(node.name, node.op) for node in model.graph] == [("x", "Placeholder"), ("out0", "Exp")]


def test_a_check_passes_through_a_no_op_and_an_identity_to_the_reader():
    def guarded(x):
        with tf.control_dependencies([tf.group(check(x), tf.no_op())]):
            y = tf.identity(x)
        return -y

    graph = Traced(guarded, x=X)
    result = graph.rewrite("remove-identities")
    assert result.ops["Identity"] == result.ops["NoOp"] == 0
    with pytest.raises(tf.errors.InvalidArgumentError):
        graph.run(result.model, x=-X)


def test_a_no_op_that_saves_edges_stays():
    def barrier(x):
        with tf.control_dependencies([tf.group([check(x) for _ in range(3)])]):
            return [tf.exp(x), tf.sin(x), tf.cos(x)]

    assert Traced(barrier, x=X).rewrite("remove-identities").ops["NoOp"] == 1


@pytest.mark.parametrize("taken", [True, False])
def test_the_anchors_of_branches_stay_and_the_pass_settles(taken):
    with v1_control_flow():
        graph = Traced(lambda p: tf.cond(p, lambda: tf.constant(1), lambda: tf.constant(2)), p=taken)
    result = graph.rewrite("remove-identities,remove-identities")
    assert result.ops["Identity"] == 2
    assert not result.report.passes[-1].changed


def test_the_read_of_a_reference_variable_stays():
    def read(x):
        variable = tf.raw_ops.VariableV2(shape=[3], dtype=tf.float32)
        return -tf.identity(tf.raw_ops.Assign(ref=variable, value=x))

    assert Traced(read, x=X).rewrite("remove-identities").ops["Identity"] == 1


def test_a_copy_to_another_device_stays():
    def copied(x):
        with tf.device("/job:localhost"):
            y = tf.exp(x)
        with tf.device("/device:CPU:0"):
            y = tf.identity(y)
        return -y

    assert Traced(copied, x=X).rewrite("remove-identities").ops["Identity"] == 1
