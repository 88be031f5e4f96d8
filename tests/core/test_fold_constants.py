import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import passes
from passes.formats import graph_def_bytes
from tests.graphs import Traced, v1_control_flow

X = np.float32([1, 2, 3])
WEIGHTS = np.random.default_rng(0).normal(size=(300, 400)).astype(np.float32)


def fold(function, pipeline="fold-constants", rtol=0.0, **inputs):
    return Traced(function, **(inputs or {"x": X})).rewrite(pipeline, rtol)


def folded_without_running(function):
    traced = Traced(function, x=X)
    model = traced.load()
    return traced, model, passes.Pipeline.parse("fold-constants").run(model)


STEPS = [
    lambda c: c * 3 - 1,
    lambda c: tf.transpose(c),
    lambda c: tf.concat([c, c[::-1]], 0),
    lambda c: tf.cast(tf.cast(c, tf.int64) // 2, c.dtype),
    lambda c: tf.where(c > 0, c, -c),
    lambda c: tf.stack(tf.unstack(c)[:2], 1),
    lambda c: tf.identity_n([c, c])[1],
    lambda c: tf.fill(tf.shape(c, out_type=tf.int64), c[0, 0]),
    lambda c: tf.pad(c, [[1, 0], [0, 1]]),
]


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=6), st.sampled_from([np.int32, np.float32]))
def test_generated_chains_fold_entirely(steps, dtype):
    def function(x):
        c = tf.constant(np.array([[1.5, -2, 0], [7, -8.25, 3]], dtype))
        return x, [c := step(c) for step in steps]

    assert set(fold(function).ops) <= {"Const", "Identity", "Placeholder"}


def test_outputs_of_one_op_fold_together():
    result = fold(lambda x: [x + part for part in tf.split(tf.range(9.0), 3)[1:]])
    assert result.ops == {"Placeholder": 1, "Const": 2, "AddV2": 2, "Identity": 2}


def test_a_fetched_op_with_several_outputs_keeps_its_name():
    traced = Traced(lambda x: tf.split(tf.range(4), 2, name="halves"), x=X)
    traced.outputs = ["halves:1"]
    assert "Split" not in traced.rewrite("repeat(fold-constants)").ops


def test_a_weight_that_only_changes_form_folds_whatever_its_size():
    result = fold(lambda x: tf.transpose(tf.cast(WEIGHTS.astype(np.int32), tf.float32) * 2)[:3, 0] + x)
    assert result.ops == {"Placeholder": 1, "Const": 1, "AddV2": 1, "Identity": 1}


def test_a_transposed_weight_shares_its_memory():
    model = Traced(lambda x: tf.transpose(tf.constant(WEIGHTS, name="w")), x=X).load()
    before = model.graph.value("w").constant
    passes.Pipeline.parse("fold-constants").run(model)
    assert np.shares_memory(model.graph.value("out0").constant, before)


def test_a_weight_that_is_cut_into_pieces_folds():
    def function(x):
        weights = tf.constant(WEIGHTS)
        return x[0] * weights[:, :200], x[0] * weights[:, 200:]

    assert fold(function).ops["StridedSlice"] == 2


def test_a_weight_with_another_reader_is_not_duplicated():
    def function(x):
        weights = tf.identity(WEIGHTS)
        return x[0] * weights, x[0] * tf.transpose(weights)

    result = fold(function)
    assert result.ops["Transpose"] == 1
    assert len(graph_def_bytes(result.model)) < 1.1 * WEIGHTS.nbytes


def test_a_repeated_value_is_stored_once():
    result = fold(lambda x: tf.fill([50_000, 3], 2.0) * 3 + x)
    assert "Fill" not in result.ops
    assert len(graph_def_bytes(result.model)) < 500


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.fill([2**20, 2**20], 1.0),
        lambda: tf.tile([[1.0, 2.0]], [2**20, 2**20]),
        lambda: tf.range(2**40, dtype=tf.int64),
        lambda: tf.one_hot([1, 2], 2**30),
        lambda: tf.pad([1.0], [[0, 2**30]]),
        lambda: tf.reduce_sum(tf.constant(1.0, shape=[2**14, 2**14])),
        lambda: tf.constant([b"a" * 10_000] * 100)[:, None] + tf.constant([b"b"] * 1000),
    ],
)
def test_a_huge_result_is_not_even_computed(make):
    traced, model, report = folded_without_running(lambda x: make())
    assert any("too large" in reason for reason in report.passes[0].declined)
    assert len(graph_def_bytes(model)) <= traced.graph_def.ByteSize()


