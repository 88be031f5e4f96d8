"""Samples keep in float32 what 16 bits cannot hold."""

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.testing.network import evaluate
from passes.trt.engines.build import build_network
from passes.trt.engines.node import find_engines
from tests.graphs import Traced
from tests.trt.engines import normal
from tests.trt.precision.models import distance

X, KERNEL = normal(2, 3, 8), normal(8, 8)


def dense(x, scale=1, name=None):
    return tf.matmul(x, KERNEL * scale, name=name)


def error_and_kept(function, x, precision="fp16", informed=True):
    graph = Traced(function, {"x": [None, None, 8]}, x=x)
    model, samples = graph.load(), [x] if informed else None
    (report,) = passes.trt.convert(model, precision=precision, samples=samples, require_full=True).engines
    (engine,) = find_engines(model)
    network = build_network(engine.function, engine.settings, ((x.shape,) * 3,))
    return distance(evaluate(network, {"input_0": x})["output_0"], graph.run()[0]), report.kept


def swelling(x):
    def step(i, y):
        return i + 1, dense(tf.nn.relu(dense(tf.nn.relu(dense(y, 1e3)), 1e2)), 1e-4)

    return tf.while_loop(lambda i, y: i < tf.shape(x)[0], step, [0, x])[1]


@pytest.mark.parametrize(
    ("function", "scale", "word"),
    [
        (lambda x: dense(tf.nn.relu(dense(x, 100)), 1e-3), 1e3, "overflow"),
        (lambda x: dense(x, 1e-2), 1e5, "overflow"),
        (lambda x: dense((y := dense(x)) * y * y, 1e-3), 30, "overflow"),
        # Inside the engine, fusions would replace these products with others.
        (lambda x: tf.tensordot(x, KERNEL * 1e-2, 1), 1e5, "overflow"),
        (
            lambda x: tf.nn.bias_add(dense(x, 1e-3), KERNEL[0]) * tf.nn.bias_add(dense(x, 2e-3), KERNEL[1]),
            1e5,
            "overflow",
        ),
        (swelling, 1, "overflow"),
        (lambda x: dense(tf.nn.relu(dense(x, 1e-2)), 1e2), 1e-6, "underflow"),
    ],
)
def test_samples_save_a_model_that_fp16_gets_wrong(function, scale, word):
    assert not error_and_kept(function, X * scale, informed=False)[0] < 0.05
    error, kept = error_and_kept(function, X * scale)
    assert error < 5e-3
    assert {(each.precision, word in each.reason) for each in kept} == {("fp32", True)}


def test_only_the_layers_that_need_it_are_widened():
    def function(x):
        return tf.tanh(dense(tf.tanh(dense(tf.nn.relu(dense(x, 100, "up")), 1e-4, "down")), 1, "last"))

    (kept,) = error_and_kept(function, X * 1e3)[1]
    assert kept.nodes == ["up", "down"]


@pytest.mark.parametrize(("precision", "scale"), [("fp16", 1), ("bf16", 1e6)])
def test_what_fits_stays_narrow(precision, scale):
    error, kept = error_and_kept(lambda x: dense(tf.nn.relu(dense(x))), X * np.float32(scale), precision)
    assert 1e-5 < error < 2e-2 and kept == []
