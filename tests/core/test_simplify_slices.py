import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.rule_tables import assert_still_fails, fired_exactly, numbers, table, trace

PASS = "simplify-slices"
INPUTS = {"x": numbers(2, 4), "row": numbers(1, 4), "cube": numbers(4, 1, 3)}


@table(
    ("drop_whole_slice", lambda x: x[0:9, ...]),
    ("drop_whole_slice", lambda x: tf.slice(x, [0, 0], [-1, 4])),
    ("drop_whole_slice", lambda x: x[..., None, :]),
    ("drop_whole_slice", lambda cube: cube[:, -1]),
    ("cancel_slice_of_pack", lambda x: tf.stack([x, x * x], 1)[:, -1]),
    ("cancel_slice_of_pack", lambda x: tf.stack([x, x * x], -1)[..., :1]),
    ("cancel_slice_of_concat", lambda x, row: tf.concat([row, x, row], 0)[1:3]),
    ("merge_slices", lambda x: tf.slice(x[:, 1:], [1, 1], [1, -1])),
    ("drop_trivial_reverse", lambda row: tf.reverse(row, [-2])),
    ("merge_reverses", lambda x: tf.reverse(tf.reverse(x, [0, 1]), [-1])),
)
def test_fires(label, function):
    assert label in fired_exactly(PASS, trace(function, INPUTS))


@table(
    ("backwards", lambda x: (x[::-1], tf.reverse(x, [0]))),
    ("across the pack", lambda x: tf.stack([x, x * x], 1)[1]),
    ("index and new axis", lambda x: tf.stack([x, x * x])[1, :, None]),
    ("across parts", lambda x, row: tf.concat([row, x], 0)[:2]),
    ("shared slice", lambda x: (inner := x[:, 1:], inner[1:])),
)
def test_declines(label, function):
    assert not fired_exactly(PASS, trace(function, INPUTS))


@table(
    ("slice", lambda row: tf.slice(row, [0, 0], [2, 4])[:1]),
    ("pack", lambda x, row: tf.stack([x, row])[0]),
    ("concat", lambda x, row: tf.concat([x, row], 1)[:, :4]),
)
def test_errors_stay(label, function):
    assert_still_fails(PASS, trace(function, INPUTS, {"row": [None, 4]}), tf.errors.InvalidArgumentError)


bounds = st.sampled_from([None, None, 0, 1, 2, -1, 9])
subscripts = st.lists(st.none() | st.builds(slice, bounds, bounds), min_size=1, max_size=2).map(tuple)
JOINS = [lambda x: x, lambda x: tf.stack([x, -x], 1), lambda x: tf.concat([x, -x], 1)]


@settings(max_examples=settings.default.max_examples * 2)
@given(st.sampled_from(JOINS), subscripts, subscripts, st.sampled_from([None, {"cube": [None, 1, 3]}]))
def test_nested_slices_match_tensorflow(join, inner, outer, shapes):
    fired_exactly(PASS, trace(lambda cube: join(cube)[inner][outer], INPUTS, shapes))
