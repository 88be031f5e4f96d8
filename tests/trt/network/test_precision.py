import numpy as np
import pytest
import tensorflow as tf

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, normal

X = normal(3, 8)


def dense(x, name="product"):
    return tf.matmul(x, normal(8, 8), name=name)


@pytest.mark.parametrize(
    ("precision", "low", "tolerance"), [("fp16", "float16", 5e-3), ("bf16", "bfloat16", 3e-2)]
)
def test_products_and_what_follows_are_narrow_behind_a_float32_boundary(precision, low, tolerance):
    engine = WholeEngine(Traced(lambda x: tf.exp(tf.tanh(dense(x), name="tanh")), x=X), precision).check(
        tolerance
    )
    assert engine.layer_types["tanh"] == {low}


def test_a_sum_of_squares_does_not_overflow():
    def normalized(x):
        y = dense(x)
        return y * tf.math.rsqrt(tf.reduce_sum(tf.square(y), -1, keepdims=True))

    WholeEngine(Traced(normalized, x=X * 300), "fp16").check(5e-3)


def test_a_mask_of_minus_a_billion_stays_finite():
    graph = Traced(lambda x, mask: tf.nn.softmax(dense(x) + mask * -1e9), x=X, mask=np.float32(X > 0))
    WholeEngine(graph, "fp16").check(5e-3)


def test_a_tiny_epsilon_is_not_lost():
    WholeEngine(Traced(lambda x: (y := dense(x)) / (tf.abs(y) + 1e-12), x=X * 0), "fp16").check()


def test_weights_beyond_float16_keep_their_product_in_float32():
    WholeEngine(Traced(lambda x: tf.tanh(tf.matmul(x, normal(8, 8) * 1e6)), x=X * 1e-6), "fp16").check()


def test_named_nodes_stay_in_float32():
    graph = Traced(lambda x: tf.exp(tf.tanh(dense(x) * 1e-3)), x=X * 1e5)
    WholeEngine(graph, "fp16", pipeline="", fp32_nodes=("product",)).check()
