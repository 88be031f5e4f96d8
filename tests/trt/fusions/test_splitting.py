import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, conv, kernels, normal


def deep_convolution(channels, batch=1, outputs=32, **options):
    graph = Traced(
        lambda x: conv(x, 3, outputs, **options), {"x": [batch, 4, 4, channels]}, x=normal(1, 4, 4, channels)
    )
    return WholeEngine(graph).check()


def test_a_deep_convolution_runs_in_groups():
    assert kernels(deep_convolution(256)) == [(3, 3, 64, 128)]


def test_few_channels_make_fewer_groups():
    assert kernels(deep_convolution(128)) == [(3, 3, 64, 64)]


def test_many_outputs_allow_narrow_groups():
    assert kernels(deep_convolution(128, outputs=128)) == [(3, 3, 32, 512)]


def test_a_shallow_convolution_or_an_unknown_batch_stays_whole():
    assert kernels(deep_convolution(64)) == [(3, 3, 64, 32)]
    assert kernels(deep_convolution(256, batch=None)) == [(3, 3, 256, 32)]


@given(
    st.sampled_from([128, 192, 256, 260, 384]),
    st.sampled_from([32, 128]),
    st.integers(1, 2),
    st.sampled_from(["SAME", "VALID"]),
)
def test_deep_convolutions_match_tensorflow(channels, outputs, stride, padding):
    deep_convolution(channels, outputs=outputs, stride=stride, padding=padding)


def deep_product(rows, length, is_transposed=False):
    kernel = normal(3, length) if is_transposed else normal(length, 3)
    graph = Traced(lambda x: tf.matmul(x, kernel, transpose_b=is_transposed), x=normal(*rows, length))
    return WholeEngine(graph).check()


def test_a_deep_product_runs_in_parts():
    assert deep_product([64], 2048).ops["AddN"] == 1


def test_a_short_sum_or_a_single_row_stays_whole():
    assert deep_product([64], 512).ops["AddN"] == deep_product([1], 2048).ops["AddN"] == 0


@given(st.sampled_from([[64], [2, 33], [2, 2, 16]]), st.sampled_from([2048, 2050, 2304]), st.booleans())
def test_deep_products_match_tensorflow(rows, length, is_transposed):
    deep_product(rows, length, is_transposed)
