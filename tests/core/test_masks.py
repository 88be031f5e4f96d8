import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from passes.ir import Symbolic
from passes.ops import infer_shapes
from tests.graphs import Traced

_PATTERN = np.array([[[1, 0, 1], [0, 0, 1], [1, 1, 0]]], bool)
MASKS = {
    "triangle": lambda x: tf.ones_like(x) - tf.linalg.band_part(tf.ones_like(x), 0, -1),
    "filled": lambda x: tf.linalg.band_part(tf.ones(tf.shape(x)), 1, 0) > 0,
    "tiled": lambda x: tf.tile(_PATTERN, [tf.shape(x)[0], 1, 1]),
    "broadcast": lambda x: ~tf.broadcast_to(_PATTERN[0], tf.shape(x)),
}


def fold(function, batch=2):
    x = np.arange(batch * 9, dtype=np.float32).reshape(batch, 3, 3) - 4
    return Traced(function, {"x": [None, 3, 3]}, x=x).rewrite("repeat(fold-shapes,fold-constants,cse),prune")


@given(st.sampled_from(sorted(MASKS)), st.integers(0, 3), st.booleans())
def test_a_repeated_mask_needs_no_where(mask, batch, is_flat):
    def function(x):
        return tf.boolean_mask(x, MASKS[mask](x)) if is_flat else tf.where(MASKS[mask](x))

    model = fold(function, batch).model
    assert not model.graph.find("Where")
    infer_shapes(model.graph)
    count = model.graph.value(model.graph.outputs[0]).shape[0]
    assert isinstance(count, Symbolic)
    assert count.factor > 1


@pytest.mark.parametrize(
    "mask",
    [
        lambda x: x > 0,
        lambda x: tf.ones_like(x) * x,
        lambda x: tf.linalg.band_part(tf.ones_like(x[:, 0]), 0, 0),
        lambda x: tf.tile(np.concatenate([_PATTERN, ~_PATTERN]), [tf.shape(x)[0], 1, 1]),
        lambda x: tf.ones_like(x) - tf.ones_like(x),
    ],
)
def test_other_masks_stay(mask):
    assert "Where" in fold(lambda x: tf.where(mask(x))).ops


@given(st.lists(st.booleans(), max_size=4), st.sampled_from([tf.reduce_max, tf.reduce_min]))
def test_the_outermost_position_needs_no_where(mask, reduce):
    graph = Traced(lambda mask: reduce(tf.where(mask)), {"mask": [None]}, mask=np.array(mask, bool))
    assert graph.rewrite("fold-shapes").fired["fold_outermost_position"] == 1


def test_the_outermost_position_in_a_matrix_stays():
    assert "Where" in fold(lambda x: tf.reduce_max(tf.where(x[0] > 0))).ops
