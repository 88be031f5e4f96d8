import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced

X = np.float32([1, -2])


def test_equal_functions_merge_at_every_depth():
    def make():
        inner = tf.function(lambda x: x * 2, autograph=False)
        return tf.function(lambda x: inner(x) + 1, autograph=False)

    assert len(Traced(lambda x: make()(make()(x)), x=X).rewrite("merge-functions").model.functions) == 2


def test_functions_that_differ_only_late_in_a_constant_stay_apart():
    def call(x, last):
        return tf.function(lambda a: tf.reduce_sum(a) * [*[1.0] * 99, last], autograph=False)(x)

    result = Traced(lambda x: [call(x, last) for last in (2.0, 3.0, 3.0)], x=X).rewrite("merge-functions")
    assert len(result.model.functions) == 2


def test_seeded_generators_stay_apart():
    def draw():
        return tf.function(lambda: tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32, seed=1, seed2=2))()

    assert len(Traced(lambda: [draw(), draw()]).rewrite("merge-functions").model.functions) == 2


@given(st.lists(st.tuples(st.sampled_from([0.0, -0.0, 2.0]), st.booleans()), min_size=2, max_size=3))
def test_only_equal_functions_merge(variants):
    def call(x, scale, swapped):
        return tf.function(lambda a, b: (b if swapped else a) / scale, autograph=False)(x, -x)

    result = Traced(lambda x: [call(x, *variant) for variant in variants], x=X).rewrite("merge-functions")
    assert len(result.model.functions) == len(set(map(str, variants)))