def test_max_bytes_limits_a_result():
    def function(x):
        return tf.tile(X, [1000])

    assert "Tile" not in fold(function).ops
    assert "Tile" in fold(function, "fold-constants{max-bytes=4096}").ops


def test_the_budget_for_the_whole_model_holds_across_runs():
    result = fold(lambda x: [tf.tile(X + index, [3000]) * x[0] for index in range(20)])
    once = graph_def_bytes(result.model)
    assert 0 < result.ops["Tile"] < 20
    assert len(once) < 150_000
    again = passes.load(once, outputs=result.model.graph.outputs)
    assert not passes.Pipeline.parse("fold-constants").run(again).passes[0].changed


def test_strings_cannot_double_without_end():
    def function(x):
        text = tf.constant("ab")
        for _ in range(60):
            text += text
        return text

    _, model, _ = folded_without_running(function)
    assert len(graph_def_bytes(model)) < 150_000


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.constant(1) // 0,
        lambda: tf.gather([1, 2], tf.constant(1) + 4),
        lambda: tf.debugging.check_numerics(tf.constant(1.0) / 0, "bad"),
    ],
)
def test_an_error_is_kept(make):
    traced, model, _ = folded_without_running(lambda x: make())
    with pytest.raises(tf.errors.InvalidArgumentError):
        traced.run(model)


@pytest.mark.parametrize(
    ("make", "op"),
    [
        (lambda: tf.cast(tf.constant(1e20), tf.int32), "Cast"),
        (lambda: tf.constant(1e-30) * 1e-10, "Mul"),
        (lambda: tf.maximum(np.float32("nan"), 1.0), "Maximum"),
        (lambda: tf.floor(tf.math.log(8.0) / tf.math.log(2.0)), "Log"),
        (lambda: tf.random.uniform([2], seed=1), "RandomUniform"),
        (lambda: tf.quantization.fake_quant_with_min_max_args(X), "FakeQuantWithMinMaxArgs"),
    ],
)
def test_what_stays(make, op):
    result = fold(lambda x: make())
    assert op in result.ops
    assert not result.report.notes


def test_a_transcendental_function_folds_to_within_rounding():
    assert "Rsqrt" not in fold(lambda x: x * tf.math.rsqrt(X + 1e-3), rtol=5e-7).ops


def test_an_op_without_a_kernel_is_named():
    (note,) = fold(lambda x: tf.linalg.inv([[2.0]], name="inverse")).report.notes
    assert "MatrixInverse" in note and "'inverse'" in note


def test_a_fed_constant_is_not_folded():
    traced = Traced(lambda x: tf.constant(2.0, name="c") * 3, x=X)
    traced.feeds["c:0"] = 5.0
    assert "Mul" in traced.rewrite("fold-constants").ops


@pytest.mark.parametrize("taken", [False, True])
def test_a_result_stays_in_its_branch_and_loop(taken):
    def function(x):
        chosen = tf.cond(x, lambda: tf.constant(2) * 3, lambda: tf.constant(2) * 4)
        return tf.while_loop(lambda i: i < tf.constant(5) * 4, lambda i: [i + tf.constant(2) * 2], [chosen])

    with v1_control_flow():
        assert "Mul" not in fold(function, x=taken).ops


def test_a_result_still_waits_for_an_assertion():
    def function(x):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=x[0] > 0, data=[x])]):
            return tf.constant(2) * 3

    traced, model, report = folded_without_running(function)
    assert "Mul" not in report.ops_after
    with pytest.raises(tf.errors.InvalidArgumentError):
        traced.run(model, x=-X)


def test_function_bodies_are_folded():
    callee = tf.function(lambda x: x + tf.constant(2.0) * 3, autograph=False)
    assert "Mul" not in fold(callee).ops


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_narrow_weights_are_widened_only_on_request(dtype):
    weights = (np.arange(400 * 400) % 100).astype(dtype).reshape(400, 400)
    graph = Traced(lambda x: x * (tf.cast(tf.transpose(weights), tf.float32) * 0.5), x=np.float32(1))
    kept = graph.rewrite("fold-constants").ops
    assert kept["Cast"] and not kept["Transpose"]
    assert not graph.rewrite("fold-constants{widen=true}").ops["Cast"]


@pytest.mark.parametrize(("dtype", "left"), [(np.float32, 0), (np.float16, 1)])
def test_an_activation_of_several_steps_is_not_folded_in_16_bits(dtype, left):
    result = fold(lambda x: x + tf.nn.elu(dtype([-0.25, -0.5, 1])), rtol=1e-6, x=X.astype(dtype))
    assert result.ops["Elu"] == left
