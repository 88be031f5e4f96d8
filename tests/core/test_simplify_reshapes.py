import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.core.rule_tables import (
    assert_still_fails,
    fired_exactly,
    numbers,
    table,
    trace,
)
from tests.graphs import Traced

PASS = "simplify-reshapes"
INPUTS = {"x": numbers(2, 1, 6), "sizes": np.int32([2, 1, 6])}
BATCHED = {"x": [None, 1, 6]}


@table(
    ("drop_reshape_to_same_shape", lambda x: tf.reshape(x, [-1, 1, 6])),
    ("drop_broadcast_to_same_shape", lambda x: tf.broadcast_to(x, tf.shape(x))),
    ("merge_reshapes", lambda x: tf.expand_dims(tf.squeeze(x, 1), 1)),
    ("merge_reshapes", lambda x: tf.expand_dims(tf.squeeze(x, 1), 0)),
    ("merge_reshapes", lambda x: tf.reshape(tf.reshape(x, [-1, 3]), [4, 3])),
    ("sink_reshape", lambda x: tf.reshape(tf.nn.gelu(tf.squeeze(x, 1)), [-1, 3])),
    ("sink_reshape", lambda x: tf.squeeze(tf.tanh(tf.expand_dims(x, 0)), 0)),
    ("sink_reshape", lambda x: tf.nn.relu(tf.squeeze(tf.nn.bias_add(x, numbers(6)), 1))),
)
def test_fires(label, function):
    assert label in fired_exactly(PASS, trace(function, INPUTS, BATCHED))


@table(
    ("fed target", lambda x, sizes: tf.reshape(tf.reshape(x, sizes), [-1])),
    ("real broadcast", lambda x: tf.broadcast_to(x, [2, 1, 6])),
    ("read on the way", lambda x: (y := tf.squeeze(x, 1), tf.reshape(y * tf.abs(y), [-1]))),
    ("operand with a shape", lambda x: tf.reshape(tf.squeeze(x, 1) * numbers(6), [-1])),
    ("nothing to meet", lambda x: tf.nn.relu(tf.squeeze(x, 1))),
)
def test_declines(label, function):
    assert not fired_exactly(PASS, trace(function, INPUTS, BATCHED))


@table(
    ("reshape", lambda x: tf.reshape(tf.reshape(x, [-1, 5]), [-1])),
    ("squeeze", lambda x: tf.reshape(tf.squeeze(x, 0), [-1])),
)
def test_a_failing_reshape_keeps_its_error(label, function):
    assert_still_fails(PASS, trace(function, INPUTS, BATCHED), tf.errors.InvalidArgumentError)


STEPS = [
    lambda x: tf.expand_dims(x, 0),
    lambda x: tf.expand_dims(x, -1),
    lambda x: tf.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1]) if 1 in x.shape else x,
    lambda x: tf.reshape(x, [-1]),
    lambda x: tf.reshape(x, [-1, 2, 3]),
    lambda x: tf.reshape(x, [tf.shape(x)[0], -1]),
    tf.abs,
    lambda x: x * tf.sigmoid(2.0 * x),
]


@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=5), st.sampled_from([0, 1, 2]))
def test_chains_match_tensorflow_for_any_batch(steps, batch):
    def function(x):
        for step in steps:
            x = step(x)
        return x

    fired_exactly(PASS, Traced(function, BATCHED, x=numbers(batch, 1, 6)))
