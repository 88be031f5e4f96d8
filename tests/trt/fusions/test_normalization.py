import keras
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from passes.trt.network.private_ops import NORMALIZE
from tests.graphs import Traced
from tests.trt.engines import WholeEngine, normal


def by_batch_norm(x, axes, scale, shift):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), shift, scale, 1e-3)


def by_quotient(x, axes, scale, shift):
    centered = x - tf.reduce_mean(x, axes, keepdims=True)
    return centered / tf.sqrt(tf.reduce_mean(tf.square(centered), axes, keepdims=True) + 1e-3) * scale + shift


def by_keras(x, axes, scale, shift):
    mean, variance = keras.ops.moments(x, axes, keepdims=True)
    return (x - mean) * (tf.math.rsqrt(variance + 1e-3) * scale) + shift


FORMS = [by_batch_norm, by_quotient, by_keras]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_becomes_one_layer(form):
    graph = Traced(
        lambda x: form(x, [2], normal(8), normal(8, seed=1)), {"x": [None, None, 8]}, x=normal(2, 3, 8)
    )
    ops = WholeEngine(graph).check().ops
    assert (ops[NORMALIZE], ops["Mean"], ops["AddV2"]) == (1, 0, 0)


@pytest.mark.parametrize(("row", "layers"), [(4, 0), (8, 1)])
def test_a_norm_across_short_rows_is_spelled_out(row, layers):
    graph = Traced(lambda x: by_quotient(tf.nn.softmax(x), [1, 2], 2.0, 0.5), x=normal(6, 4, row))
    network = WholeEngine(graph).check().network.definition
    assert (
        sum(network.get_layer(at).type.name == "NORMALIZATION" for at in range(network.num_layers)) == layers
    )


def test_moments_over_the_middle_axis_stay():
    graph = Traced(lambda x: by_quotient(x, [1], 1.0, 0.5), x=normal(2, 3, 8))
    assert WholeEngine(graph).check().ops[NORMALIZE] == 0


def test_a_scale_over_another_axis_is_not_absorbed():
    graph = Traced(lambda x: by_quotient(x, [2], normal(3, 1), 0.5), x=normal(2, 3, 8))
    assert WholeEngine(graph).check().ops["Mul"] == 1


@given(
    st.sampled_from(FORMS),
    st.sets(st.integers(0, 2), min_size=1),
    st.sampled_from([(), (4,), (3, 1), (3, 4)]),
)
def test_matches_tensorflow(form, axes, shape):
    scale, shift = normal(*shape), normal(*shape, seed=1)
    WholeEngine(Traced(lambda x: form(x, sorted(axes), scale, shift), x=normal(2, 3, 4))).check()
