import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import passes
from bindings import grappler as binding
from passes import GraphpassError, Op, grappler, register_pass, rule
from tests.graphs import v1_control_flow
from tests.registry import scratch_registry  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
v1 = tf.compat.v1
X = np.float32([[0.5, -1], [2, 0]])


@pytest.fixture(autouse=True)
def visible_passes(scratch_registry):  # noqa: F811
    register_pass("sin-to-cos")(rule(Op("Sin", "x"))(lambda build, x: build.op("Cos", x)))
    yield
    grappler.disable()


def sine():
    return tf.function(lambda x: tf.sin(x) * 2 + 1)


def assert_is(result, function):
    np.testing.assert_allclose(result, function(X) * 2 + 1, rtol=1e-6)


def test_a_running_function_changes_and_changes_back():
    function = sine()
    assert_is(function(X), np.sin)
    with grappler.enable("sin-to-cos") as activation:
        assert_is(function(X), np.cos)
    assert_is(function(X), np.sin)
    assert [report.fired.total() for report in activation.reports] == [1]


def test_a_second_call_turns_it_off_and_blocks_nest():
    function = sine()
    grappler.enable("sin-to-cos")
    with grappler.enable("cse"):
        assert_is(function(X), np.sin)
    assert_is(function(X), np.cos)
    grappler.disable()
    assert_is(function(X), np.sin)


def test_a_graph_is_rewritten_once_although_grappler_goes_round_twice():
    @register_pass("negate")
    def negate(model):
        for node in model.graph.find("Sin"):
            node.set_input(0, model.graph.add("Neg", node.inputs).output)

    with grappler.enable(negate):
        assert_is(sine()(X), lambda x: np.sin(-x))


def test_a_session_is_rewritten_and_can_still_feed_any_tensor():
    with tf.Graph().as_default(), grappler.enable("default,sin-to-cos"), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2, 2])
        inner = tf.identity(tf.abs(tf.zeros([2, 2])) + tf.zeros_like(x))
        y = tf.sin(inner) * 2 + 1
        assert_is(session.run(y, {inner: X}), np.cos)
        np.testing.assert_allclose(session.run(tf.sin(tf.tanh(-x)), {x: X}), np.cos(np.tanh(-X)), rtol=1e-6)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda model: [][0], r"pass bad: IndexError.*test_grappler.py, line"),
        (lambda model: model.graph.find("Cos")[0].set_inputs([]), "pass bad: it left the graph malformed"),
        (lambda model: model.add_function("f"), "added a function"),
        (lambda model: model.graph.add("Absent", output_types=[]), "this TensorFlow lacks"),
    ],
)
def test_a_failing_pass_leaves_the_graph_as_it_was_and_warns(damage, complaint):
    register_pass("bad")(damage)
    with grappler.enable("sin-to-cos,bad"), pytest.warns(grappler.GrapplerWarning, match=complaint):
        assert_is(sine()(X), np.sin)


def test_new_nodes_get_their_default_attributes():
    register_pass("square")(rule(Op("Sin", "x"))(lambda build, x: build.op("MatMul", x, x)))
    with grappler.enable("square"):
        result = tf.function(lambda x: tf.nn.relu(tf.nn.bias_add(tf.sin(tf.transpose(x)), [1.0, 2.0])))(X)
    np.testing.assert_allclose(result, np.maximum(X.T @ X.T + [1, 2], 0))


def test_a_pass_may_call_tensorflow_and_threads_may_call_at_once():
    inner = []
    register_pass("calls")(lambda model: inner.append(sine()(X)))
    with grappler.enable("calls,sin-to-cos"), ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda function: function(X), [sine() for _ in range(3)]):
            assert_is(result, np.cos)
    assert_is(inner[0], np.sin)


def train_eagerly():
    weights, steps = tf.Variable(X), tf.Variable(0)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [0.1, 0.2]), 0.3)
    closed = tf.function(
        lambda x: x * tf.cast(steps.assign_add(1), tf.float32), experimental_attributes={"_noinline": True}
    )

    @tf.function
    def step(x):
        for index in tf.range(3):
            with tf.GradientTape() as tape:
                y = tf.nn.relu(tf.nn.bias_add(x @ weights, [1.0, 1.0]))
                loss = tf.reduce_mean(tf.cond(index > 0, lambda: y * y, lambda: tf.identity(y)))  # noqa: B023
            weights.assign_sub(tape.gradient(loss, weights) * table.lookup(index))
        closed(x)
        return closed(tf.reshape(tf.reshape(x, [-1]), tf.shape(x)))

    return [step(X), step(X), weights.numpy(), steps.numpy()]


def train_in_a_session():
    with tf.Graph().as_default(), v1_control_flow(), v1.Session() as session:
        x, weights = v1.placeholder(tf.float32, [None, 2]), v1.Variable(X, use_resource=False)
        y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y @ weights)), (0, x))[1]
        step = v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(y * y))
        session.run(v1.global_variables_initializer())
        for _ in range(3):
            session.run(step, {x: X})
        return session.run([weights, y], {x: X})


@pytest.mark.filterwarnings("error::passes.grappler.GrapplerWarning")
@pytest.mark.parametrize("train", [train_eagerly, train_in_a_session])
def test_the_default_pipeline_keeps_training_with_loops_tables_and_calls(train):
    with grappler.enable() as activation:
        results = train()
    assert any(record.changed for report in activation.reports for record in report.passes)
    for got, want in zip(results, train(), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_a_bad_pipeline_is_refused_at_once():
    with pytest.raises(GraphpassError, match="Did you mean 'cse'"):
        passes.grappler.enable("csee")


def test_another_graph_plugin_is_an_error_and_no_abort(monkeypatch):
    monkeypatch.setattr(binding, "plugin", binding.Plugin)
    monkeypatch.setattr(binding, "_other_plugin", lambda: Path("libother.so"))
    with pytest.raises(GraphpassError, match="libother"):
        grappler.enable("cse")
    monkeypatch.undo()


@pytest.mark.skipif(
    os.environ.get("GRAPHPASS_TF217_PYTHON", sys.executable) == sys.executable,
    reason="GRAPHPASS_TF217_PYTHON names no other Python with TensorFlow 2.17",
)
def test_all_of_this_holds_on_tensorflow_2_17():
    command = [os.environ["GRAPHPASS_TF217_PYTHON"], "-m", "pytest", "-q", __file__, "-k", "not 2_17"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
