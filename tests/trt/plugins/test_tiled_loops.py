"""`tf.image.non_max_suppression_padded` as one kernel, and the sort before it."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from tensorflow.python.ops import image_ops_impl

import passes
from passes.formats import graph_def_bytes
from passes.testing.backend import InterpreterBackend
from passes.trt.plugins import plugin
from passes.trt.plugins.tiled_loops import outline_tiled_suppression
from tests import graphs
from tests.trt.plugins import detections

generators = st.integers(0, 2**32).map(np.random.default_rng)


def traced(batch=None, count=30, tile=8, threshold=0.5, limit=10):
    """With no `threshold`, it is an input. A new function each time, so that patches of TensorFlow count."""

    def suppress(boxes, scores, fed):
        function = image_ops_impl.non_max_suppression_padded_v2.python_function
        kept, valid = function(boxes, scores, limit, threshold or fed, 0.1, False, True, tile)
        return tf.identity(kept, "kept"), tf.identity(valid, "valid")

    shapes = {"boxes": [batch, count, 4], "scores": [batch, count], "fed": []}
    specs = [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]
    function = tf.function(suppress, autograph=False).get_concrete_function(*specs)
    data = function.graph.as_graph_def().SerializeToString()
    return function, passes.load(data, inputs=list(shapes), outputs=["kept", "valid"])


def outlined(model):
    passes.Pipeline("default").run(model)
    return outline_tiled_suppression(model)


@pytest.mark.parametrize("options", [{}, {"batch": 2, "count": None, "threshold": None}])
def test_it_is_served_by_the_kernel_as_tensorflow_computes_it(options):
    _, model = traced(**options)
    original = graph_def_bytes(model)
    passes.trt.convert(model)
    served = passes.trt.load(model, strict=True, backend=InterpreterBackend())
    signature = served.signatures["serving_default"]
    assert not signature.needs_tensorflow
    assert sum(plugin.KERNEL_ATTR in node.attrs for node in model.graph) == 1

    @settings(max_examples=6)
    @given(generators)
    def check(rng):
        feeds = {"boxes": detections.boxes(rng, 2, 30), "scores": detections.scores(rng, 2, 30)}
        feeds["fed"] = np.float32(0.3)
        named = {f"{key}:0": x for key, x in feeds.items()}
        for key, got in signature(**feeds).items():
            assert_array_equal(got, graphs.run(original, [f"{key}:0"], named)[0], strict=True)

    check()
    assert served.statistics.plugin_calls >= 6


def test_the_reference_stops_early_where_the_model_does():
    """In a chain of overlaps equal to the threshold, the model drops boxes that a greedy search keeps."""
    boxes = np.array([[[0, left, 1, left + 3] for left in range(5)]], np.float32)
    function, model = traced(batch=1, count=5, limit=5)
    (call,) = outlined(model)
    inputs = [np.pad(boxes, [(0, 0), (0, 3), (0, 0)]), np.float32(0.5), np.int32(5)]
    ranks, valid = plugin.find(call).reference(call, *inputs)
    kept, wanted = function(tf.constant(boxes), tf.ones((1, 5)), tf.constant(0.0))
    assert_array_equal(valid, wanted)
    assert_array_equal(8 - ranks[0, : valid[0]], kept[0, : valid[0]])


@pytest.mark.parametrize(
    "change",
    [
        lambda overlap, a, b: overlap(a * 2, b),
        lambda overlap, a, b: overlap(a + np.float32([0, 0, 0.1, 0.1]), b + np.float32([0, 0, 0.1, 0.1])),
        lambda overlap, a, b: overlap(a * 1e3, b * 1e3),
    ],
)
def test_a_loop_with_another_overlap_stays(monkeypatch, change):
    overlap = image_ops_impl._bbox_overlap
    monkeypatch.setattr(image_ops_impl, "_bbox_overlap", lambda a, b: change(overlap, a, b))
    assert outlined(traced()[1]) == []


def test_tiles_that_do_not_fit_in_shared_memory_stay():
    assert outlined(traced(tile=1024)[1]) == []


def test_tensorflow_runs_the_call_as_before_and_it_is_outlined_once():
    _, model = traced()
    rng = np.random.default_rng(0)
    feeds = {"boxes:0": detections.boxes(rng, 3, 30), "scores:0": detections.scores(rng, 3, 30)}
    (before,) = graphs.run(graph_def_bytes(model), ["kept:0"], feeds)
    assert len(outlined(model)) == 1
    assert_array_equal(graphs.run(graph_def_bytes(model), ["kept:0"], feeds)[0], before, strict=True)
    assert outlined(model) == []


@settings(max_examples=15)
@given(generators, st.sampled_from([1, 50, 4000]))
def test_top_k_as_in_tensorflow(rng, length):
    call = detections.top_k(rng, length)
    wanted = tf.math.top_k(*call.inputs, index_type=call.attrs["index_type"].numpy)
    for got, want in zip(call.served().on_host(call.inputs), wanted, strict=True):
        assert_array_equal(got, want.numpy(), strict=True)
