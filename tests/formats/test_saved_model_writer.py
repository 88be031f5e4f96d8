import gc
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import passes
from bindings.tensorflow import plain_session
from passes.formats import graph_def_bytes
from passes.formats.graphdef.parsing import SavedModel
from passes.ir import GraphpassError
from tests.formats.models import (
    SPEC,
    WIDTH,
    Rewritten,
    X,
    lookup,
    run_v1,
    run_v2,
    save_dense,
    save_v1,
    save_v2,
    stored_shapes,
    v1,
    v1_graph,
    v1_signature,
    vocabulary,
    weight,
)
from tests.graphs import v1_control_flow


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def size(folder):
    return sum(map(len, files(folder).values()))


def test_a_keras_export_keeps_its_endpoints_and_its_size(tmp_path):
    layers = [keras.layers.Dense(256), keras.layers.BatchNormalization(), keras.layers.Dense(128, "swish")]
    network = keras.Sequential([keras.Input([WIDTH], name="x"), *layers])
    network.export(str(tmp_path / "model"), verbose=False)
    result = Rewritten(tmp_path / "model", "default", keys=["serve", "serving_default"])
    np.testing.assert_allclose(tf.saved_model.load(str(result.path)).serve(X), network(X), atol=1e-5)
    assert stored_shapes(result.path) == [(WIDTH, 256), (256, 128)]
    assert size(result.path) < size(tmp_path / "model")
    assert not (result.path / "fingerprint.pb").exists()


def test_saving_leaves_the_model_alone_and_reloading_brings_the_constants_back(tmp_path):
    result = Rewritten(save_dense(tmp_path / "model"))
    before = graph_def_bytes(result.model), result.model.version
    result.model.save(tmp_path / "again")
    assert (graph_def_bytes(result.model), result.model.version) == before
    assert files(tmp_path / "again") == files(result.path)

    reloaded = passes.load(result.path)
    assert not reloaded.variables
    for name, function in result.model.functions.items():
        twin = reloaded.functions[name]
        assert {n.name: n.attrs.get("value") for n in twin} == {
            n.name: n.attrs.get("value") for n in function
        }
    reloaded.save(tmp_path / "third")
    assert stored_shapes(tmp_path / "third") == [(WIDTH, WIDTH)]
    np.testing.assert_array_equal(run_v2(tmp_path / "third"), run_v2(tmp_path / "model"))


def test_an_endpoint_outlives_the_object_that_was_loaded(tmp_path):
    serve = tf.saved_model.load(str(Rewritten(save_dense(tmp_path / "model"), runs=()).path)).serve
    gc.collect()
    np.testing.assert_allclose(serve(X), X @ weight(), atol=1e-5)


def test_tensorflow_can_save_the_result_again(tmp_path):
    result = Rewritten(save_dense(tmp_path / "model"))
    loaded = tf.saved_model.load(str(result.path))
    tf.saved_model.save(loaded, str(tmp_path / "again"), loaded.signatures)
    assert Rewritten(tmp_path / "again").frozen == 1


def test_two_results_in_one_session_do_not_share_weights(tmp_path):
    def save(name, values):
        kernel = tf.Variable(values)
        return Rewritten(save_v2(tmp_path / name, lambda x: x @ kernel, kernel=kernel), runs=()).path

    kernels = [weight(), weight()]
    kernels[1][0, 1] += 1
    paths = [save(name, kernel) for name, kernel in zip("ab", kernels)]
    with plain_session() as session, session.graph.as_default():
        metas = [v1.saved_model.load(session, ["serve"], str(p), import_scope=p.name) for p in paths]
        for kernel, path, meta in zip(kernels, paths, metas):
            signature = meta.signature_def["serving_default"]
            feeds = {f"{path.name}/{signature.inputs['x'].name}": X}
            got = session.run(f"{path.name}/{signature.outputs['output_0'].name}", feeds)
            np.testing.assert_allclose(got, X @ kernel, atol=1e-5)


def test_weights_of_an_unknown_format_are_refused(tmp_path):
    file = Rewritten(save_dense(tmp_path / "model"), runs=()).path / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    next(n for n in saved.meta_graphs[0].graph_def.node if n.op == "VarHandleOp").attr[
        "_graphpass_weight"
    ].i = 2
    file.write_bytes(saved.SerializeToString())
    with pytest.raises(GraphpassError, match=r"format version 2.*upgrade graphpass"):
        passes.load(file)


def test_constants_that_no_handle_can_reach_stay_in_the_graph(tmp_path):
    def serve(x):
        return tf.data.Dataset.from_tensors(x).map(lambda row: row @ weight(1)).get_single_element() @ weight(
            2
        )

    assert stored_shapes(Rewritten(save_v2(tmp_path / "model", serve), "default").path) == [(WIDTH, WIDTH)]


def test_a_constant_inside_a_version_1_loop_stays_in_its_frame(tmp_path):
    with v1_control_flow(), v1_graph() as (session, x):
        y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y @ weight(1)), (0, x))[1]
        source = save_v1(tmp_path / "model", session, x, y @ v1.Variable(weight(2)))
    assert stored_shapes(Rewritten(source, runs=[run_v1]).path) == [(WIDTH, WIDTH)]


