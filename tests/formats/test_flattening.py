import keras
import numpy as np
import pytest
import tensorflow as tf

import passes
from bindings.tensorflow import plain_session
from passes.formats import as_graph, origin_of
from passes.ir import GraphpassError
from tests.formats.models import (
    SPEC,
    WIDTH,
    X,
    lookup,
    save_dense,
    save_v1,
    save_v2,
    v1,
    v1_graph,
    vocabulary,
    weight,
)
from tests.graphs import run


def test_a_keras_model_becomes_one_flat_graph_named_after_its_keys(tmp_path):
    network = keras.Sequential([keras.Input([WIDTH], name="x"), keras.layers.Dense(4, "relu")])
    model = passes.load(network)
    as_graph(model)
    passes.Pipeline.parse("default").run(model)
    model.save(tmp_path / "frozen.pb")
    assert not model.functions
    assert len(model.graph.find("MatMul")) == 1
    (got,) = run((tmp_path / "frozen.pb").read_bytes(), ["output_0:0"], {"x:0": X})
    np.testing.assert_allclose(got, network(X), atol=1e-6)


def test_different_signatures_are_all_kept(tmp_path):
    negate = tf.function(lambda x: -x, input_signature=[SPEC])
    passes.load(save_v2(tmp_path / "model", lambda x: x * 2, {"negate": negate})).save(tmp_path / "frozen.pb")
    got = run(
        (tmp_path / "frozen.pb").read_bytes(),
        ["output_0:0", "negate/output_0:0"],
        {"x:0": X, "negate/x:0": X},
    )
    np.testing.assert_array_equal(got, [X * 2, -X])


def test_saving_a_graph_leaves_the_saved_model_as_it_is(tmp_path):
    model = passes.load(save_dense(tmp_path / "model"))
    model.save(tmp_path / "frozen.pbtxt")
    assert (model.version, len(model.variables)) == (0, 1)
    frozen = passes.load(tmp_path / "frozen.pbtxt")
    assert (frozen.graph.inputs, frozen.graph.outputs) == (("x:0",), ("output_0:0",))


@pytest.mark.parametrize("given", ["step-5.meta", "step-5", "step-5.index", "."])
def test_a_meta_graph_is_frozen_with_its_checkpoint(tmp_path, given):
    (folder := tmp_path / "run").mkdir()
    with v1_graph() as (session, x):
        y = tf.matmul(x, v1.Variable(weight(), use_resource=False), name="y")
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "step"), 5)
    passes.load(folder / given, outputs=["y"]).save(tmp_path / "frozen.pb")
    (got,) = run((tmp_path / "frozen.pb").read_bytes(), ["y:0"], {"x:0": X})
    np.testing.assert_allclose(got, X @ weight(), atol=1e-5)

    for file in folder.glob("step-5.[id]*"):
        file.unlink()
    model = passes.load(folder / "step-5.meta", outputs=["y"])
    as_graph(model)
    assert "No checkpoint" in origin_of(model).notes[0]
    assert model.graph.find("VariableV2")
    assert "init" in model.graph.targets


def test_state_is_refused(tmp_path):
    count = tf.Variable(0.0, name="count")
    model = passes.load(save_v2(tmp_path / "model", lambda x: x + count.assign_add(1.0), count=count))
    with pytest.raises(GraphpassError, match="cannot be frozen: 'count' is state: AssignAddVariableOp"):
        model.save(tmp_path / "frozen.pb")
    assert not (tmp_path / "frozen.pb").exists()


def test_assets_are_refused(tmp_path):
    table = vocabulary(tmp_path)
    model = passes.load(save_v2(tmp_path / "model", lambda x: lookup(table, x), table=table))
    with pytest.raises(GraphpassError, match=r"reads the asset 'words\.txt'"):
        as_graph(model)


@pytest.mark.parametrize("version", [1, 2])
def test_a_table_keeps_an_init_op_also_when_the_graph_is_optimized_again(tmp_path, version):
    def make_table():
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["b"], [5]), -1)

    if version == 2:
        table = make_table()
        save_v2(tmp_path / "model", lambda x: lookup(table, x), table=table)
    else:
        with v1_graph() as (session, x):
            y = tf.identity(lookup(make_table(), x), "output_0")
            save_v1(tmp_path / "model", session, x, y, main_op=v1.tables_initializer())
    passes.load(tmp_path / "model").save(tmp_path / "frozen.pb")
    again = passes.load(tmp_path / "frozen.pb", outputs=["output_0"])
    passes.Pipeline.parse("default").run(again)
    again.save(tmp_path / "again.pb")
    with plain_session() as session, session.graph.as_default():
        tf.import_graph_def(v1.GraphDef.FromString((tmp_path / "again.pb").read_bytes()), name="")
        session.run("init_all_tables")
        np.testing.assert_array_equal(session.run("output_0:0", {"x:0": X}), X + 5)


def test_a_key_that_cannot_be_its_nodes_name_is_noted(tmp_path):
    model = passes.load(save_v2(tmp_path / "model", lambda x: {"x": -x, "a b": x * 2, "y": x * 3}))
    as_graph(model)
    (note,) = origin_of(model).notes
    assert "output 'x' is named 'x_1'" in note and "'a b' is named 'a_b'" in note and "'y'" not in note
