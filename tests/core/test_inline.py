import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.python.framework.function import Defun

import passes
from tests.graphs import Traced, assert_same, v1_control_flow

X = np.float32([1, 2, 3])
CLEAN = "inline,repeat(remove-identities,simplify-control,prune)"


def function(body, **options):
    return tf.function(body, autograph=False, **options)


def calls(result):
    return result.ops["PartitionedCall"] + result.ops["StatefulPartitionedCall"]


def test_nested_calls_leave_only_their_arithmetic():
    inner = function(lambda x: (x * x, -x))
    outer = function(lambda x: tf.add(*inner(x)))
    result = Traced(lambda x: outer(outer(x)), x=X).rewrite(CLEAN)
    assert +result.ops == {"Placeholder": 1, "Mul": 2, "Neg": 2, "AddV2": 2}
    assert not result.model.functions


def test_a_call_by_op_name_is_inlined():
    double = Defun(tf.float32, func_name="Twice")(lambda x: x + x)
    assert not Traced(lambda x: double(x), x=X).rewrite(CLEAN).model.functions


def test_a_fetched_call_keeps_its_name_and_outputs():
    graph = Traced(lambda x: function(lambda x: (x + 1, x))(x), x=X)
    graph.outputs = ["PartitionedCall:1", "PartitionedCall:0"]
    assert calls(graph.rewrite(CLEAN)) == 0


def test_an_assert_that_no_result_reads_still_runs():
    @function
    def checked(x):
        tf.raw_ops.Assert(condition=tf.reduce_all(x > 0), data=[x])
        return tf.constant(1.0)

    graph = Traced(lambda x: checked(x), x=X)
    result = graph.rewrite(CLEAN)
    assert calls(result) == 0
    with pytest.raises(tf.errors.InvalidArgumentError):
        graph.run(result.model, x=-X)


@given(st.lists(st.sampled_from(["add", "double", "read"]), max_size=5))
def test_effects_keep_their_order(steps):
    def program(x):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[3], shared_name="v")

        def read(handle):
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

        def write(handle, value):
            tf.raw_ops.AssignVariableOp(resource=handle, value=value)
            return value

        bodies = {
            "add": lambda h: write(h, read(h) + 1),
            "double": lambda h: write(h, read(h) * 2),
            "read": read,
        }
        results = [function(write)(handle, x)]
        for step in [*steps, "read"]:
            with tf.control_dependencies([results[-1].op]):
                results.append(function(bodies[step])(handle))
        return results

    assert calls(Traced(program, x=X).rewrite(CLEAN)) == 0


@pytest.mark.parametrize("taken", [True, False])
def test_a_body_that_ignores_its_input_is_dead_with_it(taken):
    def branches(x, p):
        false, true = tf.raw_ops.Switch(data=x, pred=p)
        sides = [function(lambda _: tf.constant(1))(true), function(lambda _: tf.constant(2))(false)]
        return tf.raw_ops.Merge(inputs=sides).output

    graph = Traced(branches, x=X, p=taken)
    model = graph.load()
    passes.Pipeline.parse(CLEAN).run(model)
    assert not model.functions
    assert graph.run(model) == [1 if taken else 2]


def test_a_body_joins_the_loop_frame_of_its_call():
    step = function(lambda x: x * 2 + 1)
    with v1_control_flow():
        graph = Traced(
            lambda x: tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, step(y)), [0, x]), x=X
        )
    assert calls(graph.rewrite(CLEAN)) == 0


def test_each_copy_of_a_loop_gets_its_own_frame():
    with v1_control_flow():
        loop = Defun(tf.float32, func_name="Loop")(
            lambda x: tf.while_loop(lambda y: y < 50, lambda y: [y * 3], [x])
        )
        graph = Traced(lambda x: loop(loop(x) - 60), x=np.float32(1))
    result = graph.rewrite(CLEAN)
    assert len({node.attr("frame_name") for node in result.model.graph.find("Enter")}) == 2


def test_the_body_runs_on_the_device_of_the_call():
    body = function(tf.exp).get_concrete_function(tf.TensorSpec([3]))

    def placed(x):
        with tf.device("/device:CPU:0"):
            return body(x)

    (node,) = Traced(placed, x=X).rewrite("inline,prune").model.graph.find("Exp")
    assert node.device == "/device:CPU:0"


def test_noinline_holds_unless_forced():
    graph = Traced(lambda x: function(tf.exp, experimental_attributes={"_noinline": True})(x), x=X)
    assert graph.rewrite("inline").declined == {"inline: the function asks to stay": 1}
    assert calls(graph.rewrite("inline{force=true}")) == 0


def test_of_compiled_functions_only_a_lone_convolution_is_inlined():
    grouped = function(lambda x: tf.nn.conv2d(x, tf.ones([2, 2, 1, 4]), 1, "SAME"), jit_compile=True)
    other = function(lambda x: x * x + 1, jit_compile=True)
    result = Traced(lambda x: other(grouped(x)), x=np.ones([1, 3, 3, 2], np.float32)).rewrite(CLEAN)
    assert calls(result) == 1
    assert result.model.graph.find("Conv2D")


@pytest.mark.parametrize(("key", "value"), [("_graphpass_version", 1), ("_tpu_replicate", b"cluster")])
def test_engines_and_tpu_calls_stay(key, value):
    model = Traced(lambda x: function(tf.exp)(x), x=X).load()
    model.graph.node("PartitionedCall").set_attr(key, value)
    passes.Pipeline.parse("inline{force=true}").run(model)
    assert model.graph.find("PartitionedCall")


def test_a_recursive_function_stays():
    model = Traced(lambda x: function(tf.exp)(x), x=X).load()
    (body,) = model.functions.values()
    body.rewrite(body.find("Exp")[0], body.name, body.arguments)
    (record,) = passes.Pipeline.parse("inline").run(model).passes
    assert not record.changed
    assert list(record.declined) == ["inline: the function is recursive"]


def test_growth_is_bounded():
    def doubled(inner):
        return function(lambda x: inner(inner(x)))

    body = function(tf.sin)
    for _ in range(12):
        body = doubled(body)
    graph = Traced(lambda x: body(x), x=X)
    model = graph.load()
    passes.Pipeline.parse("inline{max-nodes=100},prune").run(model)
    assert model.node_count < 600


def test_calls_that_share_a_seeded_generator_stay():
    draw = function(lambda: tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32, seed=1, seed2=2))

    def twice():
        with tf.control_dependencies([first := draw()]):
            return first, draw()

    assert calls(Traced(twice).rewrite("inline,prune")) == 2
    assert calls(Traced(lambda: draw()).rewrite("inline,prune")) == 0


def test_an_endpoint_keeps_its_one_body():
    helper = function(tf.exp)
    serve = function(lambda x: helper(x) + 1)
    graph = Traced(lambda x: function(lambda x: serve(x))(x), x=X)
    model = graph.load()
    _, body, wrapper = model.reachable_functions(model.graph.node("PartitionedCall").callees)
    model.endpoints = {body: [], wrapper: []}
    passes.Pipeline.parse(CLEAN).run(model)
    assert {each.name: len(each.find("Exp")) for each in model.graphs} == {"": 0, body: 1, wrapper: 0}
    assert_same(graph.run(model), graph.run())
