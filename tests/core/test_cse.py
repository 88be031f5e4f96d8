import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced, v1_control_flow

X = np.float32([1, -2, 3])


def test_equal_expressions_merge_whatever_the_order_of_operands():
    result = Traced(lambda x: tf.exp(x) * 2 - 2 * tf.exp(x), x=X).rewrite("cse")
    assert (result.ops["Exp"], result.ops["Mul"], result.ops["Const"]) == (1, 1, 1)


def test_strings_do_not_commute():
    graph = Traced(lambda a, b: [a + b, b + a], a=np.array(b"a", object), b=np.array(b"b", object))
    assert not graph.rewrite("cse").fired


def test_the_sign_of_zero_tells_constants_and_attributes_apart():
    def signed(x):
        return [x / 0.0, x / -0.0, *(1 / tf.nn.leaky_relu(x, alpha) for alpha in (0.0, -0.0))]

    assert Traced(signed, x=X).rewrite("cse").ops["LeakyRelu"] == 2


def test_weights_that_differ_only_at_their_end_stay_apart():
    weights = [np.append(np.ones(999, np.float32), np.float32(last)) for last in (1, 2, 1)]
    assert Traced(lambda x: [x * each for each in weights], x=np.float32(2)).rewrite("cse").ops["Const"] == 2


def test_random_draws_stay_apart():
    graph = Traced(lambda x: tf.reduce_all(tf.random.normal([8]) == tf.random.normal([8])), x=X)
    assert graph.rewrite("cse").ops["RandomStandardNormal"] == 2


def test_devices_stay_apart():
    def placed(x):
        with tf.device("/device:CPU:0"):
            first = tf.exp(x)
        return first + tf.exp(x)

    assert Traced(placed, x=X).rewrite("cse").ops["Exp"] == 2


def test_a_buffer_that_is_overwritten_gains_no_reader():
    def overwriting(x):
        return tf.raw_ops.InplaceAdd(x=tf.exp(x), i=[0], v=[1.0]), tf.exp(x)

    assert Traced(overwriting, x=X).rewrite("cse").ops["Exp"] == 2


def test_both_of_two_equal_outputs_keep_their_names():
    graph = Traced(
        lambda x: [tf.exp(x, "a"), tf.exp(x, "b"), tf.constant(1, name="c"), tf.constant(1, name="d")], x=X
    )
    graph.outputs = ["a:0", "b:0", "c:0", "d:0"]
    assert graph.rewrite("cse").ops["Exp"] == 1


@given(st.lists(st.sampled_from(["plain", "loop", "branch"]), min_size=2, max_size=4), st.booleans())
def test_merging_respects_frames_and_branches(places, taken):
    def program(x, p):
        parts = {
            "plain": lambda: x * 2 + 1,
            "loop": lambda: tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * 2 + x + x), [0, x])[1],
            "branch": lambda: tf.cond(p, lambda: x * 2 + 1, lambda: tf.constant(X)),
        }
        return [parts[place]() for place in places]

    with v1_control_flow():
        graph = Traced(program, x=X, p=taken)
    graph.rewrite("cse")
