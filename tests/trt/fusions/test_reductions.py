import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, conv, normal

X = normal(2, 3, 4, 5)


def restored(shape, axes=(1, 2), reduce=tf.reduce_mean):
    graph = Traced(lambda x: tf.tanh(tf.reshape(reduce(x, axes), shape)), x=X)
    return WholeEngine(graph, pipeline="prune").check()


def test_axes_that_come_back_are_never_dropped():
    assert restored([2, 1, 1, 5]).ops["Reshape"] == 0


def test_axes_that_come_back_elsewhere_keep_their_reshape():
    assert restored([2, 5, 1, 1]).ops["Reshape"] == 1


@given(
    st.sets(st.integers(0, 3), min_size=1),
    st.sampled_from([tf.reduce_mean, tf.reduce_sum, tf.reduce_max, tf.reduce_min]),
    st.booleans(),
)
def test_restored_reductions_match_tensorflow(axes, reduce, is_reversed):
    shape = [1 if axis in axes else size for axis, size in enumerate(X.shape)]
    restored(shape[::-1] if is_reversed else shape, [axis - 4 for axis in axes], reduce)


def pooled(batch, axes=(1, 2), keepdims=False, first=lambda x: tf.nn.silu(conv(x, 1, 3))):
    graph = Traced(lambda x: tf.reduce_mean(first(x), axes, keepdims), x=normal(batch, 3, 4, 2))
    return WholeEngine(graph).check()


def test_a_large_batch_is_averaged_by_a_pool():
    assert pooled(32).ops["AvgPool"] == 1


def test_a_small_batch_or_another_layout_is_reduced():
    assert pooled(1).ops["Mean"] == pooled(32, first=tf.tanh).ops["Mean"] == 1


@given(st.integers(14, 18), st.sampled_from([(1, 2), (-2, -3), (2, 3), (1,), (0, 1, 2)]), st.booleans())
def test_pooled_means_match_tensorflow(batch, axes, keepdims):
    pooled(batch, axes, keepdims)
