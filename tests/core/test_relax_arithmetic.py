import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.core.rule_tables import (
    fired_exactly,
    numbers,
    table,
    trace,
)
from tests.graphs import Traced

PASS = "relax-arithmetic"
INPUTS = {"x": abs(numbers(2, 3)), "half": np.float16(numbers(2, 3))}
REWRITES = (
    ("drop_added_zero", lambda x: x + 0.0),
    ("multiply_by_zero", lambda x: x * 0.0),
    ("multiply_by_reciprocal", lambda x: x / 3.0),
    ("multiply_by_rsqrt", lambda x: 2.0 / tf.sqrt(x)),
    ("combine_factors", lambda x: 2.0 * (x * abs(numbers(3)))),
    ("combine_terms", lambda x: (x + 2.0) + numbers(3)),
    *[("name_power", lambda x, power=power: x**power) for power in (1.0, 2.0, 3.0, 0.5, -0.5, -1.0)],
    ("cancel_reciprocals", lambda x: tf.math.reciprocal(tf.math.reciprocal(x))),
    ("fuse_log1p", lambda x: tf.math.log(1.0 + x)),
    ("fuse_expm1", lambda x: tf.exp(x) - 1.0),
    ("fuse_log_softmax", lambda x: tf.math.log(tf.nn.softmax(x))),
    ("rank_before_squashing", lambda x: tf.argmax(tf.nn.softmax(x), -1)),
    ("sink_transposes", lambda x: tf.transpose(tf.tanh(tf.transpose(x)))),
)


@table(*REWRITES)
def test_fires(label, function):
    assert Traced(function, x=INPUTS["x"]).rewrite(PASS, rtol=1e-5).fired[label]


@table(
    ("broadcast", lambda x: [op(x, np.zeros((2, 1, 1), np.float32)) for op in (tf.add, tf.multiply, tf.pow)]),
    ("half", lambda half: (half / 3.0, half * 2.0 * 3.0, tf.math.log(tf.nn.softmax(half)))),
    ("infinite constant", lambda x: (x / 0.0, x * 1e30 * 1e30)),
    ("larger constant", lambda x: x + numbers(3) + numbers(2, 1)),
    ("other numbers", lambda x: (tf.math.log(2.0 + x), tf.exp(x) - 2.0, x**2.5)),
    ("across the softmax", lambda x: tf.argmax(tf.nn.softmax(x), 0)),
)
def test_declines(label, function):
    assert not fired_exactly(PASS, trace(function, INPUTS))


@given(st.lists(st.sampled_from(REWRITES[:-2]), min_size=2, max_size=3))
def test_fast_math_stays_close_on_ordinary_numbers(rewrites):
    def function(x):
        for _, step in rewrites:
            x = tf.clip_by_value(tf.abs(step(x)), 0.1, 3.0)
        return x

    assert trace(function, INPUTS).rewrite("fast-math", rtol=1e-4).fired
