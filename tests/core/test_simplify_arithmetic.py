import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.rule_tables import (
    SPECIAL,
    assert_still_fails,
    fired_exactly,
    numbers,
    table,
    trace,
)
from tests.graphs import Traced

PASS = "simplify-arithmetic"
INPUTS = {
    "x": SPECIAL,
    "y": SPECIAL[::-1, ::-1],
    "column": SPECIAL.reshape(6, 1),
    "i": np.int32([-(2**31), -1, 0, 2**24 + 1, 2**31 - 1]),
    "j": np.int32([3, -1, 7, -5, 2**31 - 1]),
    "b": np.array([[True, False, True], [False, False, True]]),
    "z": np.complex64([complex(np.inf, 1)]),
}


@table(
    ("drop_neutral_operand", lambda x: 1.0 * x),
    ("drop_neutral_operand", lambda x: x / np.ones(3, np.float32)),
    ("drop_neutral_operand", lambda x: x - 0.0),
    ("drop_neutral_operand", lambda x: x + np.float32([-0.0])),
    ("drop_neutral_operand", lambda x: tf.abs(x) + 0.0),
    ("drop_neutral_operand", lambda x, y: x * tf.raw_ops.OnesLike(x=y)),
    ("drop_neutral_operand", lambda i: (i + 0) // 1),
    ("drop_neutral_operand", lambda b: b & True),
    ("cancel_involution", lambda i: tf.negative(-i)),
    ("drop_repeated_op", lambda x: tf.nn.relu(tf.nn.relu(x))),
    ("drop_op_on_equal_operands", lambda x: tf.maximum(x, x)),
    ("drop_sum_of_one", lambda x: tf.raw_ops.AddN(inputs=[x])),
    ("absorb_negation", lambda x, y: (-y + x, x - -y)),
    ("combine_integer_terms", lambda i: ((i - 1) * 2 + 2, 7 + 2**20 * (2**30 + i))),
    ("fuse_squared_difference", lambda x, y: tf.square(x - y)),
    ("invert_comparison", lambda x, y: ~tf.equal(x, y)),
    ("invert_comparison", lambda i, j: ~(i < j)),
    ("resolve_select", lambda x, y: tf.where(False, x, y)),
    ("resolve_select", lambda x, y: tf.compat.v1.where([True, True], x, y)),
    ("resolve_select", lambda b, x: tf.where(b, x, x)),
    ("drop_trivial_reduction", lambda x: tf.reduce_sum(x, [])),
    ("drop_trivial_reduction", lambda column: tf.reduce_sum(column, -1)),
    ("drop_trivial_reduction", lambda column: tf.reduce_mean(column, 1, keepdims=True)),
    ("drop_cast_to_same_type", lambda x: tf.raw_ops.Cast(x=x, DstT=tf.float32)),
    ("merge_casts", lambda x: tf.cast(tf.cast(x, tf.float64), tf.float32)),
    ("merge_casts", lambda b: tf.cast(tf.cast(b, tf.int32), tf.float32)),
)
def test_fires(label, function):
    assert label in fired_exactly(PASS, trace(function, INPUTS))


@table(
    ("positive zero", lambda x: (x + 0.0, x - np.float32([-0.0]), 0.0 - x)),
    ("product with zero", lambda x: x * 0.0),
    ("broadcast", lambda column: (column * np.ones(2, np.float32), column * np.ones((1, 1, 1), np.float32))),
    ("flooring division", lambda x: (x // 1.0, tf.truncatediv(x, 1.0))),
    ("terms of floats", lambda x: (x - 1.0) * 2.0 + 2.0),
    ("complex", lambda z: z * 1),
    ("different involutions", lambda i: -tf.bitwise.invert(i)),
    ("different roundings", lambda x: tf.abs(tf.floor(x))),
    ("order of floats", lambda x, y: ~(x < y)),
    ("shared difference", lambda x, y: (tf.square(d := x - y), d)),
    ("select that broadcasts", lambda x: tf.where(True, 1.0, x)),
    ("real reduction", lambda column: tf.reduce_sum(column, 0)),
    ("narrowing cast", lambda i: tf.cast(tf.cast(i, tf.float32), tf.int64)),
    ("wrapping cast", lambda i: tf.cast(tf.cast(i, tf.uint32), tf.int64)),
)
def test_declines(label, function):
    assert not fired_exactly(PASS, trace(function, INPUTS))


def test_an_operand_that_may_not_fit_keeps_its_error():
    graph = Traced(lambda x: x * np.ones(4, np.float32), {"x": [2, None]}, x=SPECIAL)
    assert_still_fails(PASS, graph, tf.errors.InvalidArgumentError)


def test_a_reference_variable_is_read_when_it_was():
    def function(x):
        variable = tf.raw_ops.VariableV2(shape=x.shape, dtype=x.dtype)
        negated = -tf.raw_ops.Assign(ref=variable, value=x)
        with tf.control_dependencies([negated]):
            written = tf.raw_ops.Assign(ref=variable, value=x * 2)
        return tf.identity(written) + negated

    graph = Traced(function, x=numbers(3))
    assert not fired_exactly(PASS, graph)


STEPS = [
    lambda x, c: x + c,
    lambda x, c: c - x,
    lambda x, c: x - c,
    lambda x, c: x * c,
    lambda x, c: x / c,
    lambda x, c: -x,
    lambda x, c: tf.abs(x),
    lambda x, c: tf.square(x),
    lambda x, c: tf.where(c > 0, x, 2.0),
    lambda x, c: tf.reduce_sum(x[None], 0),
]
constants = st.builds(
    np.full,
    st.sampled_from([(), (3,), (1, 2, 1)]),
    st.sampled_from([0.0, -0.0, 1.0, -1.0]),
    st.just("float32"),
)


@settings(max_examples=settings.default.max_examples * 2)
@given(st.lists(st.tuples(st.sampled_from(STEPS), constants), min_size=2, max_size=6))
def test_chains_keep_every_bit(steps):
    def function(x):
        for step, constant in steps:
            x = step(x, constant)
        return x

    fired_exactly(PASS, Traced(function, x=SPECIAL))


TYPES = ["bool", "uint8", "int8", "int32", "uint32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("source", ["bool", "uint8", "int8", "int32", "int64", "float16", "float32"])
def test_every_pair_of_casts_keeps_its_values(source):
    with np.errstate(over="ignore"):
        x = np.array([0, -1, 1.5, 127, 257, -2049, 2**24 + 1, 2**31 - 1])
        x = x.astype(source) if "float" in source else np.int64([*x, 2**53 + 1]).astype(source)
    wide = [name for name in TYPES if "float" in name or "float" not in source]
    graph = Traced(lambda x: [tf.cast(tf.cast(x, a), b) for a in wide for b in wide if b != "bfloat16"], x=x)
    assert ("merge_casts" in fired_exactly(PASS, graph)) == (source != "int64")
