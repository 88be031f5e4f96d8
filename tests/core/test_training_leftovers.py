"""fold-defaults, remove-dropout, remove-dead-state, and the hint for flags that are fed."""

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.core._flags import binding_for_inference
from tests.core.rule_tables import SPECIAL, numbers, table
from tests.graphs import Traced, assert_same, v1_control_flow

v1 = tf.compat.v1
X = numbers(2, 3)


def flagged(x, name="is_training"):
    return tf.cond(v1.placeholder_with_default(False, [], name), lambda: x * 2, lambda: tf.abs(x))


def test_an_unfed_default_is_folded_and_its_name_goes():
    with v1_control_flow():
        result = Traced(flagged, x=X).rewrite("default")
    assert result.ops == {"Placeholder": 1, "Abs": 1}
    assert "is_training" not in result.model.graph
    assert any("'is_training'" in note for record in result.report.passes for note in record.notes)


def test_a_default_that_is_an_input_or_feeds_no_output_stays():
    graph = Traced(
        lambda x: (flagged(x), v1.assert_equal(v1.placeholder_with_default(1, [], "n"), 1, name="t"))[0], x=X
    )
    target = next(node.name for node in graph.graph_def.node if node.op == "Assert")
    model = passes.load(graph.graph_def, inputs=["x", "is_training"], outputs=["out0", target])
    assert passes.Pipeline("default").run(model).ops_after["PlaceholderWithDefault"] == 2
    assert_same(graph.run(model, is_training=True)[0], X * 2)


def test_an_unfed_default_can_be_bound():
    graph = Traced(flagged, x=X)
    model = graph.load()
    passes.Pipeline.parse("bind-inputs{inputs=[is_training],values=[true]},default").run(model)
    assert_same(graph.run(model)[0], X * 2)


def old_dropout(x, keep, shape=None):
    noise = tf.random.uniform(tf.shape(x) if shape is None else shape, dtype=x.dtype) * 1 + 0
    return x / keep * tf.floor(keep + noise)


def stateless_noise(x):
    return tf.random.stateless_uniform(tf.shape(x), tf.shape(x)[:2])


KEEPING = [
    ("floor", lambda x: old_dropout(x, 1.0)),
    ("noise shape", lambda x: old_dropout(x, 1.0, [1, 1])),
    ("half", lambda x: old_dropout(tf.cast(x, tf.float16), 1.0)),
    ("cast", lambda x: x * tf.cast(tf.random.uniform(tf.shape(x)) >= 0.0, x.dtype)),
    ("select", lambda x: tf.nn.dropout(x, tf.constant(1.0) - 1)),
    ("less", lambda x: tf.where(stateless_noise(x) < 1.0, x, 0)),
    ("stateless", lambda x: tf.nn.experimental.stateless_dropout(x, tf.constant(1.0) - 1, [1, 2])),
    ("in a function", lambda x: tf.function(old_dropout, autograph=False)(x, tf.constant(1.0))),
]


@table(*KEEPING)
@pytest.mark.parametrize("shape", [[None, 3], None])
def test_dropout_that_keeps_everything_goes(label, function, shape):
    ops = Traced(function, {"x": shape}, x=SPECIAL).rewrite("default").ops
    assert not any("Random" in op for op in ops)
    if shape or label != "noise shape":
        assert set(ops) <= {"Placeholder", "Identity", "Cast"}


@table(
    ("almost all", lambda x: old_dropout(x, np.nextafter(np.float32(1), 0, dtype=np.float32))),
    ("a draw of zero", lambda x: tf.where(stateless_noise(x) > 0.0, x, 0)),
    ("rounded up to one", lambda x: tf.floor(tf.cast(stateless_noise(x), tf.float16))),
    ("read twice", lambda x: (tf.floor(1 + (noise := stateless_noise(x))), noise)),
    ("another rate for each column", lambda x: stateless_noise(x) >= [0.0, 0.0, 0.5]),
)
def test_a_mask_that_depends_on_the_draw_stays(label, function):
    assert not passes.Pipeline("default").run(Traced(function, x=X).load()).fired["fold_constant_mask"]


