import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.core.rule_tables import assert_still_fails, fired_exactly, numbers, table, trace

PASS = "simplify-joins"
INPUTS = {"x": numbers(2, 4), "y": numbers(2, 4) + 1, "empty": numbers(0, 4), "row": numbers(1, 4)}


@table(
    ("drop_split_into_one", lambda x: tf.split(x, 1)),
    ("drop_split_into_one", lambda x: tf.split(x, [4], 1)),
    ("cancel_split_of_concat", lambda x, row: tf.split(tf.concat([x, row], 0), [2, 1])),
    ("cancel_concat_of_split", lambda x: tf.concat(tf.split(x, 2, 1), -1)),
    ("cancel_unpack_of_pack", lambda x, y: tf.unstack(tf.stack([x, y], -1), axis=2)),
    ("cancel_pack_of_unpack", lambda x: tf.stack(tf.unstack(x, axis=1), -1)),
    ("unpack_one_as_squeeze", lambda row: tf.unstack(row)),
    ("drop_empty_parts", lambda x, empty: (tf.concat([empty, x], 0), tf.concat([empty, empty], 0))),
    ("flatten_concats", lambda x, y: tf.concat([y, tf.concat([tf.concat([x, y], 1), x], -1)], 1)),
    ("join_constant_parts", lambda x: tf.concat([x, numbers(1, 4), numbers(3, 4)], 0)),
    ("drop_tile_by_ones", lambda x: tf.tile(x, [1, 1])),
    ("merge_tiles", lambda x: tf.tile(tf.tile(x, [2, 1]), [3, 2])),
)
def test_fires(label, function):
    assert label in fired_exactly(PASS, trace(function, INPUTS))


@table(
    ("other cuts", lambda x, row: tf.split(tf.concat([x, row], 0), [1, 2])),
    ("other axis", lambda x: (tf.concat(tf.split(x, 2, 1), 0), tf.stack(tf.unstack(x), 1))),
    ("other order", lambda x: (tf.concat(tf.split(x, 2)[::-1], 0), tf.stack(tf.unstack(x)[::-1]))),
    ("unpacked across", lambda x, y: tf.unstack(tf.stack([x, y]), axis=1)),
    ("nested across", lambda x, y: tf.concat([tf.concat([x, y], 0), tf.concat([y, x], 0)], 1)),
    ("shared nest", lambda x, y: (inner := tf.concat([x, y], 0), tf.concat([inner, x], 0))),
    ("constants apart", lambda x: tf.concat([numbers(1, 4), x, numbers(3, 4)], 0)),
    ("real tile", lambda x: tf.tile(x, [1, 2])),
)
def test_declines(label, function):
    assert not fired_exactly(PASS, trace(function, INPUTS))


@table(
    ("pack", lambda x, row: tf.unstack(tf.stack([x, row]))),
    ("split", lambda row: tf.concat(tf.split(row, 2), 0)),
    ("lone open size", lambda x: tf.split(x, [-1], 1)),
    ("unpack", lambda row: tf.stack(tf.unstack(row, 2))),
)
def test_operands_that_do_not_fit_keep_their_error(label, function):
    graph = trace(function, INPUTS, {"row": [None, 4]})
    assert_still_fails(PASS, graph, tf.errors.InvalidArgumentError)


STEPS = [
    lambda x, a, b: tf.stack(tf.unstack(x, axis=a), b),
    lambda x, a, b: tf.unstack(tf.stack([x, -x], a), axis=b)[-1],
    lambda x, a, b: tf.concat(tf.split(x, 2, a), b) if x.shape[a] % 2 == 0 else x,
    lambda x, a, b: tf.split(tf.concat([x, -x], a), [1, -1], b)[0],
    lambda x, a, b: tf.concat([x, numbers(*x.shape), numbers(*x.shape)], a),
    lambda x, a, b: tf.tile(x, [abs(a) or 1, abs(b) or 1]),
]
axes = st.integers(-2, 1)


@given(st.lists(st.tuples(st.sampled_from(STEPS), axes, axes), min_size=1, max_size=3))
def test_chains_match_tensorflow(steps):
    def function(x):
        for step, first, second in steps:
            x = step(x, first, second)
        return x

    fired_exactly(PASS, trace(function, INPUTS))
