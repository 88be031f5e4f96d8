import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from passes.core.merge_dilations import dilation_rules
from passes.manager import Context, PassRecord, apply_rules
from tests.core.rule_tables import (
    assert_still_fails,
    fired_exactly,
    table,
    trace,
    whole_numbers,
)

PASS = "merge-dilations"
INPUTS = {"x": whole_numbers(2, 8, 7, 2), "volume": whole_numbers(1, 5, 5, 5, 2)}


def dilated(x, convolve, kernel, rates, padding="SAME"):
    weights = whole_numbers(*kernel, 2, 3)
    return tf.nn.with_space_to_batch(
        x, rates, padding, lambda spread, *_, **__: convolve(spread, weights), filter_shape=weights.shape
    )


def conv2d(x, weights, stride=1):
    return tf.nn.conv2d(x, weights, stride, "VALID")


def depthwise(x):
    return tf.nn.depthwise_conv2d(x, whole_numbers(2, 2, 2, 1), [1] * 4, "SAME", dilations=[2, 2])


def conv3d(volume):
    return dilated(volume, lambda x, weights: tf.nn.conv3d(x, weights, [1] * 5, "VALID"), [2] * 3, [2] * 3)


def by_hand(x, paddings, crops, stride=1):
    spread = tf.space_to_batch(x, [2, 2], paddings)
    return tf.batch_to_space(conv2d(spread, whole_numbers(2, 2, 2, 3), stride), [2, 2], crops)


pairs = st.lists(st.integers(1, 3), min_size=2, max_size=2)


@given(pairs, pairs, st.sampled_from(["SAME", "VALID"]))
def test_dilated_convolutions_match_tensorflow(kernel, rates, padding):
    graph = trace(lambda x: dilated(x, conv2d, kernel, rates, padding), INPUTS, {"x": [None, 8, 7, 2]})
    ops = graph.rewrite(f"fold-constants,{PASS}").ops
    assert (ops["SpaceToBatchND"], ops["BatchToSpaceND"], ops["Conv2D"]) == (0, 0, 1)


@table(
    (
        "one dimension",
        lambda x: dilated(x[0], lambda x, weights: tf.nn.conv1d(x, weights, 1, "VALID"), [3], [2]),
    ),
    ("uneven padding", lambda x: by_hand(x, [[4, 0], [1, 2]], [[0, 0], [1, 0]])),
)
def test_fires(label, function):
    assert "merge_dilation" in fired_exactly(f"fold-constants,{PASS}", trace(function, INPUTS))


@table(
    ("depthwise", depthwise),
    ("three dimensions", conv3d),
    ("strided", lambda x: by_hand(x, [[0, 0], [1, 0]], [[0, 0], [0, 0]], stride=2)),
    ("cropped", lambda x: by_hand(x, [[0, 0], [1, 0]], [[1, 0], [0, 0]])),
)
def test_declines(label, function):
    assert "merge_dilation" not in fired_exactly(f"fold-constants,{PASS}", trace(function, INPUTS))


def test_blocks_that_do_not_divide_the_image_keep_their_error():
    graph = trace(lambda x: by_hand(x, [[0, 0]] * 2, [[0, 0]] * 2), INPUTS, {"x": [2, None, None, 2]})
    assert_still_fails(PASS, graph, tf.errors.InvalidArgumentError)


@pytest.mark.parametrize(("op", "function"), [("DepthwiseConv2dNative", depthwise), ("Conv3D", conv3d)])
def test_other_convolutions_merge_on_request(op, function):
    model = trace(function, INPUTS).rewrite("fold-constants").model
    apply_rules(model, dilation_rules(op), Context(model, PassRecord("merge", 0)))
    [node] = model.graph.find(op, "SpaceToBatchND", "BatchToSpaceND")
    assert (node.attr("padding"), set(node.attr("dilations")[1:-1])) == ("SAME", {2})