@pytest.mark.parametrize(
    ("function", "flag", "expected"),
    [
        (lambda x, p: old_dropout(x, p), np.float32(1), "1.0"),
        (lambda x, p: tf.nn.dropout(x, 1 - p), np.float32(1), "1.0"),
        (lambda x, p: tf.function(tf.nn.dropout, autograph=False)(x, p), np.float32(0), "0.0"),
        (lambda x, p: x / p, np.float32(1), None),
        (lambda x, p: tf.cond(p, lambda: x, lambda: -x), True, None),
        (lambda x, training: tf.cond(~training, lambda: x, lambda: -x), False, "false"),
        (lambda x, is_test: tf.where(is_test, x, -x), True, "true"),
    ],
)
def test_the_suggested_binding_is_the_one_for_inference(function, flag, expected):
    name = function.__code__.co_varnames[1]
    graph = Traced(function, x=X, **{name: flag})
    binding = binding_for_inference(graph.load())
    assert binding == (expected and f"bind-inputs{{inputs=[{name}],values=[{expected}]}}")
    if binding:
        model = graph.load()
        assert set(passes.Pipeline.parse(f"{binding},default").run(model).ops_after) <= {
            "Placeholder",
            "Identity",
        }


def optimized_module(tmp_path, name, function):
    module = tf.Module()
    module.state = tf.Variable([7, 0], dtype=tf.int64, name=name)
    module.f = tf.function(lambda x: function(module.state, x), [tf.TensorSpec([2, 3])], autograph=False)
    tf.saved_model.save(module, tmp_path / "source", module.f)
    model = passes.load(tmp_path / "source")
    passes.Pipeline("default").run(model)
    model.save(tmp_path / "result")
    before, after = (tf.saved_model.load(tmp_path / each) for each in ("source", "result"))
    for _ in range(2):
        assert_same(after.f(X), before.f(X))
    return model, after


def advance(state):
    seed = state.read_value()
    state.assign(tf.add(seed, [0, 1]))
    return seed


def advanced_in_a_loop(state, x):
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (advance(state), (i + 1, y * 2))[1], (0, x))[1]


@table(
    ("unread", lambda state, x: (advance(state), x * 2)[1]),
    ("in a loop", advanced_in_a_loop),
    (
        "seeds idle dropout",
        lambda state, x: tf.nn.experimental.stateless_dropout(x, tf.constant(1.0) - 1, advance(state)),
    ),
)
def test_a_dead_seed_counter_is_frozen(tmp_path, label, function):
    model, _ = optimized_module(tmp_path, "seed_generator_state", function)
    assert not model.variables


@table(
    ("seeds dropout", lambda state, x: tf.nn.experimental.stateless_dropout(x, 0.5, advance(state))),
    ("chooses a branch", lambda state, x: tf.cond(advance(state)[1] > 0, lambda: x, lambda: -x)),
)
def test_a_counter_that_an_output_observes_stays(tmp_path, label, function):
    model, _ = optimized_module(tmp_path, "seed_generator_state", function)
    assert list(model.variables) == ["seed_generator_state"]


def test_a_counter_that_python_can_read_goes_on_counting(tmp_path):
    _, loaded = optimized_module(tmp_path, "calls", lambda state, x: (advance(state), x * 2)[1])
    assert loaded.state.numpy().tolist() == [7, 2]


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("is_conditional", [False, True])
def test_moving_averages_freeze_once_their_updates_are_dead(tmp_path, use_resource, is_conditional):
    with tf.Graph().as_default(), v1_control_flow(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2, 3], "x")
        average = v1.Variable(numbers(3), use_resource=use_resource)

        def from_the_batch():
            mean = tf.reduce_mean(x, 0)
            with tf.control_dependencies([v1.assign_sub(average, (average - mean) * 0.1)]):
                return tf.identity(mean)

        flag = v1.placeholder_with_default(False, [])
        y = x - (tf.cond(flag, from_the_batch, lambda: average * 1) if is_conditional else from_the_batch())
        session.run(average.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "source"), {"x": x}, {"y": y})
        expected = session.run(y, {x: X})
    model = passes.load(tmp_path / "source")
    passes.Pipeline("default").run(model)
    assert not model.variables
    model.save(tmp_path / "result")
    assert_same(tf.saved_model.load(tmp_path / "result").signatures["serving_default"](x=X)["y"], expected)
