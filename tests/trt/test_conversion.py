import subprocess
import sys

import pytest
import tensorflow as tf

import passes
from bindings import tensorrt
from passes.ir import GraphpassError, Signature
from passes.trt.engines.node import find_engines
from tests.graphs import Traced, assert_same, run, v1_control_flow
from tests.trt.engines import convert, normal, reasons

X = normal(2, 4)
BATCHED = {"x": [None, 4]}


def block(x):
    return tf.tanh(tf.matmul(tf.sigmoid(x), normal(4, 4)))


def unsupported(x):
    return tf.math.lgamma(tf.abs(x) + 1)


def test_a_whole_graph_becomes_one_engine_with_a_plan():
    model, report = convert(Traced(block, x=X), require_full=True)
    (engine,) = find_engines(model)
    assert [plan.profile for plan in engine.plans] == [(((2, 4),) * 3,)]
    assert len(engine.plans[0].read()) == report.engines[0].plan_bytes > 0
    assert (report.engines[0].share, report.unconverted) == (1, [])


def test_an_op_with_state_is_reported_as_such():
    noisy = Traced(lambda x: block(x) + tf.random.uniform([2, 4], seed=1), x=X)
    assert "it has state" in reasons(passes.trt.convert(noisy.load(), dry_run=True))["RandomUniform"]


@pytest.mark.parametrize("gather", [tf.gather, lambda table, rows: tf.gather_nd(table, rows[:, None])])
def test_an_int8_embedding_does_not_spoil_the_engine_before_it(gather):
    def embed(x):
        return gather(tf.constant([[1, 2], [3, 4], [5, 6], [7, 8]], tf.int8), tf.argmax(block(x), 1))

    _, report = convert(Traced(embed, x=X))
    assert (len(report.engines), list(reasons(report).values())) == (
        1,
        ["a tensor of int8 cannot leave an engine"],
    )


def test_a_list_of_a_loop_that_stays_is_reported_as_such():
    def scan(x):
        return tf.scan(lambda state, row: unsupported(state) + row, x)

    _, report = convert(Traced(scan, x=X), dry_run=True)
    assert "enters or leaves the function" in reasons(report)["TensorListSetItem"]


def test_an_op_without_a_converter_splits_the_graph_and_is_reported():
    _, report = convert(Traced(lambda x: block(unsupported(block(x))), x=X), dry_run=True)
    assert len(report.engines) == 2
    assert reasons(report) == {"Lgamma": "there is no converter for this op"}
    assert sum(engine.share for engine in report.engines) < 1


def test_require_full_names_what_stays_native():
    with pytest.raises(GraphpassError, match=r"Lgamma .*no converter"):
        convert(Traced(lambda x: block(unsupported(x)), x=X), require_full=True)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"min_segment_size": 9}, "its segment has fewer than 9 nodes"),
        ({"exclude_ops": ["MatMul"]}, "it is excluded"),
        ({"exclude_nodes": ["Mat*"]}, "it is excluded"),
    ],
)
def test_controls_keep_nodes_native(options, reason):
    _, report = convert(Traced(block, x=X), **options)
    assert (report.engines, reasons(report)["MatMul"]) == ([], reason)


def test_an_exclusion_that_matches_nothing_is_noted():
    _, report = convert(Traced(block, x=X), exclude_ops="Matmul", exclude_nodes="Sigm?id", dry_run=True)
    assert [note.partition(" has no effect")[0] for note in report.notes] == ["excluding 'Matmul'"]


def test_the_report_warns_that_tf32_may_stay_on():
    notes = [convert(Traced(block, x=X), tf32=flag, dry_run=True)[1].notes for flag in (True, False)]
    assert list(map(len, notes)) == [0, tensorrt.may_insist_on_tf32()]


def test_moving_data_is_not_worth_an_engine():
    graph = Traced(lambda x: tf.concat([tf.reshape(tf.transpose(x), [2, 4]), x], 0), x=X)
    assert reasons(convert(graph)[1])["Transpose"] == "its segment only moves data"


def test_a_segment_that_fails_to_build_stays_native(monkeypatch):
    def refuse(*arguments):
        raise tensorrt.BuildError("out of tactics")

    monkeypatch.setattr(tensorrt.Network, "build", refuse)
    model, report = convert(Traced(block, x=X))
    assert any("out of tactics" in reason for reason in reasons(report).values())
    assert (report.engines, model.functions) == ([], {})


def test_the_workspace_is_shared():
    model, _ = convert(Traced(lambda x: block(unsupported(block(x))), x=X), workspace_bytes=2**30)
    assert [engine.settings.workspace_bytes for engine in find_engines(model)] == [2**29] * 2


def test_converting_again_replaces_the_engines():
    model, _ = convert(Traced(block, x=X))
    passes.trt.convert(model, precision="FP16")
    assert [engine.settings.precision for engine in find_engines(model)] == ["fp16"]


def test_one_device_to_a_segment():
    def two_devices(x):
        with tf.device("/CPU:0"):
            x = block(x)
        with tf.device("/GPU:0"):
            return block(x)

    assert len(convert(Traced(two_devices, x=X), dry_run=True)[1].engines) == 2


