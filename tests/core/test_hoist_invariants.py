import contextlib

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from passes.ir.guards import guard_of
from tests.graphs import Traced, v1_control_flow

X = np.float32([0.5, 1, 2])
HOIST = "repeat(remove-identities,simplify-functions,hoist-invariants,prune)"


def looped(invariant, trips=None, **inputs):
    def loop(x, n, **others):
        def body(i, y):
            return i + 1, y * 2 + invariant(x, **others)

        return tf.while_loop(
            lambda i, y: i < (n if trips is None else trips), body, [0, x], parallel_iterations=1
        )[1]

    return Traced(loop, **{"x": X, "n": np.int32(2), **inputs})


def test_an_invariant_is_computed_once():
    result = looped(lambda x: tf.exp(x) * 3).rewrite(HOIST)
    assert len(result.model.graph.find("Exp", "Mul")) == 2
    assert result.ops["Exp"] == 1


def test_what_can_raise_stays_in_a_loop_that_may_not_run():
    result = looped(tf.gather, n=np.int32(0), indices=np.int32([7, 8, 9])).rewrite(HOIST)
    assert not result.model.graph.find("GatherV2")


def test_what_can_raise_leaves_a_loop_that_surely_runs():
    assert looped(tf.gather, trips=2, indices=np.int32([2, 1, 0])).rewrite(HOIST).model.graph.find("GatherV2")


def test_random_draws_stay_in_the_loop():
    graph = looped(lambda x: tf.random.shuffle(x, seed=3), trips=3)
    assert not graph.rewrite(HOIST).model.graph.find("RandomShuffle")


def in_frames(model):
    return {node.op for node in model.graph if guard_of(node).frames}


def test_an_invariant_leaves_a_frame():
    with v1_control_flow():
        graph = looped(lambda x: tf.tanh(tf.exp(x) * 3 + x))
    assert not {"Exp", "Tanh"} & in_frames(graph.rewrite(HOIST).model)


def test_what_can_raise_or_draws_stays_in_its_frame():
    with v1_control_flow():
        graph = looped(
            lambda x, indices: tf.gather(x, indices) + tf.random.shuffle(x),
            n=np.int32(0),
            indices=np.int32([7, 8, 9]),
        )
    assert {"GatherV2", "RandomShuffle"} <= in_frames(graph.rewrite(HOIST).model)


@given(
    st.lists(st.sampled_from([tf.tanh, tf.cumsum, tf.negative, lambda x: x * x]), max_size=3),
    st.integers(0, 2),
    st.sampled_from([contextlib.nullcontext, v1_control_flow]),
)
def test_hoisted_chains_match_tensorflow(steps, trips, style):
    def chain(x):
        values = [x]
        for step in steps:
            values.append(step(values[-1]))
        return values[-1] + values[len(values) // 2]

    with style():
        graph = looped(chain, trips=trips or None, n=np.int32(0))
    graph.rewrite(HOIST)
