import contextlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import passes
from tests.graphs import Traced, v1_control_flow

X = np.float32([1, 2, 3])
RESOLVE = "repeat(simplify-branches,inline,remove-identities,simplify-control,prune)"


@pytest.mark.parametrize("taken", [True, False])
def test_a_constant_switch_leaves_one_side(taken):
    with v1_control_flow():
        graph = Traced(lambda x: tf.cond(tf.constant(taken), lambda: x * 2, lambda: x + 1), x=X)
    assert +graph.rewrite(RESOLVE).ops == {"Placeholder": 1, "Const": 1, "Mul" if taken else "AddV2": 1}


@pytest.mark.parametrize("taken", [True, False])
def test_the_index_of_a_merge_survives(taken):
    def merged(x):
        false, true = tf.raw_ops.Switch(data=x, pred=taken)
        return tf.raw_ops.Merge(inputs=[-false, true])

    assert Traced(merged, x=X).rewrite(RESOLVE).ops["Merge"] == 0


def test_a_loop_in_a_dead_branch_goes():
    def branches(x):
        def loop():
            return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + x), [0, x])[1]

        return tf.cond(tf.constant(False), loop, lambda: -x)

    with v1_control_flow():
        assert +Traced(branches, x=X).rewrite(RESOLVE).ops == {"Placeholder": 1, "Neg": 1}


def test_an_assert_that_only_the_dead_side_reads_still_runs():
    def branches(x):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(x > 0), data=[x])]):
            checked = -x
        return tf.cond(tf.constant(False), lambda: checked * 2, lambda: x * 3)

    with v1_control_flow():
        result = Traced(branches, x=X).rewrite(RESOLVE)
    assert result.ops["Assert"] == 1
    assert "dead_branch: an op with effects runs only for the dead side" in result.declined


def test_a_fed_predicate_stays():
    with v1_control_flow():
        graph = Traced(lambda x: tf.cond(tf.constant(True, name="p"), lambda: x * 2, lambda: -x), x=X)
    graph.feeds["p:0"] = False
    assert graph.rewrite(RESOLVE).ops["Merge"] == 1


@given(
    st.lists(st.sampled_from([True, False, "p", "q"]), min_size=1, max_size=4), st.booleans(), st.booleans()
)
def test_nested_switches_match_tensorflow(conditions, first, in_loop):
    def nested(x, p, q):
        def branch(y, rest):
            if not rest:
                return tf.constant(X * 7)
            condition = {"p": p, "q": q}[rest[0]] if isinstance(rest[0], str) else tf.constant(rest[0])
            return tf.cond(condition, lambda: branch(y * 2, rest[1:]) + y, lambda: branch(y, rest[2:]))

        if in_loop:
            return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, branch(y, conditions)), [0, x])
        return branch(x, conditions)

    with v1_control_flow():
        graph = Traced(nested, x=X, p=first, q=not first)
    graph.rewrite(RESOLVE)


@pytest.mark.parametrize("index", [-1, 0, 1, 5])
def test_a_constant_case_becomes_its_branch(index):
    graph = Traced(lambda x: tf.switch_case(tf.constant(index), [lambda: -x, lambda: x * x]), x=X)
    assert +graph.rewrite(RESOLVE).ops == {"Placeholder": 1, "Neg" if index == 0 else "Mul": 1}


def test_a_constant_if_keeps_the_effects_of_its_branch():
    def checked(x):
        def then():
            tf.raw_ops.Assert(condition=tf.reduce_all(x > 0), data=[x])
            return x

        return tf.function(lambda: tf.cond(tf.constant(True), then, lambda: -x), autograph=False)()

    graph = Traced(checked, x=X)
    result = graph.rewrite(RESOLVE)
    assert not result.model.functions
    with pytest.raises(tf.errors.InvalidArgumentError):
        graph.run(result.model, x=-X)


@pytest.mark.parametrize(("limit", "loops"), [(0, 0), (1, 1)])
def test_a_while_that_is_never_entered_goes(limit, loops):
    graph = Traced(lambda x: tf.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, -y), [0, x]), x=X)
    assert graph.rewrite(RESOLVE).ops["StatelessWhile"] == loops


def test_a_branch_whose_assert_nothing_waits_for_does_not_start_to_raise():
    def function(x):
        def taken():
            tf.raw_ops.Assert(condition=False, data=[x])
            return x + 1

        return tf.cond(tf.constant(True), taken, lambda: x)

    assert Traced(function, x=np.float32(1)).rewrite("default").ops["If"]


def _checked(x):
    with tf.control_dependencies([tf.raw_ops.Assert(condition=x < 0, data=[x])]):
        return x + 1


def _checked_in_a_v1_loop(x):
    with v1_control_flow():
        return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, _checked(y)), [0, x])[1]


def _loop_that_carries(limit):
    def loop(x, unread):
        return tf.while_loop(lambda i, y, z: i < limit, lambda i, y, z: (i + 1, -y, z), [0, x, unread])[1]

    return loop


def _loops_with_one_condition(x, unread):
    swapped = tf.while_loop(lambda i, y, z: i < 2, lambda i, y, z: (i + 1, z, y), [0, x, x])[1]
    return _loop_that_carries(2)(swapped, unread)


IGNORING = {
    "loops with one condition": _loops_with_one_condition,
    "loop never entered": _loop_that_carries(0),
    "loop": _loop_that_carries(2),
    "constant branch": lambda x, z: tf.cond(tf.constant(True), lambda: (-x, z), lambda: (x, z))[0],
    "branch": lambda x, z: tf.cond(x > 0, lambda: (-x, z), lambda: (x, z))[0],
}


@pytest.mark.parametrize("pipeline", [RESOLVE, "default", "default,defer-checks"])
@pytest.mark.parametrize("checked", [_checked, _checked_in_a_v1_loop])
@pytest.mark.parametrize("ignoring", IGNORING)
def test_a_check_that_only_an_unread_operand_waits_for_does_not_start_to_raise(ignoring, checked, pipeline):
    graph = Traced(lambda x: IGNORING[ignoring](x, checked(x)), x=np.float32(1))
    (result,) = graph.run(graph.rewrite(pipeline).model)
    assert abs(result) == 1


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("pipeline", ["default", "defer-checks"])
def test_a_check_that_only_an_unread_result_waits_for_does_not_start_to_raise(is_constant, pipeline):
    def function(x):
        return tf.cond(
            tf.constant(True) if is_constant else x > 0, lambda: (-x, _checked(x)), lambda: (x, x)
        )[0]

    graph = Traced(function, x=np.float32(1))
    assert graph.run(graph.rewrite(pipeline).model) == [-1]


@pytest.mark.parametrize("is_awaited", [True, False])
@pytest.mark.parametrize("pipeline", ["default", "default,defer-checks"])
def test_an_edge_from_a_loop_decides_whether_an_unread_variable_is_checked(is_awaited, pipeline):
    def function(x):
        y = _loop_that_carries(2)(x, _checked(x))
        with tf.control_dependencies([y.op.inputs[0].op] * is_awaited):
            two = tf.constant(2.0)
        # Folding this leaves an edge to the loop's result.
        return y * two + tf.zeros_like(y)

    graph = Traced(function, x=np.float32(1))
    model = graph.load()
    passes.Pipeline.parse(pipeline).run(model)
    for each in (None, model):
        with pytest.raises(tf.errors.InvalidArgumentError) if is_awaited else contextlib.nullcontext():
            assert graph.run(each) == [2]