def test_an_assert_stays_outside_and_still_guards_the_engine():
    def guarded(x):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_max(x) < 9, data=[x])]):
            return block(x)

    graph = Traced(guarded, x=X)
    model, _ = convert(graph)
    (engine,) = find_engines(model)
    assert "Assert" not in engine.function.op_types()
    with pytest.raises(tf.errors.InvalidArgumentError):
        graph.run(model, x=X + 20)


@pytest.fixture
def unraised(monkeypatch):
    """As for control flow that `raise-control-flow` declines."""
    monkeypatch.setattr("passes.trt.conversion.convert.LATE_LOWERINGS", "")


@pytest.mark.parametrize("taken", [True, False])
def test_a_branch_does_not_kill_what_is_outside_it(taken, unraised):
    def branches(x, p):
        before = block(x)
        false, true = tf.raw_ops.Switch(data=x, pred=p)
        return before, tf.raw_ops.Merge(inputs=[block(true * before), false]).output

    assert len(convert(Traced(branches, x=X, p=taken))[1].engines) == 2


def test_nothing_inside_a_v1_loop_is_converted(unraised):
    with v1_control_flow():
        graph = Traced(
            lambda x: tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, block(y)), [0, block(x)])[1], x=X
        )
    _, report = convert(graph)
    assert len(report.engines) == 1
    assert reasons(report)["MatMul"] == "it is inside a TensorFlow 1 loop"


def test_a_signature_needs_no_input_of_another():
    graph = Traced(lambda x, y: (first := block(x), block(first * y)), x=X, y=X)
    model = graph.load()
    model.signatures = {
        "short": Signature({"x": "x:0"}, {"out": "out0:0"}),
        "long": Signature({"x": "x:0", "y": "y:0"}, {"out": "out1:0"}),
    }
    assert len(passes.trt.convert(model).engines) == 2
    (got,) = run(passes.formats.graph_def_bytes(model), ["out0:0"], {"x:0": X})
    assert_same(got, graph.run()[0], rtol=1e-5)


def test_shape_arithmetic_is_copied_into_the_engine_that_needs_it():
    def reshaped(x):
        early = block(x)
        late = tf.reshape(unsupported(early), [-1])
        return tf.tanh(tf.reshape(tf.sigmoid(late), tf.shape(early)))

    _, report = convert(Traced(reshaped, {"x": [None, None]}, x=X), pipeline="", shapes={"x": [(2, 4)]})
    assert len(report.engines) == 2
    assert {port.dtype for engine in report.engines for port in engine.inputs} == {"float32"}


@pytest.mark.parametrize(
    ("declared", "shapes", "expected"),
    [
        ([None, 4], None, ["default profile 1x4:8x4:32x4"]),
        ([None, None], None, ["default profile 1x4:8x4:32x4"]),
        ([None, 4], {"x": [(1, 4), (5, 4)]}, ["static 1x4", "static 5x4"]),
        ([None, None], {"x:0": [((1, 4), (2, 4), (3, 4))]}, ["profile 1x4:2x4:3x4"]),
        (None, {"x": (3, 4)}, ["static 3x4"]),
        ([None, None], {"x": (None, 4)}, ["profile 1x4:8x4:32x4"]),
        ([None, 4], {"x": [(3, None)]}, ["static 3x4"]),
    ],
)
def test_shapes_choose_the_plans(declared, shapes, expected):
    _, report = convert(Traced(block, {"x": declared}, x=X), shapes=shapes, dry_run=True)
    assert report.engines[0].shapes == expected


def test_shapes_are_traced_to_a_later_engine():
    graph = Traced(lambda x: block(unsupported(tf.concat([x, x], 0))), BATCHED, x=X)
    _, report = convert(graph, shapes={"x": [((1, 4), (2, 4), (3, 4))]}, dry_run=True)
    assert report.engines[-1].shapes == ["profile 2x4:4x4:6x4"]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"y": [(1, 4)]}, "no input 'y'"),
        ({"x": [(1, 5)]}, r"has the shape \[\?,4\], which \[1,5\] does not fit"),
        ({"x": [((3, 4), (2, 4), (1, 4))]}, "min <= opt <= max"),
        ({"x": [((1, 4), (2, 4))]}, "neither a shape nor"),
    ],
)
def test_bad_shapes_are_refused(shapes, message):
    with pytest.raises(GraphpassError, match=message):
        convert(Traced(block, BATCHED, x=X), shapes=shapes)


def test_two_converted_graphs_can_be_imported_together():
    with tf.Graph().as_default() as graph:
        for function in (block, lambda x: block(x * 2)):
            model, _ = convert(Traced(function, {"x": [None, None]}, x=X))
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(passes.formats.graph_def_bytes(model)))
    assert len(graph.as_graph_def().library.function) == 2


def test_converting_does_not_import_tensorflow(tmp_path):
    (tmp_path / "graph.pb").write_bytes(Traced(block, x=X).graph_def.SerializeToString())
    script = (
        "import passes, sys; model = passes.load('graph.pb');"
        "assert passes.trt.convert(model).engines; model.save('out.pb');"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert len(find_engines(passes.load(tmp_path / "out.pb"))[0].plans[0].read()) > 0
