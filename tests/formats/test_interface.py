import numpy as np
import tensorflow as tf

import passes
from passes.formats import graph_def_bytes, origin_of
from passes.ir import ShapeAttr
from tests.formats.models import WIDTH, X, v1, v1_graph, weight
from tests.graphs import run, v1_control_flow


def test_inferred_ends_leave_out_what_is_no_result():
    with v1_control_flow(), v1_graph() as (session, x):
        v1.placeholder(tf.int32, name="unused")
        y = tf.cond(x[0, 0] > 0, lambda: x @ v1.get_variable("w", initializer=weight()), lambda: x)
        tf.identity(tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * 2), (0, y))[1], "y")
        tf.math.top_k(x, name="best")
        v1.train.Saver()
        model = passes.load(session.graph_def)
    signature = model.signatures["serving_default"]
    assert signature.inputs == {"x": "x:0"}
    assert signature.outputs == {"y": "y:0", "best": "best:0", "best:1": "best:1"}
    assert origin_of(model).inferred_inputs and origin_of(model).inferred_outputs


def test_a_given_input_becomes_a_placeholder_unless_it_has_siblings():
    with v1_graph() as (session, x):
        tf.add(tf.nn.relu(x, "hidden"), tf.split(x, 2, name="halves")[1], "y")
        model = passes.load(session.graph_def, inputs="hidden, halves:1", outputs="y")
    hidden = model.graph.node("hidden")
    assert (hidden.op, hidden.attrs["shape"]) == ("Placeholder", ShapeAttr((None, WIDTH)))
    assert model.graph.node("halves").op == "_Fed"
    assert not origin_of(model).inferred_inputs
    np.testing.assert_array_equal(
        run(graph_def_bytes(model), ["y:0"], {"hidden:0": X, "halves:1": X})[0], 2 * X
    )


def test_only_the_initializers_that_the_outputs_need_are_kept():
    with v1_graph() as (session, x):
        used, _ = (v1.Variable(1.0, name=name) for name in ("used", "unused"))
        tf.multiply(x, used, "y")
        v1.train.Saver()
        model = passes.load(session.graph_def, outputs="y")
    assert model.graph.targets == ("used/Assign",)


def test_an_op_without_a_result_can_be_an_output():
    with v1_graph() as (session, x):
        tf.group(tf.nn.relu(x), name="step")
        graph = passes.load(session.graph_def, outputs="step").graph
    assert (graph.inputs, graph.outputs, graph.targets) == (("x:0",), (), ("step",))