@pytest.mark.parametrize("version", [1, 2])
def test_tables_and_assets_keep_working_when_the_originals_are_gone(tmp_path, version):
    source = tmp_path / "model"
    if version == 2:
        table, kernel = vocabulary(tmp_path), tf.Variable(weight())
        save_v2(source, lambda x: lookup(table, x @ kernel), table=table, kernel=kernel)
    else:
        with v1_graph() as (session, x):
            y = lookup(vocabulary(tmp_path), x @ v1.Variable(weight()))
            assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
            save_v1(source, session, x, y, main_op=v1.tables_initializer(), assets_collection=assets)
    (tmp_path / "words.txt").unlink()
    result = Rewritten(source, "default", runs=())
    shutil.rmtree(source)
    for run in (run_v1, run_v2):
        np.testing.assert_allclose(run(result.path)[0], X @ weight() + 1, atol=1e-5)


def test_a_mutable_table_keeps_its_contents(tmp_path):
    table, kernel = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1), tf.Variable(weight())
    table.insert("b", 5)
    source = save_v2(tmp_path / "model", lambda x: lookup(table, x @ kernel), table=table, kernel=kernel)
    assert Rewritten(source, "default").frozen == 1


def test_a_saver_that_is_not_understood_is_kept_with_its_checkpoint(tmp_path):
    with v1_graph() as (session, x):
        kernel = v1.Variable(weight())
        # With `reshape`, the saver computes on what it restores.
        source = save_v1(tmp_path / "model", session, x, x @ kernel, saver=v1.train.Saver(reshape=True))
    result = Rewritten(source, "default", runs=[run_v1])
    assert "not understood" in result.report.notes[0]
    assert files(result.path / "variables") == files(source / "variables")


def test_the_new_saver_saves_and_restores(tmp_path):
    with v1_graph() as (session, x):
        count = v1.Variable(1.0, name="count")
        source = save_v1(tmp_path / "model", session, x, x @ v1.Variable(weight()) * count.assign_add(1.0))
    path = Rewritten(source, "default").path
    with plain_session() as session, session.graph.as_default():
        meta = v1.saved_model.load(session, ["serve"], str(path))
        saver, y = (
            v1.train.Saver(saver_def=meta.saver_def),
            meta.signature_def["serving_default"].outputs["output_0"],
        )
        session.run(y.name, {"x:0": X})
        prefix = saver.save(session, str(tmp_path / "step"), write_meta_graph=False)
        third = session.run(y.name, {"x:0": X})
        saver.restore(session, prefix)
        np.testing.assert_array_equal(session.run(y.name, {"x:0": X}), third)


def test_other_tag_sets_are_kept(tmp_path):
    with v1_graph() as (session, x):
        kernel = v1.Variable(weight())
        session.run(kernel.initializer)
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(
            session, ["train"], {"serving_default": v1_signature(x, -x @ kernel)}
        )
        builder.add_meta_graph(["serve"], {"serving_default": v1_signature(x, x @ kernel)})
        builder.save()
    result = Rewritten(tmp_path / "model", runs=[run_v1])
    np.testing.assert_allclose(run_v1(result.path, tags=["train"])[0], -X @ weight(), atol=1e-5)
    with pytest.raises(GraphpassError, match=r"no graph tagged 'gpu'\. Choose the tags 'train' or 'serve'"):
        passes.load(result.path, tags="gpu")


def test_one_signature_can_be_chosen(tmp_path):
    scale = tf.Variable(2.0)
    other = tf.function(lambda x: x * scale.assign(3.0), input_signature=[SPEC])
    source = save_v2(tmp_path / "model", lambda x: x * scale, {"other": other}, scale=scale)
    model = passes.load(source, signature="serving_default")
    passes.Pipeline.parse("freeze-variables").run(model)
    model.save(tmp_path / "out")
    assert not model.variables
    assert list(tf.saved_model.load(str(tmp_path / "out")).signatures) == ["serving_default"]
    np.testing.assert_array_equal(run_v1(tmp_path / "out")[0], X * 2)


def test_chosen_outputs_become_the_signature(tmp_path):
    with v1_graph() as (session, x):
        hidden = tf.matmul(x, v1.Variable(weight()), name="hidden")
        source = save_v1(tmp_path / "model", session, x, tf.nn.relu(hidden))
    passes.load(source, outputs="hidden").save(tmp_path / "out")
    outputs = tf.saved_model.load(str(tmp_path / "out")).signatures["serving_default"](x=tf.constant(X))
    np.testing.assert_allclose(outputs["hidden"], X @ weight(), atol=1e-5)


def test_a_custom_gradient_that_captures_a_tensor_does_not_break_loading(tmp_path):
    @tf.custom_gradient
    def square(x):
        double = tf.identity(x + x)
        return x * x, lambda upstream: upstream * double

    Rewritten(save_v2(tmp_path / "model", square), "default")


def test_other_files_come_along_but_links_to_the_outside_are_not_read(tmp_path):
    source = save_dense(tmp_path / "model")
    (source / "assets.extra").mkdir()
    (source / "assets.extra/warmup").write_text("kept")
    (tmp_path / "secret").write_text("secret")
    (source / "assets.extra/link").symlink_to(tmp_path / "secret")
    extra = Rewritten(source, runs=()).path / "assets.extra"
    assert (extra / "warmup").read_text() == "kept"
    assert (extra / "link").is_symlink()
