import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import passes
import passes.trt
from passes.ir import Signature
from passes.ir.semantics import CONTROL_FLOW
from passes.testing.backend import InterpreterBackend
from tests.graphs import Traced, assert_same, v1_control_flow

RAISE = "raise-control-flow"
X = np.float32([[1, -2], [0.5, 3], [-1, 0.25]])
WEIGHTS = np.float32([[0.5, -0.25], [0.125, 1]])
v1 = tf.compat.v1


def traced(function, shapes=None, **inputs):
    with v1_control_flow():
        return Traced(function, shapes, **(inputs or {"x": X}))


def leftovers(result):
    return {op for op in +result.ops if op in CONTROL_FLOW or op.startswith("TensorArray")}


def rnn(x, lengths=None):
    """The graph of `dynamic_rnn`, for a time-major input."""
    steps, zeros = tf.shape(x)[0], tf.zeros([tf.shape(x)[1], 2])
    inputs, outputs = tf.TensorArray(x.dtype, steps).unstack(x), tf.TensorArray(x.dtype, steps)
    bound = tf.minimum(steps, tf.maximum(1, steps if lengths is None else tf.reduce_max(lengths)))

    def step(time, outputs, state):
        output = new = tf.tanh(tf.concat([inputs.read(time), state], 1) @ np.vstack([WEIGHTS, -WEIGHTS]))
        if lengths is not None:
            output, new = v1.where(time >= lengths, zeros, output), v1.where(time >= lengths, state, new)
        return time + 1, outputs.write(time, output), new

    _, outputs, state = tf.while_loop(
        lambda t, *_: t < bound, step, (0, outputs, zeros), maximum_iterations=steps
    )
    return outputs.stack(), state


def bidirectional(x, lengths):
    forwards, _ = rnn(x, lengths)
    backwards, state = rnn(tf.reverse_sequence(forwards, lengths, 0, 1), lengths)
    return tf.concat([forwards, tf.reverse_sequence(backwards, lengths, 0, 1)], 2), state


def appending(x):
    def step(i, rows):
        return i + 1, rows.write(i, x[i] * 2)

    rows = tf.TensorArray(x.dtype, 0, dynamic_size=True)
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, [0, rows])[1].concat()


MODELS = {
    "stacked": lambda x: rnn(rnn(x)[0]),
    "bidirectional": bidirectional,
    "scan": lambda x: tf.scan(lambda total, row: total * 0.5 + row, x, reverse=True),
    "two inputs": lambda x, lengths: tf.map_fn(
        lambda pair: pair[0] * tf.cast(pair[1], tf.float32),
        (tf.transpose(x, [1, 0, 2]), lengths),
        fn_output_signature=tf.float32,
    ),
    "nested": lambda x: tf.map_fn(
        lambda rows: tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * 2, lambda: -row), rows), x
    ),
    "appending": appending,
}


@pytest.mark.parametrize("name", MODELS)
def test_models_become_one_engine(name, tmp_path):
    feeds = {"x": np.stack([X, -X, X * 2, X[::-1]]), "lengths": np.int32([3, 1, 2])}
    if name not in ("bidirectional", "two inputs"):
        del feeds["lengths"]
    graph = traced(MODELS[name], {"x": [None, None, 2], "lengths": [None]}, **feeds)
    assert not leftovers(graph.rewrite(RAISE))
    pipeline = f"default,{RAISE},default"
    report = passes.trt.convert(
        model := graph.load(), pipeline=pipeline, require_full=True, shapes=_ranges(feeds)
    )
    assert len(report.engines) == 1
    model.save(tmp_path / "model.pb")
    served = passes.trt.load(tmp_path / "model.pb", strict=True, backend=InterpreterBackend())
    outputs = served.signatures["serving_default"](**feeds)
    for index, want in enumerate(graph.run()):
        assert_same(outputs[f"out{index}"], want, rtol=1e-5, atol=1e-6)


def _ranges(feeds):
    return {name: [((1,) * (a.ndim - 1 or 1) + a.shape[2:], a.shape, a.shape)] for name, a in feeds.items()}


def nest(draw, x, depth):
    """Something of the shape of `x`, computed through loops and conditionals."""
    kind = draw(
        st.sampled_from(
            ["plain", "cond", "same_cond", "while", "map", "fold", "chain"] if depth else ["plain"]
        )
    )

    def inner(y):
        return nest(draw, y, depth - 1)

    if kind == "cond":
        pair = tf.cond(
            tf.reduce_sum(x) > draw(st.integers(-2, 2)), lambda: (inner(x), x), lambda: (-x, inner(x))
        )
        return pair[0] - pair[1] * 0.5
    if kind == "same_cond":
        flag = v1.get_default_graph().get_tensor_by_name("flag:0")
        return tf.cond(flag, lambda: inner(x * 2), lambda: inner(x))
    if kind == "while":
        trips = draw(st.integers(0, 2))
        return tf.while_loop(lambda i, _: i < trips, lambda i, y: (i + 1, inner(y) + x * 2), [0, x])[1]
    if kind == "map":
        return tf.map_fn(inner, tf.stack([x, -x]))[draw(st.integers(0, 1))]
    if kind == "fold":
        return tf.foldl(lambda total, row: inner(total) + row, tf.stack([x, x * 2]), x)
    return inner(inner(x)) if kind == "chain" else x * draw(st.sampled_from([2.0, -0.5])) + 1


