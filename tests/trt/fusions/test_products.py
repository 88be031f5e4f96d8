import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, normal

X = normal(2, 3, 4)


def projections(heads, shares_input=True):
    def project(x):
        inputs = [x if shares_input else tf.tanh(x + index) for index in range(len(heads))]
        flat = [tf.matmul(each, normal(4, 2 * n, seed=i)) for i, (each, n) in enumerate(zip(inputs, heads))]
        return [
            tf.reshape(y, [-1, 3, n, 2]) + normal(n, 2, seed=i) for i, (y, n) in enumerate(zip(flat, heads))
        ]

    return WholeEngine(Traced(project, {"x": [None, 3, 4]}, x=X)).check()


def test_sibling_projections_become_one_product():
    assert projections([2, 2, 2]).ops["BatchMatMulV2"] == 1


def test_projections_of_different_inputs_stay_apart():
    assert projections([2, 2], shares_input=False).ops["BatchMatMulV2"] == 2


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4))
def test_projections_match_tensorflow(heads):
    projections(heads)


def dense(restored):
    def flattened(x):
        return tf.tanh(tf.reshape(tf.matmul(tf.reshape(x, [-1, 4]), normal(4, 6)), restored))

    return WholeEngine(Traced(flattened, x=X)).check()


def test_a_dense_layer_needs_no_reshapes():
    assert dense([2, 3, 6]).ops["Reshape"] == 0


def test_another_shape_afterwards_keeps_the_reshapes():
    assert dense([3, 2, 6]).ops["Reshape"] == 2


@given(st.permutations([2, 3, 6]))
def test_dense_layers_match_tensorflow(restored):
    dense(restored)


def split_heads(shapes, batch=None, axis=2):
    def split(x):
        parts = tf.split(x, [shape[1] * shape[2] for shape in shapes] if axis == 2 else len(shapes), axis)
        return [tf.tanh(tf.reshape(part, [-1, *shape])) for part, shape in zip(parts, shapes)]

    x = normal(2, 4, sum(shape[1] * shape[2] for shape in shapes))
    return WholeEngine(Traced(split, {"x": [batch, *x.shape[1:]]}, x=x)).check()


def test_heads_are_transposed_before_they_are_split():
    assert split_heads([(4, 2, 3)] * 3).ops["Transpose"] == 4


def test_heads_of_different_depths_or_a_split_of_the_tokens_stay():
    assert split_heads([(4, 2, 3), (4, 3, 2)]).ops["Transpose"] == 0
    assert split_heads([(4, 2, 3)] * 2, axis=1).ops["Transpose"] == 0


@given(
    st.lists(st.tuples(st.sampled_from([4, 4, 2]), st.integers(1, 3), st.just(2)), min_size=2, max_size=3),
    st.sampled_from([None, 2]),
)
def test_split_heads_match_tensorflow(shapes, batch):
    split_heads(shapes, batch)
