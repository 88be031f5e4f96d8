import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced, assert_same
from tests.trt.engines import WholeEngine, normal


def feed_forward(scale, is_normalized=True):
    """The types that its product computes in."""

    def block(x):
        if is_normalized:
            mean, variance = tf.nn.moments(x, [-1], keepdims=True)
            x = tf.nn.batch_normalization(x, mean, variance, normal(8), normal(8, seed=1), 1e-5)
        return tf.matmul(tf.nn.relu(x), normal(8, 4) * np.float32(scale), name="product")

    fusions = "engine-layer-norm,engine-rescale-weights"
    engine = WholeEngine(Traced(block, x=normal(3, 8)), "fp16", fusions=fusions)
    assert_same(*engine.outputs, *engine.expected, atol=1e-2 * np.abs(engine.expected[0]).max())
    (product,) = engine.function.find("MatMul")
    return engine.layer_types[product.name]


def test_tiny_weights_are_multiplied_in_float16():
    assert feed_forward(1e-7) == {"float16"}


def test_tiny_weights_on_an_input_of_unknown_size_stay_in_float32():
    assert feed_forward(1e-7, is_normalized=False) == {"float32"}


@given(st.integers(-30, 0))
def test_rescaled_weights_match_tensorflow(exponent):
    feed_forward(10.0**exponent)
