"""The built-in NonMaxSuppression kernels, as far as they can be checked with no GPU."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from passes import ops
from passes.ops.families.suppression import SINGLE_CLASS
from passes.trt import plugins
from passes.trt.plugins import plugin
from tests.trt.plugins import detections
from tests.trt.plugins.registered import registered

generators = st.integers(0, 2**32).map(np.random.default_rng)
counts = st.sampled_from([0, 1, 12, 60])


def in_tensorflow(call):
    node = call.node()
    named = dict(zip([each.name for each in node.definition.proto.input_arg], map(tf.constant, call.inputs)))
    results = getattr(tf.raw_ops, call.op)(**named, **call.attrs)
    return [each.numpy() for each in tf.nest.flatten(results)]


def assert_as_in_tensorflow(call):
    served, node = call.served(), call.node()
    ops.infer_shapes(node.graph)
    results = zip(served.on_host(call.inputs), in_tensorflow(call), strict=True)
    for (got, want), value, largest in zip(results, node.outputs, served.largest_shapes(call.inputs)):
        if want.dtype == np.float32 and call.op.endswith("V5"):  # The C library's exp is not always exact.
            assert_allclose(got, want, rtol=3e-7, atol=1e-37)
        else:
            assert_array_equal(got, want, strict=True)
        for size, inferred, bound in zip(want.shape, value.shape, largest, strict=True):
            assert size <= bound and (size == inferred or not isinstance(inferred, int))


@pytest.mark.parametrize("op", SINGLE_CLASS)
@settings(max_examples=60)
@given(generators, counts)
def test_one_class_as_in_tensorflow(op, rng, count):
    assert_as_in_tensorflow(detections.single_class(rng, op, count))


@settings(max_examples=30)
@given(generators, st.sampled_from([1, 12, 30]))
def test_combined_as_in_tensorflow(rng, count):
    assert_as_in_tensorflow(detections.combined(rng, count, has_ties=False))


def test_combined_orders_ties_by_class_and_then_by_box():
    boxes = np.array([[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]], np.float32).reshape(1, 3, 1, 4)
    scalars = [np.array(x) for x in (np.int32(3), np.int32(5), np.float32(0.5), np.float32(0))]
    inputs = [boxes, np.ones((1, 3, 2), np.float32), *scalars]
    call = detections.Call("CombinedNonMaxSuppression", inputs, {"clip_boxes": False})
    kept, _, classes, valid = call.served().on_host(inputs)
    assert_array_equal(kept[0, :4], boxes[0, [0, 2, 0, 2], 0])
    assert (classes.tolist(), valid.tolist()) == ([[0, 0, 1, 1, 0]], [4])


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (1, np.ones(5, np.float32), "do not agree"),
        (2, np.array(-1, np.int32), "max_output_size is negative"),
        (3, np.array(1.5, np.float32), "iou_threshold"),
        (3, np.array([0.5], np.float32), "not a scalar"),
        (5, np.array(-1, np.float32), "soft_nms_sigma"),
    ],
)
def test_what_tensorflow_rejects_is_not_launched(position, value, message):
    scalars = [np.array(3, np.int32), *np.array([0.5, 0, 0.5], np.float32)]
    call = detections.Call("NonMaxSuppressionV5", [np.ones((4, 4), "f4"), np.ones(4, "f4"), *scalars])
    call.inputs[position] = value
    with pytest.raises(tf.errors.InvalidArgumentError):
        in_tensorflow(call)
    with pytest.raises(plugins.Unsupported, match=message):
        call.served().largest_shapes(call.inputs)


def test_a_users_plugin_replaces_a_built_in_one():
    node = detections.single_class(np.random.default_rng(0), "NonMaxSuppressionV3", 4).node()
    with registered(node.op, lambda *inputs: inputs[1].like(np.int32)) as own:
        assert plugin.find(node) is plugin.find(node, plugin.registered()) is own
    assert plugin.find(node) is plugin.built_in[node.op]
