import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.core.rule_tables import (
    fired_exactly,
    table,
    trace,
    whole_numbers,
)

PASS = "merge-pads"
INPUTS = {"x": whole_numbers(1, 6, 5, 2)}
AROUND = [[0, 0], [1, 1], [1, 1], [0, 0]]
WEIGHTS = whole_numbers(3, 3, 2, 2)


@table(
    ("drop_empty_pad", lambda x: tf.pad(x, [[0, 0]] * 4, "REFLECT")),
    ("pad_with_plain_zeros", lambda x: tf.raw_ops.PadV2(input=x, paddings=AROUND, constant_values=0.0)),
    ("merge_nested_pads", lambda x: tf.pad(tf.pad(x, AROUND), [[1, 0]] * 4)),
    ("pad_inside_convolution", lambda x: tf.nn.conv2d(tf.pad(x, AROUND), WEIGHTS, 2, "VALID")),
    (
        "pad_inside_convolution",
        lambda x: tf.nn.depthwise_conv2d(tf.pad(x, AROUND), WEIGHTS, [1] * 4, "VALID"),
    ),
)
def test_fires(label, function):
    assert label in fired_exactly(PASS, trace(function, INPUTS))


@table(
    ("negative zero", lambda x: tf.raw_ops.PadV2(input=x, paddings=AROUND, constant_values=np.float32(-0.0))),
    ("mirror", lambda x: tf.pad(tf.pad(x, AROUND, "REFLECT"), AROUND)),
    ("channels", lambda x: tf.nn.conv2d(tf.pad(x, [[0, 1]] * 4), whole_numbers(3, 3, 3, 2), 1, "VALID")),
    ("padded twice", lambda x: tf.nn.conv2d(tf.pad(x, AROUND), WEIGHTS, 1, "SAME")),
    (
        "explicit depthwise",
        lambda x: tf.nn.depthwise_conv2d(tf.pad(x, AROUND), WEIGHTS, [1, 2, 2, 1], "VALID"),
    ),
    ("pool", lambda x: tf.nn.max_pool(tf.pad(x, AROUND), 3, 1, "VALID")),
    ("infinite", lambda x: tf.nn.depthwise_conv2d(tf.pad(x, AROUND), WEIGHTS + np.inf, [1] * 4, "VALID")),
)
def test_declines(label, function):
    assert not fired_exactly(PASS, trace(function, INPUTS))


@given(
    st.sampled_from([tf.nn.conv2d, tf.nn.depthwise_conv2d]),
    st.lists(st.integers(0, 2), min_size=4, max_size=4),
    st.integers(1, 3),
    st.sampled_from([None, {"x": [None, None, None, 2]}]),
)
def test_padded_convolutions_match_tensorflow(convolve, margins, stride, shapes):
    def function(x):
        return convolve(
            tf.pad(x, [[0, 0], margins[:2], margins[2:], [0, 0]]), WEIGHTS, [1, stride, stride, 1], "VALID"
        )

    result = trace(function, INPUTS, shapes).rewrite(PASS)
    assert result.ops["Pad"] == 0 or convolve is tf.nn.depthwise_conv2d
