import networkx
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced, v1_control_flow

X = np.float32([1, 2, 3])


def control_edges(model):
    return {(source.name, node.name) for node in model.graph for source in node.control_inputs}


def after(sources, op, *inputs, name):
    with tf.control_dependencies(sources):
        return op(*inputs, name=name)


def test_edges_from_constants_and_placeholders_go():
    graph = Traced(lambda x, y: after([y, tf.constant(1)], tf.exp, x, name="a"), x=X, y=X)
    assert not control_edges(graph.rewrite("simplify-control").model)


@given(st.lists(st.tuples(st.integers(0, 9), st.sets(st.integers(0, 9), max_size=4)), min_size=1, max_size=9))
def test_exactly_the_implied_edges_go(nodes):
    def program(x):
        values = [tf.sin(x)]
        for data, controls in nodes:
            sources = [values[each % len(values)] for each in sorted(controls)]
            values.append(after(sources, tf.sin, values[data % len(values)], name="n"))
        return values

    graph = Traced(program, x=X)
    before = graph.load()
    essential = networkx.transitive_reduction(networkx.DiGraph(before.graph.to_networkx())).edges
    data = {(value.node.name, node.name) for node in before.graph for value in node.inputs}
    assert control_edges(graph.rewrite("simplify-control").model) == set(essential) - data


@pytest.mark.parametrize("taken", [True, False])
def test_a_merge_implies_neither_of_its_sides(taken):
    def program(x, p):
        false, true = tf.raw_ops.Switch(data=x, pred=p)
        sides = [tf.exp(true, "yes"), tf.sin(false, "no")]
        merged = tf.raw_ops.Merge(inputs=sides).output
        again = [
            after([side], op, merged, name=f"after_{i}")
            for i, (side, op) in enumerate(zip(sides, [tf.cos, tf.tanh]))
        ]
        return tf.raw_ops.Merge(inputs=again)

    assert len(control_edges(Traced(program, x=X, p=taken).rewrite("simplify-control").model)) == 2


def test_a_fed_tensor_does_not_imply_its_producers():
    def program(x):
        checked = tf.debugging.check_numerics(x, "bad", name="check")
        return after([checked], tf.sin, tf.exp(checked, "fed"), name="last")

    graph = Traced(program, x=X)
    graph.feeds["fed:0"] = X
    assert control_edges(graph.rewrite("simplify-control").model) == {("check", "last")}


@pytest.mark.parametrize("taken", [True, False])
def test_a_constant_leaves_its_branch_only_if_its_readers_are_dead_without_it(taken):
    def program(x, p):
        return tf.cond(p, lambda: x * tf.constant(2.0, name="factor"), lambda: tf.constant(X, name="result"))

    with v1_control_flow():
        graph = Traced(program, x=X, p=taken)
    model = graph.rewrite("remove-identities,cse,simplify-control").model
    assert model.graph.node("cond/result").control_inputs


def test_one_operand_of_a_loop_implies_nothing_for_another():
    def program(x):
        with tf.control_dependencies([tf.debugging.check_numerics(x, "awaited")]):
            start, unread = tf.constant(0, name="start"), tf.sin(x)
        return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y), (start, unread))[0]

    model = Traced(program, x=X).rewrite("simplify-control").model
    assert ("CheckNumerics", "start") in control_edges(model)
