import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, conv, kernels, normal

MARGINS = [[0, 0], [1, 1], [1, 1], [0, 0]]


def stem(size, channels, kernel, stride, padding):
    weights = normal(*kernel, channels, 8)
    x = normal(2, *size, channels)
    graph = Traced(lambda x: tf.nn.conv2d(x, weights, stride, padding), {"x": [None, *x.shape[1:]]}, x=x)
    return WholeEngine(graph).check()


def test_a_strided_stem_reads_blocks():
    assert kernels(stem((16, 16), 3, (7, 7), 2, [[0, 0], [3, 3], [3, 3], [0, 0]])) == [(4, 4, 16, 8)]


def test_many_channels_or_a_small_kernel_make_no_stem():
    assert kernels(stem((16, 16), 8, (7, 7), 2, "SAME")) == [(7, 7, 8, 8)]
    assert kernels(stem((16, 16), 3, (3, 3), 2, "SAME")) == [(3, 3, 3, 8)]


@given(
    st.tuples(st.integers(7, 12), st.integers(7, 12)),
    st.integers(1, 4),
    st.tuples(st.integers(3, 7), st.integers(4, 7)),
    st.integers(2, 4),
    st.sampled_from(["SAME", "VALID", MARGINS, [[0, 0], [0, 1], [1, 0], [0, 0]]]),
)
def test_stems_match_tensorflow(size, channels, kernel, stride, padding):
    stem(size, channels, kernel, stride, padding)


def padded_pool(activation, margins=MARGINS, stride=2):
    graph = Traced(
        lambda x: tf.nn.max_pool2d(tf.pad(activation(x), margins), 3, stride, "VALID"),
        x=normal(1, 6, 7, 2) - 1,
    )
    return WholeEngine(graph).check()


def test_a_pool_pads_what_is_never_negative():
    assert padded_pool(tf.nn.relu).ops["Pad"] == 0


def test_zeros_that_can_win_stay():
    assert padded_pool(tf.tanh).ops["Pad"] == 1


@given(st.lists(st.integers(0, 3), min_size=4, max_size=4), st.integers(1, 3))
def test_padded_pools_match_tensorflow(amounts, stride):
    padded_pool(tf.nn.relu, [[0, 0], amounts[:2], amounts[2:], [0, 0]], stride)


def padded_convolution(margins, padding="VALID", stride=1, is_depthwise=False):
    convolve = tf.nn.depthwise_conv2d if is_depthwise else tf.nn.conv2d

    def layer(x):
        return convolve(tf.pad(x, margins), normal(3, 3, 8, 2), [1, stride, stride, 1], padding)

    return WholeEngine(Traced(layer, x=normal(1, 6, 7, 8)), pipeline="prune").check()


def test_a_convolution_pads_its_own_input():
    assert padded_convolution(MARGINS, is_depthwise=True).ops["Pad"] == 0


def test_padding_of_the_batch_stays():
    assert padded_convolution([[0, 1], *MARGINS[1:]]).ops["Pad"] == 1


@given(
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.sampled_from(["SAME", "VALID"]),
    st.integers(1, 3),
    st.booleans(),
)
def test_padded_convolutions_match_tensorflow(amounts, padding, stride, is_depthwise):
    padded_convolution([[0, 0], amounts[:2], amounts[2:], [0, 0]], padding, stride, is_depthwise)


def biased(bias_shape, add=tf.add, is_depthwise=False, is_shared=False):
    def layer(x):
        convolve = tf.nn.depthwise_conv2d if is_depthwise else tf.nn.conv2d
        y = convolve(x, normal(2, 2, 4, 1 if is_depthwise else 4), [1, 1, 1, 1], "SAME")
        return [add(y, normal(*bias_shape)), *[tf.tanh(y)] * is_shared]

    return WholeEngine(Traced(layer, x=normal(1, 4, 4, 4)), pipeline="prune").check()


def test_a_convolution_adds_its_own_bias():
    assert biased([4], tf.nn.bias_add).ops["BiasAdd"] == biased([4], is_depthwise=True).ops["AddV2"] == 0


def test_a_term_along_another_axis_or_a_shared_result_is_added_afterwards():
    assert biased([4, 1]).ops["AddV2"] == biased([4], is_shared=True).ops["AddV2"] == 1


@given(st.sampled_from([[4], [1], [4, 1], [1, 1, 1, 4]]), st.booleans(), st.booleans())
def test_biases_match_tensorflow(shape, is_depthwise, is_shared):
    biased(shape, is_depthwise=is_depthwise, is_shared=is_shared)


def summed(channels, size=1, fusions="engine", is_summed=True):
    graph = Traced(
        lambda x: conv(x, size, channels) + x if is_summed else conv(x, size, channels),
        x=normal(1, 2, 2, channels),
    )
    return WholeEngine(graph, fusions=fusions).check().ops["BiasAdd"]


def test_only_a_small_ragged_product_before_a_sum_keeps_its_bias_apart():
    assert summed(264) == 1
    assert summed(256) == summed(24) == summed(264, size=2) == summed(264, is_summed=False) == 0
    assert summed(264, fusions="engine-bias{max-apart=1000}") == 0


def padded_conv1d(margins, stride=1):
    def convolve(x):
        padded = tf.pad(x, margins)
        return tf.nn.conv1d(padded, normal(3, padded.shape[-1], 4), stride, "VALID")

    return WholeEngine(Traced(convolve, {"x": [None, 7, 2]}, x=normal(2, 7, 2))).check()


def test_a_conv1d_takes_over_its_padding():
    assert padded_conv1d([[0, 0], [1, 1], [0, 0]]).ops["Pad"] == 0


def test_a_conv1d_leaves_padded_channels_alone():
    assert padded_conv1d([[0, 0], [1, 1], [0, 1]]).ops["Pad"] == 1


@given(st.integers(0, 3), st.integers(0, 3), st.integers(1, 3))
def test_padded_conv1ds_match_tensorflow(before, after, stride):
    padded_conv1d([[0, 0], [before, after], [0, 0]], stride)
