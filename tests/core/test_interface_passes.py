"""set-shapes, bind-inputs, extract, strip-debug and strip-devices."""

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.core.set_shapes import fix_input_shapes
from passes.ir import GraphpassError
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
