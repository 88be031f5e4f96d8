"""Which plans a conversion builds: default ranges, shared weights, and what a failed build costs."""

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.trt.conversion import planning
from passes.trt.engines import build, faults
from passes.trt.engines.node import find_engines
from passes.trt.serving.widening import is_within_limits
from tests.graphs import Traced
from tests.trt.engines import conv, convert, normal, reasons

IDS = np.arange(12, dtype=np.int32).reshape(2, 6)
TEXT = {"ids": [None, None], "mask": [None, None]}


def text(positions):
    def model(ids, mask):
        x = tf.gather(normal(20, 8), ids) + positions(tf.shape(ids)[1])
        x = tf.reshape(tf.reshape(x, [tf.shape(x)[0], -1, 2, 4]) * 2, [tf.shape(x)[0], -1, 8])
        return tf.nn.softmax(x @ tf.transpose(x, [0, 2, 1]) + tf.cast(mask[:, None, :], tf.float32))

    return Traced(model, TEXT, ids=IDS, mask=IDS)


def profiles(graph, **options):
    return [engine.shapes for engine in convert(graph, dry_run=True, **options)[1].engines]


def all_of(shapes, count=2, kind="default profile"):
    return [[f"{kind} {', '.join([shapes] * count)}"]]


@pytest.mark.parametrize("rows", [40, 300, 1024])
@pytest.mark.parametrize(
    "lookup", [lambda table, n: tf.gather(table, tf.range(n)[None]), lambda table, n: table[:n]]
)
def test_a_table_of_positions_bounds_the_length(rows, lookup):
    (engine,) = find_engines(convert(text(lambda n: lookup(tf.constant(normal(rows, 8)), n)))[0])
    assert [plan.profile for plan in engine.plans] == [(((1, 1), (8, min(rows, 128)), (32, rows)),) * 2]
    assert engine.may_widen and engine.limits == ((None, rows),) * 2


def test_a_table_behind_a_stride_bounds_the_length_before_it():
    def model(x):
        x = x[:, ::4]
        return tf.tanh(x + tf.gather(normal(200, 8), tf.range(tf.shape(x)[1])))

    (engine,) = find_engines(convert(Traced(model, {"x": [None, None, 8]}, x=normal(1, 9, 8)))[0])
    assert engine.limits == ((None, 800, None),)


def test_a_size_that_only_broadcasts_is_no_bound():
    graph = Traced(lambda x: tf.tanh(x + normal(2, 3)) * 3, {"x": [None, None, None]}, x=normal(1, 2, 3))
    (engine,) = find_engines(convert(graph)[0])
    assert engine.may_widen and is_within_limits(((1, 2, 3),), engine.limits)


def test_sizes_that_happen_to_add_up_to_a_fixed_one_are_no_bounds():
    def model(a, b):
        return tf.tanh(a @ normal(4, 3)) * 2, tf.tanh(b + normal(2, 2)) * 3

    graph = Traced(model, {"a": [None, None], "b": [None, None, None]}, a=normal(1, 4), b=normal(1, 2, 2))
    assert not any(size for engine in find_engines(convert(graph)[0]) for x in engine.limits for size in x)


def test_sides_that_were_tried_at_the_size_of_two_channels_are_no_bounds():
    def model(a, b):
        return tf.tanh(tf.nn.convolution(a, normal(3, 3, 2, 2), padding="SAME", dilations=2) + b)

    shapes = {"a": [2, None, None, None], "b": [2, None, None, 2]}
    (engine,) = find_engines(convert(Traced(model, shapes, a=normal(2, 2, 3, 2), b=normal(2, 2, 3, 2)))[0])
    assert engine.may_widen and is_within_limits(((2, 2, 3, 2),) * 2, engine.limits)


def test_one_shape_serves_the_inputs_that_must_match():
    assert profiles(text(lambda n: 1.0), shapes={"ids": [(4, 64)]}) == all_of("4x64", kind="static")


def test_a_mask_that_is_reshaped_by_the_sizes_of_the_ids_shares_their_range():
    def model(ids, mask):
        batch, length = tf.unstack(tf.shape(ids))
        scores = tf.gather(normal(9, 4), ids) + tf.constant(normal(64, 4))[:length]
        return tf.tanh(scores + tf.reshape(mask, [batch, length, 1]))

    graph = Traced(
        model, {"ids": [None, None], "mask": [None, None]}, ids=np.int32([[1, 2]]), mask=normal(1, 2)
    )
    assert profiles(graph) == all_of("1x1:8x64:32x64")


def test_a_size_left_open_gets_a_default_range():
    assert profiles(text(lambda n: 1.0), shapes={"mask": [(2, None)]}) == all_of("2x1:2x128:2x512")


@pytest.mark.parametrize(
    ("layer", "shape", "wanted"),
    [
        (lambda x: x @ normal(700, 4), (2, 700), "1x700:8x700:32x700"),
        (lambda x: tf.nn.conv2d(x, normal(1, 1, 2, 4), 1, "SAME"), (2, 5, 5, 2), "1x5x5x2:8x5x5x2:32x5x5x2"),
    ],
)
def test_an_undeclared_size_that_the_weights_decide_gets_no_range(layer, shape, wanted):
    graph = Traced(lambda x: tf.tanh(layer(x) + 1), {"x": [None, *shape[1:-1], None]}, x=normal(*shape))
    assert profiles(graph) == all_of(wanted, 1)


def test_the_smallest_image_is_one_that_the_model_accepts():
    graph = Traced(
        lambda x: tf.nn.relu(conv(x, 7, 4, padding="VALID")),
        {"x": [None, None, None, 3]},
        x=normal(1, 9, 9, 3),
    )
    assert profiles(graph) == all_of("1x8x8x3:8x256x256x3:32x1024x1024x3", 1)


