import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, normal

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
