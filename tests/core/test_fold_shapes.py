import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced, assert_same, v1_control_flow
from tests.ops.programs import batches, shape_programs

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def fold(function, shape=(None, 3, 4)):
    """Compares the results for an empty batch too."""
    traced = Traced(function, {"x": shape}, x=X)
    result = traced.rewrite("fold-shapes")
    if shape[0] is None:
        for got, want in zip(traced.run(result.model, x=X[:0]), traced.run(x=X[:0])):
            assert_same(got, want)
    return result


@given(shape_programs(), batches, st.integers(0, 3), st.booleans(), st.booleans())
def test_generated_graphs_keep_their_results(program, batch, length, knows_batch, knows_length):
    x = np.arange(batch * length * 4, dtype=np.float32).reshape(batch, length, 4)
    shape = [batch if knows_batch else None, length if knows_length else None, 4]
    Traced(program, {"x": shape}, x=x).rewrite("repeat(fold-shapes,fold-constants)")


def test_known_sizes_become_constants():
    result = fold(lambda x: (tf.shape(x)[1:], tf.raw_ops.Rank(input=x), tf.reduce_prod(tf.shape(x)[1:]) * 2))
    assert set(result.ops) == {"Placeholder", "Const", "Identity"}


def test_unknown_sizes_stay():
    assert not fold(lambda x: (tf.shape(x), tf.size(x))).fired


def test_the_known_shapes_of_a_shape_n_fold():
    result = fold(lambda x: tf.raw_ops.ShapeN(input=[x, tf.reduce_sum(x, 0)]))
    assert (result.ops["ShapeN"], result.ops["Shape"], result.ops["Sum"]) == (0, 1, 0)


def test_gradient_axes_of_known_shapes_fold():
    result = fold(lambda x: tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(x)[1:], s1=[4]))
    assert "BroadcastGradientArgs" not in result.ops


def test_only_small_filled_tensors_of_known_shape_fold():
    def function(x):
        small = tf.reduce_sum(x, 0)
        return [tf.raw_ops.OnesLike(x=each) for each in (small, tf.tile(small, [100, 100]), x)]

    assert fold(function).ops["OnesLike"] == 2


@pytest.mark.parametrize("rest", [[12], [-1], [2, 6]])
def test_a_target_with_one_unknown_size_becomes_constant(rest):
    assert "Shape" not in fold(lambda x: tf.reshape(x, [tf.shape(x)[0], *rest])).ops


def test_a_target_with_two_unknown_sizes_stays():
    result = fold(lambda x: tf.reshape(x, [tf.shape(x)[1], tf.shape(x)[0], 4]), (None, None, 4))
    assert result.declined and not result.fired


def test_a_target_with_a_zero_stays():
    assert "Shape" in fold(lambda x: tf.reshape(x[:, :0], [tf.shape(x)[0], 0])).ops


def test_a_reshape_that_may_fail_still_does():
    traced = Traced(
        lambda x, y: tf.reshape(x, [tf.shape(y)[0], 3, 4]),
        {"x": [None, 3, 4], "y": [None]},
        x=X,
        y=X[:, 0, 0],
    )
    model = traced.rewrite("fold-shapes").model
    with pytest.raises(tf.errors.InvalidArgumentError):
        traced.run(model, x=X[:1])


@pytest.mark.parametrize("target", [tf.shape, lambda x: [-1, 3, 4]])
def test_a_reshape_to_the_same_shape_is_dropped(target):
    assert "Reshape" not in fold(lambda x: tf.reshape(x, target(x)) * 2).ops


def test_a_size_that_changes_in_a_loop_is_not_folded():
    def function(x):
        return tf.while_loop(
            lambda y: tf.shape(y)[0] < 9,
            lambda y: [tf.concat([y, y], 0) + tf.cast(tf.shape(y)[1], tf.float32)],
            [x],
            [tf.TensorShape([None, 3, 4])],
        )

    with v1_control_flow():
        assert fold(function, X.shape).ops["Shape"] == 1


@pytest.mark.parametrize("limit", [-1.0, 1.0])
def test_a_folded_shape_stays_in_its_branch(limit):
    def function(x):
        return tf.cond(x[0, 0, 0] > limit, lambda: tf.raw_ops.Size(input=x), lambda: tf.raw_ops.Rank(input=x))

    with v1_control_flow():
        assert fold(function, X.shape).fired["fold_known_elements"] == 2
