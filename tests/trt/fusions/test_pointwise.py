import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, conv, kernels, normal

MARGINS = [[0, 0], [1, 1], [1, 1], [0, 0]]


def pair(width, hidden, size=1, **first):
    graph = Traced(lambda x: conv(conv(x, size, hidden, **first), 1, width), x=normal(1, 3, 3, width))
    return WholeEngine(graph).check()


def test_two_pointwise_convolutions_become_one():
    assert kernels(pair(16, 8)) == [(1, 1, 16, 16)]


def test_a_narrow_bottleneck_stays():
    engine = pair(64, 8)
    assert len(kernels(engine)) == 2
    assert engine.ops["LeakyRelu"] == 0


def test_a_large_bottleneck_is_hidden_from_tensorrt():
    assert pair(512, 64).ops["LeakyRelu"] == 1


@given(
    st.sampled_from([3, 8, 40, 512]),
    st.sampled_from([2, 8, 64]),
    st.integers(1, 2),
    st.integers(1, 2),
    st.sampled_from(["SAME", MARGINS]),
    st.booleans(),
)
def test_pairs_match_tensorflow(width, hidden, size, stride, padding, has_bias):
    pair(width, hidden, size, stride=stride, padding=padding, has_bias=has_bias)


def summed(outputs, biases=(True, True), other=(2, 3, 3, 4), size=1):
    def block(x, y):
        return conv(x, 1, outputs, has_bias=biases[0]) + conv(y, size, outputs, has_bias=biases[1], seed=1)

    return WholeEngine(Traced(block, x=normal(2, 3, 3, 4), y=normal(*other, seed=1))).check()


def test_summed_convolutions_become_one():
    assert kernels(summed(16)) == [(1, 1, 8, 16)]


def test_a_sum_that_narrows_or_broadcasts_stays():
    assert summed(4).ops["ConcatV2"] == summed(16, other=(2, 3, 1, 4)).ops["ConcatV2"] == 0


@given(
    st.integers(6, 12),
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from([(2, 3, 3, 4), (2, 3, 3, 1), (1, 3, 3, 4)]),
    st.integers(1, 2),
)
def test_sums_match_tensorflow(outputs, biases, other, size):
    summed(outputs, biases, other, size)


def excited(side, channels=4, batch=None, **options):
    x = normal(2, side, side, channels)
    graph = Traced(lambda x: tf.sigmoid(conv(x, 1, 5, **options)), {"x": [batch, *x.shape[1:]]}, x=x)
    return WholeEngine(graph).check()


def test_one_pixel_is_a_product():
    assert excited(1).ops["MatMul"] == 1


def test_more_pixels_are_a_convolution():
    assert excited(2).ops["MatMul"] == excited(1, padding=MARGINS).ops["MatMul"] == 0


@given(st.integers(1, 2), st.integers(1, 9), st.sampled_from([None, 2]), st.integers(1, 2))
def test_single_pixels_match_tensorflow(side, channels, batch, stride):
    excited(side, channels, batch, stride=stride)
