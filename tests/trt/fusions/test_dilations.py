import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, convert, normal

LAYERS = {
    "2-D": lambda x, rate, padding: tf.nn.atrous_conv2d(x, normal(3, 2, 2, 3), rate, padding),
    "depthwise": lambda x, rate, padding: tf.nn.depthwise_conv2d(
        x, normal(3, 3, 2, 1), [1] * 4, padding, dilations=[rate, rate]
    ),
    "1-D": lambda x, rate, padding: tf.nn.convolution(x[:, 0], normal(3, 2, 2), 1, padding, dilations=rate),
}


def traced(function, height=9, width=8):
    return Traced(lambda x: tf.tanh(function(x)), {"x": [None, None, None, 2]}, x=normal(2, height, width, 2))


def spreads(function, *sizes):
    return WholeEngine(traced(function, *sizes)).check().ops["SpaceToBatchND"]


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("name", LAYERS)
def test_an_image_of_unknown_size_gets_a_dilated_convolution(name, padding):
    assert spreads(lambda x: LAYERS[name](x, 2, padding)) == 0


def test_a_padding_that_is_not_cropped_again_stays():
    def uncropped(x):
        extra = -tf.shape(x)[1] % 2
        blocks = tf.space_to_batch(x, [2, 2], [[0, extra], [0, 0]])
        return tf.batch_to_space(tf.nn.conv2d(blocks, normal(2, 2, 2, 2), 1, "VALID"), [2, 2], [[0, 0]] * 2)

    assert spreads(uncropped) == 1


def test_a_resize_after_it_builds_for_a_range():
    def head(x):
        y = LAYERS["depthwise"](x, 2, "SAME")
        return tf.image.resize(y, tf.shape(y)[1:3] * 2)

    (engine,) = convert(traced(head))[1].engines
    assert engine.shapes[0].startswith("default profile")


@given(
    st.sampled_from(list(LAYERS)),
    st.integers(2, 3),
    st.sampled_from(["SAME", "VALID"]),
    st.integers(7, 12),
    st.integers(7, 12),
)
def test_dilated_convolutions_match_tensorflow(name, rate, padding, height, width):
    spreads(lambda x: LAYERS[name](x, rate, padding), height, width)
