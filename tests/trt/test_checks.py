"""A check cuts no engine, and still rejects what it did: in stock TensorFlow, and served without it."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import passes
from bindings import tensorflow
from passes.testing.backend import InterpreterBackend
from passes.trt.engines import build
from passes.trt.serving.host_steps import CheckError
from passes.verify.native import fetch
from tests.graphs import Traced, v1_control_flow

TABLE = np.linspace(-1, 1, 20, dtype=np.float32).reshape(5, 4)
IDS, X = np.int32([[1, 4], [0, 2]]), np.float32([[1, 2, 3, 4], [2, 1, 1, 3]])
SHAPES = {"x": [None, 4], "ids": [None, None]}


def layer(x):
    return tf.tanh(tf.matmul(x, np.eye(4, dtype=np.float32) * 0.5 + 0.01) + 0.25)


def after(check, x):
    with tf.control_dependencies([check]):
        return tf.identity(x)


def ids_in_range(ids, dtype=tf.int32):
    ids = tf.cast(ids, dtype)
    ids = after(tf.debugging.assert_less(ids, tf.cast(5, dtype), message="told you"), ids)
    return layer(tf.reduce_sum(tf.gather(TABLE, ids), 1))


def positive(x):
    return after(tf.debugging.assert_positive(x, message="told you"), x)


def formatted(x):
    text = tf.strings.join(["I", tf.strings.format("told you {}", x), tf.strings.as_string(x[0, 0])])
    return after(tf.Assert(tf.reduce_all(x > 0), [text]), x)


def few_rows(x):
    hidden = layer(x)
    return layer(after(tf.debugging.assert_less(tf.shape(hidden)[0], 3, message="told you"), hidden))


def in_a_loop(x):
    return layer(
        tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, layer(positive(y))), [0, layer(x)])[1]
    )


def in_an_open_loop(x):
    return layer(tf.while_loop(lambda y: tf.reduce_max(y) < 9, lambda y: [positive(y) * 2], [layer(x)])[0])


def in_a_branch(x):
    hidden = layer(x)
    return layer(tf.cond(tf.reduce_sum(x) < 99, lambda: layer(positive(hidden)), lambda: hidden * 2))


# The function, an input that passes, and one that fails.
CASES = {
    "integer input": (ids_in_range, IDS, IDS + 3),
    "guarded by an If": (lambda ids: ids_in_range(ids, tf.int64), IDS, IDS + 3),
    "float input": (lambda x: layer(positive(x * 2 - 1)), X, -X),
    "activation": (lambda x: layer(positive(layer(x))), X, -X),
    "two activations": (lambda x: layer(positive(layer(positive(layer(x))))), X, -X),
    "formatted message": (lambda x: layer(formatted(layer(x))), X, -X),
    "size": (few_rows, X, np.tile(X, (2, 1))),
    "numerics": (lambda x: layer(tf.debugging.check_numerics(tf.sqrt(layer(x)), "told you")), X, -X),
    "loop": (in_a_loop, X, -X),
    "loop that would never end": (in_an_open_loop, X, -X),
    "branch": (in_a_branch, X, -X),
}


@pytest.fixture(autouse=True)
def quick_builds(monkeypatch):
    monkeypatch.setattr(build, "compile_network", lambda network, settings, profile: b"plan")


@pytest.mark.parametrize(
    ("name", "v1"),
    [*((name, False) for name in CASES), ("guarded by an If", True), ("two activations", True)],
)
def test_a_check_cuts_no_engine_and_still_raises(name, v1, monkeypatch):
    function, good, bad = CASES[name]
    key = "ids" if good is IDS else "x"
    with v1_control_flow() if v1 else contextlib.nullcontext():
        graph = Traced(function, SHAPES, **{key: good})
    report = passes.trt.convert(model := graph.load())
    assert [engine.share > 0.8 for engine in report.engines] == [True]
    (wanted,) = graph.run()
    assert_allclose(graph.run(model)[0], wanted, rtol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="told you"):
        graph.run(model, **{key: bad})

    monkeypatch.setattr(tensorflow, "is_installed", lambda: False)
    signature = passes.trt.load(model, strict=True, backend=InterpreterBackend()).signatures[
        "serving_default"
    ]
    assert signature.needs_tensorflow is None
    for _ in range(2):
        assert_allclose(signature(good)["out0"], wanted, rtol=1e-5)
        with pytest.raises(CheckError, match="told you"):
            signature(bad)


def test_each_signature_of_a_saved_model_makes_its_own_checks(tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([None, None], tf.int32, "ids")]
    module.checked = tf.function(lambda ids: {"y": ids_in_range(ids)}, input_signature=spec)
    module.free = tf.function(lambda ids: {"y": layer(tf.gather(TABLE, ids % 5))}, input_signature=spec)
    tf.saved_model.save(module, str(tmp_path / "in"), {"checked": module.checked, "free": module.free})
    model, bad = passes.load(tmp_path / "in"), tf.constant(IDS + 3)
    for _ in range(2):
        assert len(passes.trt.convert(model).engines) == 2
    model.save(tmp_path / "out")
    stock = tf.saved_model.load(str(tmp_path / "out"))
    served = passes.trt.load(tmp_path / "out", strict=True, backend=InterpreterBackend())
    for loaded in (stock, served):
        assert_allclose(loaded.signatures["free"](ids=bad)["y"], module.free(bad)["y"], 1e-5)
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)told you.*4 7"):
            loaded.signatures["checked"](ids=bad)


def test_two_models_with_different_checks_load_into_one_graph():
    graphs = [
        Traced(lambda ids, dtype=dtype: ids_in_range(ids, dtype), ids=IDS) for dtype in (tf.int32, tf.int64)
    ]
    models = [graph.rewrite("default,defer-checks").model for graph in graphs]
    with tf.Graph().as_default() as both:
        for model in models:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(passes.formats.graph_def_bytes(model)))
    assert len(both.as_graph_def().library.function) == 2


def test_an_effect_still_waits_for_its_check():
    def function(x):
        with tf.control_dependencies([tf.print("passed", positive(layer(x)))]):
            return layer(x * 2)

    model = Traced(function, x=X).rewrite("default,defer-checks").model
    (effect,) = model.graph.find("PrintV2")
    assert [node.op for node in effect.control_inputs] == ["Assert"]


def test_a_check_that_xla_ignores_stays_where_it_is():
    model = Traced(tf.function(lambda x: layer(positive(x)), jit_compile=True), x=X).load()
    assert not passes.Pipeline.parse("defer-checks").run(model).passes[0].fired


ACTIONS = {
    "layer": layer,
    "positive": positive,
    "rows": few_rows,
    "numerics": lambda x: tf.debugging.check_numerics(tf.sqrt(x), "told you"),
    "loop": in_a_loop,
    "negate": tf.negative,
}


@seed(14)
@settings(max_examples=8, deadline=None, database=None)
@given(st.lists(st.sampled_from(list(ACTIONS)), max_size=4))
def test_chains_of_checks_reject_the_same_inputs(steps):
    def function(x):
        for step in steps:
            x = ACTIONS[step](x)
        return x

    def outcome(model, x):
        try:
            return graph.run(model, x=x)[0].round(4).tolist()
        except tf.errors.InvalidArgumentError:
            return "rejected"

    graph = Traced(function, SHAPES, x=X)
    passes.Pipeline.parse("default,defer-checks").run(model := graph.load())
    for x in (X, -X, np.tile(X, (2, 1))):
        assert outcome(model, x) == outcome(None, x)


def test_a_check_that_tensorflow_prunes_from_a_branch_does_not_start_to_raise():
    def unawaited(x):
        tf.raw_ops.Assert(condition=tf.reduce_max(x) < 0, data=[x])
        return x + 1

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, X.shape, "x")
        tf.identity(tf.cond(tf.reduce_max(x) > 0, lambda: unawaited(x), lambda: x), "y")
    model = passes.load(graph.as_graph_def(), inputs=["x"], outputs=["y"])
    for pipeline in ("", "defer-checks"):
        passes.Pipeline(pipeline).run(model)
        assert_allclose(fetch(model, {"x:0": X}, ["y:0"])["y:0"], X + 1)


@pytest.mark.parametrize("is_read", [False, True])
def test_a_check_on_a_loop_variable_raises_only_if_tensorflow_runs_it(is_read):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, X.shape, "x")
        variables = 0, layer(x), after(tf.Assert(x[0, 0] < 0, ["told you"]), x)
        results = tf.while_loop(lambda i, a, b: i < 2, lambda i, a, b: (i + 1, layer(a), b * 2), variables)
        tf.identity(results[1 + is_read], "y")
    original, optimized, converted = (
        passes.load(graph.as_graph_def(), inputs=["x"], outputs=["y"]) for _ in range(3)
    )
    passes.Pipeline("default").run(optimized)
    assert passes.trt.convert(converted).engines
    wanted, *others = (fetch(model, {"x:0": X}, ["y:0"]) for model in (original, optimized, converted))
    for result in (wanted, *others):
        if is_read:
            assert "told you" in str(result)
        else:
            assert_allclose(result["y:0"], wanted["y:0"], rtol=1e-6)
