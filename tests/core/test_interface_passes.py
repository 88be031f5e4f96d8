"""set-shapes, bind-inputs, extract, strip-debug and strip-devices."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given
from hypothesis import strategies as st

import passes
from passes.core.set_shapes import fix_input_shapes
from passes.ir import GraphpassError
from passes.ir.guards import guard_of
from passes.testing import Tolerance, graphs
from passes.verify.native import fetch
from passes.verify.subject import Rejected
from passes.verify.tolerance import difference
from tests.graphs import Traced, assert_same, v1_control_flow

X = np.float32([[1, 2, 3], [4, 5, 6]])
OPEN = {"x": [None, 3]}


def rewritten(graph, pipeline):
    model = graph.load()
    passes.Pipeline.parse(pipeline).run(model)
    return model


def test_a_fixed_shape_reaches_a_function_and_folds():
    size = tf.function(tf.shape, input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    graph = Traced(lambda x: size(x), shapes=OPEN, x=X)
    assert graph.rewrite("set-shapes{inputs=x,shapes=2x?},fold-shapes").ops["Shape"] == 0


def test_a_function_that_also_takes_other_shapes_stays_general():
    size = tf.function(tf.shape, input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    graph = Traced(lambda x: [size(x), size(x[:1])], shapes=OPEN, x=X)
    assert graph.rewrite("set-shapes{inputs=x,shapes=2x3},fold-shapes").ops["Shape"] == 1


def test_a_fed_tensor_becomes_a_placeholder_of_that_shape():
    graph = Traced(lambda x: tf.shape(tf.exp(x, "fed")), shapes=OPEN, x=X)
    graph.feeds["fed:0"] = X[:1]
    model = graph.load()
    fix_input_shapes(model, {"fed": [1, 3]})
    assert model.graph.node("fed").attr("shape").dims == (1, 3)
    assert_same(graph.run(model), graph.run())


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("set-shapes{inputs=x,shapes=2x4}", r"'x' has the shape \[\?,3\], not \[2,4\]"),
        ("set-shapes{inputs=x,shapes=scalar}", r"not \[\]"),
        ("set-shapes{inputs=x,shapes=2by3}", "'2by3' is not a shape"),
        ("set-shapes{inputs=image,shapes=2x3}", "no input 'image'. Its inputs are: x, n"),
        ("set-shapes{inputs=[x,n],shapes=2x3}", "lists 2 names, but 'shapes' lists 1"),
        ("bind-inputs{inputs=n,values=1.5}", "'n' is int32, which cannot hold '1.5'"),
        ("bind-inputs{inputs=n,values=5000000000}", "cannot hold"),
        ("bind-inputs{inputs=n,values=many}", "cannot hold"),
        ("bind-inputs{inputs=x,values=1}", r"'x' has the shape \[\?,3\]"),
        ("extract{outputs=missing}", "no node 'missing'"),
        ("extract{inputs=while/mul}", "inside a loop"),
    ],
)
def test_bad_options_are_refused(pipeline, message):
    def loop(x, n):
        return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * 2), [0, x])

    with v1_control_flow():
        graph = Traced(loop, shapes=OPEN, x=X, n=np.int32(1))
    with pytest.raises(GraphpassError, match=message):
        rewritten(graph, pipeline)


def test_bound_inputs_resolve_their_branches():
    def model(x, training, scale):
        return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * scale)

    with v1_control_flow():
        graph = Traced(model, x=X, training=False, scale=np.float32([2, 2, 2]))
    bound = rewritten(graph, "bind-inputs{inputs=[training,scale],values=[false,2]},default")
    want, graph.feeds = graph.run(), {"x:0": X}
    assert bound.graph.inputs == ("x:0",)
    assert sorted(node.op for node in bound.graph) == ["Const", "Mul", "Placeholder"]
    assert_same(graph.run(bound), want)


def test_extract_cuts_between_tensors():
    def chain(x):
        left, right = tf.split(tf.exp(x, "first"), 2, name="halves")
        return tf.cos(tf.add(tf.sin(left, "sine"), right, "sum"))

    graph = Traced(chain, x=X)
    model = rewritten(graph, "extract{inputs=[sine,halves:1],outputs=sum}")
    assert {node.name: node.op for node in model.graph} == {
        "sine": "Placeholder",
        "halves_1": "Placeholder",
        "sum": "AddV2",
    }
    assert model.graph.node("sine").attr("shape").dims == (1, 3)
    graph.outputs, graph.feeds = ["sum:0"], {"sine:0": X[:1], "halves_1:0": X[1:]}
    assert_same(graph.run(model)[0], X[:1] + X[1:])


@pytest.mark.parametrize("taken", [True, False])
def test_strip_debug_removes_checks_but_not_deadness(taken):
    def checked(x, p):
        false, true = tf.raw_ops.Switch(data=x, pred=p)
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(true > 0), data=[x])]):
            y = tf.debugging.check_numerics(x * 2, "bad")
        return tf.raw_ops.Merge(inputs=[y, false])

    graph = Traced(checked, x=X, p=taken)
    result = graph.rewrite("strip-debug,default")
    assert result.ops["Assert"] == result.ops["CheckNumerics"] == 0
    assert_same(graph.run(result.model, x=-X)[0], -X * (2 if taken else 1))


def test_strip_devices_clears_devices_and_colocations():
    def placed(x):
        with tf.device("/job:worker/device:GPU:3"):
            y = -x
        with tf.compat.v1.colocate_with(y):
            return y * y

    graph = Traced(placed, x=X)
    model = rewritten(graph, "strip-devices")
    assert not any(node.device or "_class" in node.attrs for node in model.graph)
    assert_same(graph.run(model)[0], X * X)


def assert_gives(graph, pipeline, known, wanted):
    """The rewritten graph, fed from `known` what it still takes, gives `wanted`."""
    model = rewritten(graph, pipeline)
    results = fetch(model, {name: known[name] for name in model.graph.inputs}, graph.outputs)
    assert not isinstance(results, Rejected), results
    assert not any(difference(wanted[name], results[name], Tolerance(0)) for name in graph.outputs)
    return model


def accepted(graph, *names):
    results = fetch(graph.load(), graph.feeds[0], [*graph.outputs, *names])
    assume(not isinstance(results, Rejected))
    return results


@given(graphs(special_values=False))
def test_a_bound_input_gives_the_results_of_a_fed_one(graph):
    name, array = list(graph.feeds[0].items())[-1]
    pipeline = f'bind-inputs{{inputs=[{name}],values=["{json.dumps(array.tolist())}"]}},simplify-branches'
    assert name not in assert_gives(graph, pipeline, graph.feeds[0], accepted(graph)).graph.inputs


@given(graphs(), st.data())
def test_an_extracted_graph_gives_the_same_results_from_its_cut(graph, data):
    model = graph.load()
    plain = [node for node in model.graph if len(node.outputs) == 1 and not guard_of(node).matters]
    cut = data.draw(st.sampled_from([node.output.name for node in plain if node.output.dtype.has_numpy]))
    results = accepted(graph, cut)
    assert_gives(graph, f"extract{{inputs=[{cut}]}}", {**graph.feeds[0], **results}, results)


@given(graphs(ops=["Assert", "CheckNumerics"], special_values=False))
def test_stripped_graphs_keep_the_results_for_inputs_that_pass(graph):
    model = assert_gives(graph, "strip-debug,strip-devices", graph.feeds[0], accepted(graph))
    assert not any(each.find("Assert", "CheckNumerics") for each in model.graphs)