def test_a_size_that_only_a_weight_tells_is_found():
    graph = Traced(lambda x: tf.tanh(x + normal(50, 4)) * 2, {"x": [None, None, 4]}, x=normal(2, 50, 4))
    assert profiles(graph) == all_of("1x1x4:8x50x4:32x50x4", 1)


def test_a_mask_covers_the_past_and_the_new_tokens():
    def model(past, new, mask):
        return tf.tanh(tf.concat([past, new], 1) * mask) + 1

    arrays = {"past": normal(2, 3), "new": normal(2, 1), "mask": normal(2, 4)}
    graph = Traced(model, {name: [None, None] for name in arrays}, **arrays)
    assert profiles(graph) == [["default profile 1x1:8x128:32x512, 1x1:8x128:32x512, 1x2:8x256:32x1024"]]


def test_rows_that_depend_on_data_reach_their_bound():
    def model(boxes, scores):
        kept = tf.image.non_max_suppression(boxes, scores, 100)
        return tf.tanh(tf.gather(normal(300, 4), kept) @ normal(4, 4) + 1)

    assert profiles(Traced(model, boxes=normal(300, 4), scores=normal(300))) == all_of("1:16:100", 1)


def test_a_size_that_a_native_loop_grows_has_one_plan():
    def model(x):
        def step(i, x):
            return i + 1, tf.concat([x, tf.math.digamma(tf.tanh(x[-1:] * 2) + 2)], 0)

        return tf.while_loop(
            lambda i, x: i < 3, step, [0, x], [tf.TensorShape([]), tf.TensorShape([None, 4])]
        )[1]

    found = profiles(Traced(model, x=normal(1, 4)))
    assert found and all("1x4:16x4:512x4" in shapes for (shapes,) in found)


def dense(x):
    return tf.tanh(x @ normal(8, 8) + 1)


def test_shapes_share_a_plan_if_the_weights_are_large(monkeypatch, tmp_path):
    graph, shapes = Traced(dense, {"x": [None, 8]}, x=normal(2, 8)), {"x": [(1, 8), (4, 8)]}
    assert len(convert(graph, shapes=shapes)[0].attachments) == 2
    monkeypatch.setattr(planning, "_MIN_SHARED_WEIGHT_BYTES", 64)
    model, _ = convert(graph, shapes=shapes)
    (engine,) = find_engines(model)
    assert [(plan.index, plan.is_shared, plan.profile[0][0]) for plan in engine.plans] == [
        (0, True, (1, 8)),
        (1, True, (4, 8)),
    ]
    assert len(model.attachments) == 1
    passes.trt.save_plans(model, tmp_path / "plans")
    assert len({file.read_bytes() for file in tmp_path.glob("plans/*.plan")}) == 2


def test_equal_segments_of_two_signatures_share_a_plan(tmp_path):
    module, spec = tf.Module(), tf.TensorSpec([None, 8], name="x")
    functions = {
        "a": lambda x: dense(x),
        "b": lambda x: dense(tf.identity(x)),
        "other": lambda x: dense(x) * 2,
    }
    tf.saved_model.save(
        module,
        tmp_path / "m",
        {key: tf.function(each, input_signature=[spec]) for key, each in functions.items()},
    )
    passes.trt.convert(model := passes.load(tmp_path / "m"))
    model.save(tmp_path / "o")
    files = [plan.file for engine in find_engines(passes.load(tmp_path / "o")) for plan in engine.plans]
    assert (len(files), len(set(files)), len(list(tmp_path.rglob("*.plan")))) == (3, 2, 2)


@pytest.fixture
def refuse(monkeypatch):
    """Makes builds fail where a test of the layers' names and the profile says so."""

    def install(is_refused):
        def compile_network(network, settings, profile):
            layers = network.definition
            if is_refused(
                [f"{each.name} {each.type}" for each in map(layers.get_layer, range(layers.num_layers))],
                profile,
            ):
                raise build.BuildFailure("no kernel")
            return b"plan"

        for module in (build, faults):
            monkeypatch.setattr(module, "compile_network", compile_network)

    return install


def test_a_failed_build_costs_only_the_op_at_fault(refuse):
    refuse(lambda names, profile: any("Sin" in name for name in names))
    _, report = convert(Traced(lambda x: dense(tf.sin(dense(x))), x=normal(2, 8)), precision="fp16")
    assert reasons(report) == {"Sin": "its engine failed to build: no kernel"}
    assert [(len(engine.nodes), engine.precision) for engine in report.engines] == [(3, "fp16")] * 2


def test_the_body_of_a_loop_that_fails_to_build_gets_an_engine(refuse):
    refuse(lambda names, profile: any("TRIP_LIMIT" in name for name in names))
    graph = Traced(
        lambda x: tf.while_loop(lambda y: y[0, 0] > 1, lambda y: [dense(y)], [dense(x) + 3])[0],
        x=normal(2, 8),
    )
    _, report = convert(graph)
    assert "no kernel" in reasons(report)["StatelessWhile"]
    assert {bool(engine.graph) for engine in report.engines} == {False, True}


def test_an_engine_whose_default_range_fails_is_built_on_first_use(refuse):
    refuse(lambda names, profile: profile[0][0] != profile[0][2])
    (engine,) = convert(Traced(dense, {"x": [None, 8]}, x=normal(2, 8)))[1].engines
    assert engine.shapes == ["built on first use, as the default profile failed: no kernel"]
