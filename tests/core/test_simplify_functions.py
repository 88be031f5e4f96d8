import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import passes
from passes.verify.native import fetch
from tests.graphs import Traced

X = np.float32([[1, 2], [3, 4]])
TRIM = "repeat(remove-identities,simplify-functions,prune)"


def kept(body):
    return tf.function(body, autograph=False, experimental_attributes={"_noinline": True})


def the_loop(result):
    (loop,) = result.model.graph.find("While", "StatelessWhile")
    return loop, result.model.functions[loop.attr("body").name]


def test_weights_move_into_the_body_of_a_loop():
    def recurrent(x, n):
        weights = tf.constant(np.eye(32, dtype=np.float32)[::-1])
        return tf.while_loop(lambda i, h: i < n, lambda i, h: (i + 1, h @ weights), [0, x])[1]

    loop, body = the_loop(Traced(recurrent, x=np.float32([range(32)]), n=np.int32(3)).rewrite(TRIM))
    assert body.find("MatMul")[0].inputs[1].constant.shape == (32, 32)
    assert len(loop.inputs) == 3


def test_weights_that_are_also_read_outside_are_not_stored_twice():
    def shared(x):
        weights = tf.constant(np.eye(32, dtype=np.float32))
        return kept(tf.matmul)(x @ weights, weights)

    assert Traced(shared, x=np.float32([range(32)])).rewrite(TRIM).ops["Const"] == 1


def test_a_constant_that_the_loop_changes_stays_outside():
    graph = Traced(
        lambda n: tf.while_loop(lambda y: y < n, lambda y: [y * 2], [tf.constant(1)]), n=np.int32(9)
    )
    assert graph.rewrite(TRIM).fired["constant_argument"] == 0


def test_callers_that_disagree_keep_their_argument():
    scale = kept(lambda x, y, z: x * y + z)
    graph = Traced(
        lambda x: scale(scale(x, tf.constant(2.0), tf.constant(1.0)), tf.constant(3.0), tf.constant(1.0)), x=X
    )
    (function,) = graph.rewrite(TRIM).model.functions.values()
    assert len(function.arguments) == 2


@pytest.mark.parametrize("taken", [True, False])
def test_unused_results_of_an_if_go_with_their_arguments(taken):
    def branches(x, y, p):
        return tf.cond(p, lambda: (tf.exp(y), -x), lambda: (y, x * x))[1]

    result = Traced(branches, x=X, y=X, p=taken).rewrite(TRIM)
    assert result.ops["Exp"] == 0
    assert {(len(each.arguments), len(each.results)) for each in result.model.functions.values()} == {(1, 1)}


def test_a_check_behind_an_unused_argument_still_runs():
    graph = Traced(lambda x: kept(lambda a, b: -a)(x, tf.debugging.check_numerics(x, "bad")), x=X)
    result = graph.rewrite(TRIM)
    assert result.fired["unused_argument"] == 1
    with pytest.raises(tf.errors.InvalidArgumentError):
        graph.run(result.model, x=X * np.nan)


def test_an_endpoint_keeps_its_interface():
    model = Traced(lambda x: kept(lambda a, b: (-a, a))(x, x)[0], x=X).load()
    model.endpoints = {name: [] for name in model.functions}
    assert not passes.Pipeline.parse("simplify-functions").run(model).passes[0].changed


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=4, max_size=4), st.integers(0, 3))
def test_trimmed_loops_match_tensorflow(updates, fetched):
    def loop(x, n):
        def body(i, *state):
            return i + 1, *(state[a] if b == 4 else state[a] + state[b] for a, b in updates)

        start = [0, x, -x, tf.constant(X * 3), tf.constant(X * 5)]
        return tf.while_loop(lambda i, *state: i < n, body, start)[1 + fetched]

    Traced(loop, x=X, n=np.int32(4)).rewrite(TRIM)


@pytest.mark.parametrize("kind", ["If", "Case"])
@pytest.mark.parametrize("waits_for_the_op", [False, True])
def test_a_result_that_orders_an_effect_stays(kind, waits_for_the_op):
    def function(x, k):
        total = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="total")

        def add():
            with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=total, value=tf.exp(x))]):
                return tf.constant(1)

        with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=total, value=1.0)]):
            branches = [add, lambda: tf.constant(0)]
            done = tf.cond(k < 1, *branches) if kind == "If" else tf.switch_case(tf.identity(k), branches)
        with tf.control_dependencies([done.op.inputs[0].op if waits_for_the_op else done]):
            return tf.raw_ops.ReadVariableOp(resource=total, dtype=tf.float32)

    model = Traced(function, x=np.float32(0), k=np.int32(0)).load()
    passes.Pipeline("default").run(model)
    [branching], [read] = model.graph.find(kind), model.graph.find("ReadVariableOp")
    assert len(branching.outputs) == 1
    assert waits_for_the_op or [node.inputs[0] for node in read.control_inputs] == branching.outputs


def carried(x, unread):
    return tf.while_loop(lambda i, a, b: i < 2, lambda i, a, b: (i + 1, a + 1, b), (0, x, unread))[1]


@pytest.mark.parametrize(
    "function",
    [
        carried,
        lambda x, unread: tf.cond(x > 0, lambda: (unread * 2, x + 1)[1], lambda: x),
        lambda x, unread: tf.cond(x > 0, lambda: x + 1, lambda: carried(x, unread)),
        lambda x, unread: tf.cond(tf.constant(True), lambda: x + 1, lambda: carried(x, unread)),
    ],
    ids=["loop", "branch", "nested", "constant condition"],
)
def test_a_check_that_tensorflow_prunes_with_an_unread_argument_does_not_start_to_raise(function):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [], "x")
        tf.identity(function(x, tf.debugging.check_numerics(x / 0, "infinite") + 1), "y")
    model = passes.load(graph.as_graph_def(), inputs=["x"], outputs=["y"])
    before = fetch(model, {"x:0": np.float32(1)}, ["y:0"])
    passes.Pipeline("default").run(model)
    assert fetch(model, {"x:0": np.float32(1)}, ["y:0"])["y:0"] == before["y:0"]
