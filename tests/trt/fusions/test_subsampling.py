import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, conv, convolutions, normal


def stage(size=(6, 6), kernel=3, padding="SAME", strides=(2, 2), is_output=False):
    def blocks(x):
        inner = conv(tf.nn.relu(conv(x, kernel, 8, padding=padding)), 1, 8)
        residual = tf.nn.relu(inner + x if inner.shape == x.shape else inner)
        reduced = [tf.tanh(conv(residual, 1, 8, stride, seed=seed)) for seed, stride in enumerate(strides)]
        return [*reduced, residual] if is_output else reduced

    engine = WholeEngine(Traced(blocks, x=normal(16, *size, 8))).check()
    return [node.attr("strides")[1] for node in convolutions(engine)]


def test_the_stride_moves_to_the_first_convolution():
    assert stage() == [2, 1, 1, 1]


def test_pixels_that_others_read_are_still_computed():
    assert stage(is_output=True) == [1, 1, 2, 2]
    assert sorted(stage(strides=(2, 3))) == [1, 1, 2, 3]


@given(
    st.tuples(st.integers(4, 9), st.integers(4, 9)),
    st.integers(1, 4),
    st.sampled_from(["SAME", "VALID", [[0, 0], [0, 2], [1, 0], [0, 0]]]),
    st.sampled_from([(2,), (2, 2), (3, 3), (2, 1)]),
)
def test_stages_match_tensorflow(size, kernel, padding, strides):
    stage(size, kernel, padding, strides)
