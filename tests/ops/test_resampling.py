"""The modes and edges that the generated cases leave out."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from passes.ops import CannotEvaluate, evaluate
from tests.trt.plugins.detections import Call

sizes = st.tuples(st.integers(1, 30), st.integers(1, 30))
corners = st.sampled_from([0, 1, -0.2, 1.2, 0.5, 0.1, 0.37])


def images(size):
    return np.random.default_rng(0).random((2, *size, 2), np.float32)


def assert_as_in_tensorflow(op, attrs, **inputs):
    (got,) = evaluate(Call(op, list(inputs.values()), attrs).node(), list(inputs.values()))
    np.testing.assert_array_equal(got, getattr(tf.raw_ops, op)(**inputs, **attrs).numpy(), strict=True)


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor"])
@given(sizes, sizes, st.sampled_from([{}, {"align_corners": True}, {"half_pixel_centers": True}]))
def test_resizes(op, old, new, mode):
    assert_as_in_tensorflow(op, mode, images=images(old), size=np.array(new, np.int32))


@given(
    sizes, sizes, st.lists(st.tuples(*[corners] * 4), max_size=5), st.sampled_from(["bilinear", "nearest"])
)
def test_crops(old, new, boxes, method):
    assert_as_in_tensorflow(
        "CropAndResize",
        {"method": method, "extrapolation_value": -3.0},
        image=images(old),
        boxes=np.array(boxes, np.float32).reshape(-1, 4),
        box_ind=np.arange(len(boxes), dtype=np.int32) % 2,
        crop_size=np.array(new, np.int32),
    )


def test_a_box_in_no_image_is_refused():
    inputs = [images((3, 3)), np.zeros((1, 4), np.float32), np.int32([-1]), np.int32([2, 2])]
    with pytest.raises(CannotEvaluate, match="in no image"):
        evaluate(Call("CropAndResize", inputs).node(), inputs)
