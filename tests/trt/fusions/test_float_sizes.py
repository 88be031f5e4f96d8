import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import passes
from passes import ops
from passes.ir import DType, Model
from passes.manager import Builder
from passes.testing.backend import InterpreterBackend
from passes.trt.fusions.soft_float import FORMATS, Integer, encode, with_provable_sign
from tests.trt.serving.models import constant

_ROUNDINGS = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Cast": np.trunc}


def computed(function, *arrays):
    graph = Model().graph
    values = [constant(graph, array) for array in arrays]
    result = function(*(Integer(Builder(value.node), value) for value in values)).value
    known = {}
    for node in graph.sorted_nodes():
        known[node] = node.output.constant if node.op == "Const" else None
        if node.inputs:
            (known[node],) = ops.evaluate(node, [known[value.node] for value in node.inputs])
    return known[result.node]


@pytest.mark.parametrize("dtype", FORMATS)
@settings(max_examples=5)
@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_soft_floats_round_as_hardware_does(dtype, rng):
    form, shape = FORMATS[dtype], (2, 3000)
    whole = rng.integers(-(2**31), 2**31, shape) >> rng.integers(0, 32, shape)
    kinds = whole, whole / 4, rng.normal(size=shape) * 2.0 ** rng.integers(-50, 20, shape), 2.0 ** (whole % 9)
    a, b = np.choose(rng.integers(0, 4, shape), kinds).astype(dtype.numpy)
    b = np.where(rng.random(a.shape) < 0.1, np.nextafter(a + (a == 0), 0), b + (b == 0))
    for name in ("add", "subtract", "multiply", "divide"):
        assert_array_equal(
            computed(getattr(form, name), encode(a), encode(b)), encode(getattr(np, name)(a, b))
        )
    for op, function in _ROUNDINGS.items():
        assert_array_equal(computed(lambda x, op=op: form.to_integer(x, op), encode(a / 2)), function(a / 2))
    assert_array_equal(computed(form.from_integer, whole), encode(whole.astype(dtype.numpy)))
    assert_array_equal(computed(with_provable_sign, whole), whole)
    for other, target in FORMATS.items():
        converted = computed(lambda x, target=target: target.convert(x, form), encode(a))
        assert_array_equal(converted, encode(a.astype(other.numpy)))


def letterbox(x):
    size = tf.cast(tf.shape(x)[1:3], tf.float32)
    return tf.image.resize(x, tf.cast(size * (16 / tf.reduce_max(size)), tf.int32))


def shorter_side(x):
    """Dividing integers gives float64."""
    height, width = tf.shape(x)[1], tf.shape(x)[2]
    longer = tf.cast(tf.maximum(height, width) / tf.minimum(height, width) * 11, tf.int32)
    return tf.image.resize(x, tf.where(height / width < 1, [11, longer], [longer, 11]))


def keep_aspect(x):
    return tf.image.resize(x, [15, 21], preserve_aspect_ratio=True)


def halve(x):
    """TensorRT can tell that these sizes are positive, and its compiler cannot."""
    return tf.image.resize(x, tf.cast(tf.cast(tf.shape(x)[1:3], tf.float32) * 0.5, tf.int32) + 1)


def converted(resize):
    spec = tf.TensorSpec([1, None, None, 1], name="x")
    function = tf.function(lambda x: tf.tanh(resize(x)), autograph=False).get_concrete_function(spec)
    model = passes.load(function.graph.as_graph_def().SerializeToString(), outputs=[function.outputs[0].name])
    shapes = {"x": [((1, 8, 8, 1), (1, 16, 16, 1), (1, 64, 64, 1))]}
    return function, model, passes.trt.convert(model, shapes=shapes)


@pytest.mark.parametrize("resize", [letterbox, shorter_side, keep_aspect, halve])
def test_a_resize_that_keeps_the_aspect_is_one_engine_with_tensorflows_sizes(resize):
    function, model, report = converted(resize)
    assert (len(report.engines), report.unconverted) == (1, [])
    signature = passes.trt.load(model, strict=True, backend=InterpreterBackend()).signatures[
        "serving_default"
    ]
    # In float32, 41 * (16 / 41) is below 16; 10 * 1.5 and 30 * 0.35 are ties, or nearly.
    for height, width in [(41, 20), (8, 47), (10, 9), (30, 60), (11, 15), (55, 44)]:
        x = np.random.default_rng(0).random((1, height, width, 1), np.float32)
        (y,) = signature(x=x).values()
        np.testing.assert_allclose(y, function(tf.constant(x)).numpy(), atol=1e-4, strict=True)


@pytest.mark.parametrize("source", [lambda x: tf.sqrt(tf.cast(tf.size(x), tf.float32)), tf.reduce_sum])
def test_other_floats_are_left_alone(source):
    def formula(x):
        return tf.cast(source(x) * 0.5 + tf.cast(tf.size(x), tf.float32), tf.int32)

    function = tf.function(formula, autograph=False).get_concrete_function(tf.TensorSpec([None]))
    model = passes.load(function.graph.as_graph_def().SerializeToString(), outputs=[function.outputs[0].name])
    passes.Pipeline("engine-float-sizes").run(model)
    assert not any(value.dtype is DType.INT64 for node in model.graph for value in node.outputs)
