"""Lists and complex values cannot leave an engine, so whatever makes them must stay with their readers."""

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import passes
from passes.testing.backend import InterpreterBackend
from tests.graphs import Traced, assert_same
from tests.trt.engines import convert, normal, reasons

X = normal(5, 2, 4)


def cut(x):
    return tf.math.lgamma(tf.abs(x) + 1)


def layer(x, state=None, seed=0, activation=tf.tanh):
    state = tf.zeros([2, 4]) if state is None else state
    return tf.scan(lambda h, row: activation(h @ normal(4, 4, seed=seed) / 4 + row), x, state)


def served_like_tensorflow(graph):
    model, report = convert(graph)
    served = passes.trt.load(model, strict=True, backend=InterpreterBackend())
    assert_same(served.signatures["serving_default"](x=X)["out0"], graph.run()[0], rtol=1e-4, atol=1e-4)
    return report


@pytest.mark.parametrize("steps", [5, None])
def test_equal_loops_on_both_sides_of_a_cut_are_in_engines(steps):
    graph = Traced(lambda x: layer(cut(layer(x)), seed=1), {"x": [steps, 2, 4]}, x=X)
    report = served_like_tensorflow(graph)
    assert (len(report.engines), set(reasons(report))) == (2, {"Lgamma"})


def test_a_loop_that_stays_native_does_not_hold_back_an_equal_one():
    report = served_like_tensorflow(Traced(lambda x: layer(x) + layer(x, activation=cut), x=X))
    assert [len(each.nodes) for each in report.unconverted if each.op.endswith("While")] == [1]


def test_a_list_waits_for_a_loop_whose_state_comes_late():
    def function(x):
        return layer(rows := tf.sigmoid(x @ normal(4, 4)), cut(rows[0]))

    assert set(reasons(served_like_tensorflow(Traced(function, x=X)))) == {"Lgamma"}


def test_a_phase_waits_for_a_magnitude_that_comes_late():
    def denoise(x):
        spectrum = tf.signal.rfft(x @ normal(4, 8))
        phase = tf.exp(1j * tf.cast(tf.math.imag(spectrum), tf.complex64))
        return tf.signal.irfft(tf.cast(cut(tf.abs(spectrum)), tf.complex64) * phase) @ normal(8, 4)

    assert set(reasons(served_like_tensorflow(Traced(denoise, x=X)))) == {"Lgamma"}


def test_a_complex_value_that_is_read_on_both_sides_of_a_cut_stays_native():
    def mask(x):
        spectrum = tf.signal.rfft(tf.tanh(x @ normal(4, 8) + 1))
        return tf.signal.irfft(tf.cast(cut(tf.abs(spectrum)), tf.complex64) * spectrum)

    assert "would have to leave the engine" in reasons(served_like_tensorflow(Traced(mask, x=X)))["RFFT"]


@settings(max_examples=8)
@given(st.lists(st.sampled_from(["plain", "cut", "late state", "beside"]), min_size=2, max_size=4))
def test_every_loop_of_a_stack_is_in_an_engine(links):
    def stack(x):
        for seed, link in enumerate(links):
            y = layer(cut(x) if link == "cut" else x, cut(x[0]) if link == "late state" else None, seed)
            x = y + layer(x, cut(y[-1]), seed + 4) if link == "beside" else y
        return x

    report = served_like_tensorflow(Traced(stack, x=X))
    assert not any("While" in op or "TensorList" in op for op in reasons(report))
