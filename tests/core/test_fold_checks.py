import numpy as np
import tensorflow as tf

from tests.core.rule_tables import assert_still_fails, numbers, table
from tests.graphs import Traced

SHAPES = {"x": [None, 3], "y": [None, 3]}


def checked(check, x, y):
    def function(x, y):
        with tf.control_dependencies([check(x, y)]):
            return tf.abs(x)

    return Traced(function, SHAPES, x=x, y=y)


def holds(condition):
    return tf.debugging.Assert(tf.reduce_all(condition), ["it does not hold", tf.constant(1.0)])


@table(
    ("one batch", lambda x, y: holds(tf.equal(tf.shape(tf.exp(x)), [tf.shape(x)[0], 3]))),
    ("a multiple", lambda x, y: tf.debugging.assert_equal(tf.size(x), tf.shape(x)[0] * 3)),
    ("never negative", lambda x, y: holds(tf.shape(x) >= 0)),
    ("never -1", lambda x, y: holds(tf.not_equal(-1, tf.shape(y)))),
    ("ensured", lambda x, y: tf.ensure_shape(x, [None, 3])),
)
def test_a_check_that_shapes_decide_goes(label, function):
    for rows in (2, 0):
        ops = checked(function, np.ones((rows, 3), np.float32), numbers(4, 3)).rewrite("default").ops
        assert not {"Assert", "If", "EnsureShape"} & set(ops)


@table(
    ("two batches", lambda x, y: holds(tf.equal(tf.shape(x), tf.shape(y)))),
    ("not empty", lambda x, y: holds(tf.shape(x) > 0)),
    ("at most", lambda x, y: holds(tf.shape(y) <= 3)),
    ("not that size", lambda x, y: holds(tf.not_equal(tf.shape(y), 4))),
    ("ensured", lambda x, y: tf.ensure_shape(y, [2, 3])),
    ("a message that fails", lambda x, y: tf.raw_ops.Assert(condition=True, data=[tf.gather(y, 9)])),
)
def test_a_check_that_can_fail_stays(label, function):
    graph = checked(function, np.ones((0, 3), np.float32), numbers(4, 3))
    assert_still_fails("default", graph, tf.errors.InvalidArgumentError)
