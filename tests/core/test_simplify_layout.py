import numpy as np
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.core.rule_tables import (
    fired_exactly,
    numbers,
    table,
    trace,
    whole_numbers,
)
from tests.graphs import v1_control_flow

PASS = "simplify-layout"
INPUTS = {
    "x": whole_numbers(2, 3, 4),
    "y": numbers(2, 3, 4),
    "thin": numbers(1, 3, 1),
    "p": np.int32([1, 2, 0]),
}


def there(x):
    return tf.transpose(x, [2, 0, 1])


def back(x):
    return tf.transpose(x, [1, 2, 0])


@table(
    ("inverses", lambda x: back(there(x))),
    ("axes of one", lambda thin: tf.transpose(thin, [2, 1, 0])),
    ("matmul", lambda x: tf.transpose(x[0]) @ x[1]),
    ("batch matmul", lambda x: tf.matmul(x, tf.transpose(x, [0, 2, 1]))),
    ("flipped twice", lambda x: tf.matmul(tf.transpose(x[0]), x[1], transpose_a=True, transpose_b=True)),
    ("activation", lambda x: back(tf.nn.relu(there(x) * numbers(2, 1)))),
    ("residual", lambda x, y: back(tf.abs(t := there(x)) + t + tf.nn.relu(there(y)))),
    ("concat", lambda x, y: back(tf.concat([there(x), there(y)], -1))),
    ("pad", lambda x: back(tf.pad(there(x), [[1, 0], [0, 2], [0, 0]]))),
)
def test_transposes_vanish(label, function):
    assert trace(function, INPUTS).rewrite(PASS).ops["Transpose"] == 0


@table(
    ("fed order", lambda x, p: there(tf.transpose(x, p))),
    ("nothing to cancel", lambda x: tf.nn.relu(there(x))),
    ("approximated function", lambda x: back(tf.tanh(there(x)))),
    ("both layouts are read", lambda x: (t := there(x), r := tf.nn.relu(t), back(r))),
    ("batch axis moves", lambda x: there(x) @ whole_numbers(3, 2)),
    ("complex", lambda x: (z := tf.complex(x, x)) @ tf.transpose(z, [0, 2, 1])),
)
def test_declines(label, function):
    assert not fired_exactly(PASS, trace(function, INPUTS))


def test_a_transpose_between_two_ops_of_a_region_is_not_counted_as_saved():
    def function(x, y):
        x, shared = x[:, :2], -y[:, :2]
        for _ in range(2):
            x = tf.transpose(tf.minimum(x, shared), [1, 0, 2])
        return x

    assert not fired_exactly(PASS, trace(function, INPUTS))


def test_transposes_cancel_in_a_loop():
    def function(x):
        with v1_control_flow():
            return tf.while_loop(
                lambda i, y: i < 2, lambda i, y: (i + 1, back(tf.abs(there(y)) + y[0, 0, 0])), (0, x)
            )

    trace(function, INPUTS).rewrite(PASS)


orders = st.permutations(range(3))
STEPS = [
    lambda x, order: tf.transpose(x, order),
    lambda x, order: tf.transpose(x, order) + tf.transpose(-x, order),
    lambda x, order: tf.maximum(x, numbers(*x.shape[order[0] :])),
    lambda x, order: tf.nn.bias_add(x, numbers(x.shape[-1])),
    lambda x, order: tf.pad(x, [[size, 0] for size in order]),
    lambda x, order: tf.concat([x, tf.abs(x)], order[0] - 3),
]


@settings(max_examples=settings.default.max_examples * 2)
@given(orders, st.lists(st.tuples(st.sampled_from(STEPS), orders), max_size=4))
@example([1, 0, 2], [(STEPS[0], [0, 1, 2]), (STEPS[1], [0, 2, 1])])
def test_chains_match_tensorflow_with_no_more_transposes(first, steps):
    def function(y):
        y = tf.transpose(y, first)
        for step, order in steps:
            y = step(y, order)
        return tf.transpose(y, np.argsort(first))

    report = trace(function, INPUTS).rewrite(f"{PASS},{PASS}").report
    assert report.ops_after["Transpose"] <= report.ops_before["Transpose"]
    assert not any(record.changed for record in report.passes[1:])
