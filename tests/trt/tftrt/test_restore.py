import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import passes
from bindings.tensorflow import plain_session
from passes.ir import GraphpassError
from passes.manager.hooks import CheckStructure
from passes.ops.tftrt import uses_tftrt
from tests.graphs import Traced, assert_same, v1_control_flow
from tests.trt.tftrt import old_models
from tests.trt.tftrt.old_models import FORMS, engine_of, engines_for_calls, segment

X, Y = np.float32([1, -2, 3]), np.float32([0.5, 4, -1])


def restore(model):
    return passes.Pipeline.parse("restore-tftrt").run(model, hooks=[CheckStructure()])


def load(graph, graph_def):
    return passes.load(graph_def, inputs=list(graph.feeds), outputs=graph.outputs)


def restored(graph, form="function", body=segment):
    model = load(graph, engines_for_calls(graph.graph_def, form, body))
    assert uses_tftrt(model)
    restore(model)
    assert not uses_tftrt(model) and not any("native_segment" in name for name in model.functions)
    for got, want in zip(graph.run(model), graph.run(), strict=True):
        assert_same(got, want)
    return model


def chained(x, y):
    first, second = engine_of()(x, y)
    # The second output is read first, which is the order in which a function's reader meets them.
    return engine_of()(tf.tanh(second), first)[::-1]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_becomes_its_subgraph(form):
    model = restored(Traced(chained, x=X, y=Y), form)
    assert not model.functions
    assert model.graph.node("first").op == "Relu"
    assert not any(node.device for node in model.graph)


@pytest.mark.parametrize("form", ["function", "placeholders"])
def test_engines_inside_a_function(form):
    restored(Traced(tf.function(chained, autograph=False), x=X, y=Y), form)


@pytest.mark.parametrize("taken", [False, True])
def test_an_engine_in_a_dead_branch_stays_dead(taken):
    def body(a, b):
        return [a + b, tf.constant([7.0, 8.0, 9.0])]

    with v1_control_flow():
        graph = Traced(lambda x, p: tf.cond(p, lambda: engine_of(body)(x, x)[1], lambda: -x), x=X, p=taken)
    restored(graph, body=body)


@given(
    form=st.sampled_from(FORMS),
    ops=st.lists(st.sampled_from([tf.add, tf.subtract, tf.maximum, tf.multiply]), min_size=1, max_size=4),
    data=st.data(),
)
def test_any_wiring_of_outputs(form, ops, data):
    picks = data.draw(st.lists(st.integers(0, len(ops) + 1), min_size=1, max_size=4))
    read = data.draw(st.lists(st.integers(0, len(picks) - 1), min_size=1, max_size=4))

    def body(*values):
        for op in ops:
            values += (op(values[-1], values[-2]),)
        return [values[pick] for pick in picks]

    def outer(x, y):
        results = engine_of(body)(x, y)
        return [-results[position] for position in read]

    restored(
        Traced(tf.function(outer, autograph=False) if data.draw(st.booleans()) else outer, x=X, y=Y),
        form,
        body,
    )


def test_a_fetched_engine_keeps_its_name():
    graph = Traced(lambda x, y: engine_of()(x, y), x=X, y=Y)
    graph.outputs = ["PartitionedCall:1"]
    assert restored(graph).graph.outputs == ("PartitionedCall:1",)


def test_other_models_are_left_alone():
    model = Traced(chained, x=X, y=Y).load()
    restore(model)
    assert model.version == 0


def plan_only(node):
    del node.attr["segment_func"]
    node.attr["static_engine"].b, node.attr["serialized_segment"].s = True, b"a plan"


def junk(node):
    del node.attr["segment_func"]
    node.attr["serialized_segment"].s = b"\xff\xff"


def gap(node):
    del node.attr["segment_func"]
    node.attr["serialized_segment"].s = old_models.embedded(segment, "placeholders").replace(
        b"InputPH_1", b"InputPH_2"
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (plan_only, "saved without its subgraph"),
        (junk, "not a GraphDef"),
        (gap, "lacks an input"),
        (lambda node: node.input.pop(), "does not fit its subgraph"),
    ],
)
def test_what_cannot_be_restored_is_refused_by_name(damage, message):
    graph = Traced(lambda x, y: engine_of()(x, y), x=X, y=Y)
    graph_def = engines_for_calls(graph.graph_def)
    damage(next(node for node in graph_def.node if node.op == "TRTEngineOp"))
    with pytest.raises(GraphpassError, match=f"'PartitionedCall' .*{message}"):
        restore(load(graph, graph_def))


def test_resource_ops_of_a_graph_go_and_fetched_names_stay():
    graph = Traced(lambda x: (x + 1, tf.constant("name", name="name")), x=X)
    add = graph.graph_def.node.add
    add(name="handle", op="CreateTRTResourceHandle", device="/device:GPU:0")
    add(name="load", op="InitializeTRTResource", input=["handle", "name"])
    add(name="free", op="DestroyResourceOp", input=["handle"])
    add(name="store", op="SerializeTRTResource", input=["name", "name", "^load"])
    add(name="table", op="GetCalibrationDataOp", input=["name", "^store"])
    graph.outputs = ["out0:0", "table:0"]
    model = load(graph, graph.graph_def)
    restore(model)
    assert {"handle", "load", "free", "store"}.isdisjoint(node.name for node in model.graph)
    values, table = graph.run(model)
    assert (values.tolist(), table) == ((X + 1).tolist(), b"")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return old_models.save(folder), folder / "old"


def test_serving_an_old_model_says_what_to_do(old):
    with pytest.raises(GraphpassError, match="`graphpass trt` first"):
        passes.trt.load(old[1])


@pytest.mark.parametrize("convert", [restore, lambda model: passes.trt.convert(model, dry_run=True)])
def test_a_saved_model_loses_the_engines_resources_and_keeps_its_own(old, convert, tmp_path):
    module, path = old
    convert(model := passes.load(path))
    model.save(result := tmp_path / "new")
    assert [file.name for file in (result / "assets").iterdir()] == ["words.txt"]
    assert not any(word in (result / "saved_model.pb").read_bytes() for word in (b"TRT", b"trt"))

    words = tf.constant(["bee", "fly"])
    loaded = tf.saved_model.load(str(result))
    assert not hasattr(loaded, "early")
    assert_allclose(loaded.signatures["lookup"](words=words)["y"], module.lookup(words)["y"])
    assert_allclose(loaded.plain(X[:2])["y"], module.plain(X[:2])["y"], rtol=1e-6)
    with plain_session() as session, session.graph.as_default():
        lookup = tf.compat.v1.saved_model.load(session, ["serve"], str(result)).signature_def["lookup"]
        got = session.run(lookup.outputs["y"].name, {lookup.inputs["words"].name: ["bee", "fly"]})
    assert_allclose(got, module.lookup(words)["y"])