@settings(max_examples=15)
@given(st.data(), st.sampled_from([RAISE, f"default,{RAISE}"]), st.booleans())
def test_nested_control_flow_keeps_its_results(data, pipeline, flag):
    graph = traced(lambda x, flag: nest(data.draw, x, 3), {"x": [None, 2]}, x=X, flag=flag)
    result = graph.rewrite(pipeline, rtol=1e-5)
    assert not leftovers(result)
    assert_same(graph.run(result.model, x=-X, flag=not flag)[0], graph.run(x=-X, flag=not flag)[0], rtol=1e-5)


@pytest.mark.parametrize("is_uniform", [True, False])
def test_every_op_of_a_tensor_array(is_uniform):
    def arrays(x):
        def new(size):
            return tf.TensorArray(x.dtype, size, infer_shape=is_uniform, clear_after_read=False)

        scattered = new(4).scatter([2, 0, 3], x)
        whole = scattered if is_uniform else scattered.write(1, x[0, :1])
        pieces = new(2).split(tf.concat([x, x], 0), [3, 3] if is_uniform else [1, 5])
        return whole.concat(), whole.gather([3, 0]), new(5).unstack(x).size(), pieces.read(1)

    assert not leftovers(traced(arrays).rewrite(RAISE))


def test_checks_still_raise_only_in_the_branch_taken():
    def checked(x):
        def step(i, y):
            with tf.control_dependencies([tf.Assert(y[0, 0] < 3, ["too large"])]):
                return i + 1, y + 1

        return tf.cond(x[0, 1] < 0, lambda: tf.while_loop(lambda i, _: i < 2, step, [0, x])[1], lambda: x)

    graph = traced(checked)
    result = graph.rewrite(RAISE)
    assert (leftovers(result), result.ops["While"]) == (set(), 1)
    graph.run(result.model, x=X + 9)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        graph.run(result.model, x=X * 2)


def test_merges_of_one_scope_that_wait_for_each_other_get_an_if_each():
    def twice(x):
        predicate = x[0, 0] > 0
        for _ in range(2):
            false, true = tf.raw_ops.Switch(data=x, pred=predicate)
            x, _ = tf.raw_ops.Merge(inputs=[-false, true * 2])
        return x

    assert traced(twice).rewrite(RAISE).ops["StatelessIf"] == 2


def _with_reference(x):
    total = v1.Variable(X, use_resource=False)
    return tf.cond(x[0, 0] > 0, lambda: v1.assign(total, x) + 1, lambda: x)


def _with_index(x):
    return tf.raw_ops.Merge(inputs=tf.raw_ops.Switch(data=x, pred=x[0, 0] > 0))


def _with_two_predicates(x):
    sides = [tf.raw_ops.Switch(data=x, pred=x[0, at] > 0)[1] for at in (0, 1)]
    return tf.raw_ops.Merge(inputs=sides)[0]


def _with_stale_flow(x):
    array = tf.TensorArray(x.dtype, 1, element_shape=x.shape)
    with tf.control_dependencies([array.write(0, x).flow]):
        return array.read(0)


def _with_uncarried_flow(x):
    array = tf.TensorArray(x.dtype, 3, element_shape=[2])

    def step(i, flow):
        with tf.control_dependencies([flow]):
            return i + 1, array.write(i, x[i]).flow

    _, flow = tf.while_loop(lambda i, _: i < 3, step, [0, array.flow])
    return tf.raw_ops.TensorArrayReadV3(handle=array.handle, index=0, flow_in=flow, dtype=x.dtype)


DECLINED = [
    (_with_reference, "conditional: it uses a reference variable"),
    (_with_index, "conditional: the index that a Merge gives is needed"),
    (_with_two_predicates, "conditional: its Merge does not join the two sides of one predicate"),
    (_with_stale_flow, "tensor_array: a write reaches a reader by other means than the flow"),
    (_with_uncarried_flow, "tensor_array: a write reaches a reader by other means than the flow"),
    (
        lambda x: tf.gradients(tf.map_fn(tf.square, x), x),
        "tensor_array: its handle or its flow has other uses, as in a gradient",
    ),
]


@pytest.mark.parametrize(("function", "reason"), DECLINED)
def test_declines(function, reason):
    assert reason in traced(function).rewrite(RAISE).declined


@pytest.mark.parametrize(
    ("inputs", "reason"), [({"x": "x:0"}, "a signature needs only part of it"), (None, None)]
)
def test_a_loop_stays_if_a_signature_could_not_feed_it(inputs, reason):
    def two_sums(x, y):
        return tf.while_loop(lambda i, *_: i < 2, lambda i, a, b: (i + 1, a + x, b + y), [0, x, y])[1:]

    model, both = traced(two_sums, x=X, y=-X).load(), {"x": "x:0", "y": "y:0"}
    model.signatures = {
        "a": Signature(inputs or both, {"a": "out0:0"}),
        "b": Signature(both, {"b": "out1:0"}),
    }
    (record,) = passes.Pipeline.parse(RAISE).run(model).passes
    assert (list(record.declined), bool(record.fired)) == ([f"loop: {reason}"] if reason else [], not reason)
