"""FP16 engines, with no samples, on computations that 16 bits would ruin."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import passes
from passes.testing.network import evaluate
from passes.trt.engines.build import build_network
from passes.trt.engines.settings import EngineSettings
from passes.trt.precision.choices import choices_of
from tests.graphs import Traced
from tests.trt.engines import conv, normal

X = normal(6, 8)
POSITIONS = np.arange(3000, 3006, dtype=np.float32)[:, None]


def layer(x, scale=1.0, seed=0):
    return tf.nn.bias_add(x @ (normal(x.shape[-1], 8, seed=seed) * scale / 3), normal(8))


def hidden(x, scale=1.0):
    return layer(tf.nn.relu(layer(x)), scale, seed=1)


def in_fp16(function, x=X, exclude="[]"):
    """The error of the first segment as a share of its largest value, and the ops that were named."""
    graph = Traced(function, x=x)
    text = f"default,outline-segments{{min-size=1,exclude-ops={exclude}}},choose-precision{{precision=fp16}}"
    passes.Pipeline(text).run(model := graph.load())
    segment = passes.trt.segments(model)[0]
    kept = tuple(choices_of(segment).kept)
    network = build_network(segment.function, EngineSettings("fp16", fp32_nodes=kept), None)
    got, want = evaluate(network, {"input_0": x})["output_0"], graph.run()[0]
    return np.abs(got - want).max() / np.abs(want).max(), {segment.function.node(name).op for name in kept}


def rms_norm(x):
    h = hidden(x, 300)
    return h * tf.math.rsqrt(tf.reduce_mean(h * h, -1, keepdims=True) + 1e-6)


def normalized(x):
    p = tf.sigmoid(hidden(x) - 20)
    return p / tf.reduce_sum(p, -1, keepdims=True)


def lookup(x):
    rows = tf.floor(tf.tanh(hidden(x)) * 0.1 + 40.5)
    return tf.gather(normal(4096), tf.cast(rows * 64 + 33, tf.int32))


def in_a_loop(x):
    return tf.while_loop(
        lambda i, p: i < 1,
        lambda i, p: (i + 1, tf.math.log(p)),
        [tf.cast(x[0, 0] > 99, tf.int32), tf.nn.softmax(hidden(x, 12))],
    )[1]


RUINED = {
    "square": rms_norm,
    "dot product": lambda x: tf.reduce_sum(hidden(x, 300) * layer(x, 400), -1),
    "gram matrix": lambda x: (h := hidden(x, 300)) @ tf.transpose(h),
    "log of softmax": lambda x: tf.math.log(tf.nn.softmax(hidden(x, 12))),
    "log of 1 - sigmoid": lambda x: tf.math.log(1 - tf.sigmoid(tf.tanh(hidden(x)) + 8)),
    "log of pooled classes": lambda x: tf.math.log(
        tf.nn.softmax(hidden(x, 12)) @ np.eye(8, dtype="f")[:, :4]
    ),
    "log in a loop": in_a_loop,
    "log of a filter bank": lambda x: tf.math.log(tf.square(x * 900) @ np.abs(normal(8, 4))),
    "quotient": normalized,
    "index": lookup,
    "phase": lambda x: tf.sin((x[:, :1] + POSITIONS) @ np.float32([[1.0, 0.3]])),
    "shifted phase": lambda x: tf.cos(tf.tanh(hidden(x)) + 1000.3),
    "large output": lambda x: tf.tanh(hidden(x)) * 40000 + 50000,
}


@pytest.mark.parametrize("name", RUINED)
def test_the_result_is_right(name):
    assert in_fp16(RUINED[name])[0] < 2e-2


@given(exponents=st.lists(st.integers(-3, 8), min_size=8, max_size=8), as_image=st.booleans())
def test_raw_features_of_any_scale(exponents, as_image):
    sizes = np.float32(10) ** np.float32(exponents)
    x = (X * sizes).reshape(1, 2, 3, 8) if as_image else X * sizes
    first = (lambda x: conv(x, 1, 8)) if as_image else layer
    assert in_fp16(lambda x: tf.nn.relu(first(x * (1 / sizes))), x)[0] < 2e-2


def test_a_reader_outside_the_segment_counts():
    assert in_fp16(RUINED["log of softmax"], exclude="[Log]")[1] == {"Softmax"}


def layer_norm(h):
    mean, variance = tf.nn.moments(h, [-1], keepdims=True)
    return (h - mean) / tf.sqrt(variance + 1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: layer_norm(tf.nn.gelu(hidden(x), approximate=True)),
        lambda x: layer_norm((h := hidden(x)) * tf.sigmoid(h)),
        lambda x: layer_norm(layer(tf.nn.softmax(hidden(x) / 8))),
        lambda x: tf.nn.softmax(hidden(x * (1 / 55))),
        lambda x: tf.cast(tf.argmax(hidden(x, 100), 1), tf.float32) + 1,
    ],
)
def test_ordinary_layers_stay_narrow(function):
    assert in_fp16(function)[1] == set()
