"""Graphs whose variables an old `freeze_graph` has replaced by constants, and nothing else."""

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.formats import graph_def_bytes, origin_of
from tests.formats.models import WIDTH, X, v1, v1_graph, weight
from tests.graphs import run, v1_control_flow


def badly_frozen(session):
    graph_def = session.graph.as_graph_def()
    values = {variable.op.name: session.run(variable) for variable in v1.global_variables()}
    for node in graph_def.node:
        if node.name in values:
            tensor = tf.make_tensor_proto(values[node.name])
            attrs = {"dtype": {"type": tensor.dtype}, "value": {"tensor": tensor}}
            node.CopyFrom(type(node)(name=node.name, op="Const", attr=attrs))
    return graph_def


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("update", [v1.assign, v1.assign_add, v1.assign_sub, "scatter"])
def test_updates_in_a_branch_and_reads_in_a_loop(use_resource, update):
    with v1_control_flow(), v1_graph() as (session, x):
        training = v1.placeholder(tf.bool, [], "training")
        mean = v1.Variable(weight(shape=[WIDTH]), use_resource=use_resource)

        def train():
            batch = tf.reduce_mean(x, 0)
            step = v1.scatter_add(mean, [0], batch[:1]) if update == "scatter" else update(mean, batch)
            with tf.control_dependencies([step]):
                return tf.identity(batch)

        centered = x - tf.cond(training, train, lambda: tf.identity(mean))
        looped = tf.while_loop(
            lambda i, _: i < 2, lambda i, h: (i + 1, h + tf.gather(mean, i)), [0, centered]
        )
        tf.identity(looped[1], "y")
        session.run(v1.global_variables_initializer())
        graph_def = v1.graph_util.extract_sub_graph(badly_frozen(session), ["y"])
        want = session.run("y:0", {x: X, training: False})
    with pytest.raises(ValueError, match="incompatible with expected"):
        run(graph_def, ["y:0"], {})

    model = passes.load(graph_def)
    assert model.graph.outputs == ("y:0",)
    assert ["update nothing" in note for note in origin_of(model).notes] == [True]
    # As if the variable kept its value.
    trained = want + weight(shape=[WIDTH]) - X.mean(0)
    for pipeline in ("prune", "default"):
        passes.Pipeline.parse(pipeline).run(model)
        for flag, wanted in ((False, want), (True, trained)):
            (got,) = run(graph_def_bytes(model), ["y:0"], {"x:0": X, "training:0": flag})
            np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_an_op_with_no_plain_form_is_named_and_real_variables_are_left_alone():
    with v1_graph() as (session, _):
        v1.count_up_to(v1.Variable(0, use_resource=False), 3, name="count")
        session.run(v1.global_variables_initializer())
        sound, frozen = passes.load(session.graph.as_graph_def()), passes.load(badly_frozen(session))
    assert (origin_of(sound).notes, len(sound.graph.find("Assign"))) == ([], 1)
    assert "cannot import a graph that keeps 'count'" in origin_of(frozen).notes[-1]
