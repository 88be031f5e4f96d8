from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

X = np.float32([[1, 2, 3]])


def test_run_saves_outputs_under_their_keys(graphpass, saved_model):
    image = np.random.default_rng(0).normal(size=(2, 8, 8, 3))
    np.save("image.npy", image)
    out = graphpass("run", saved_model, "--feed", "image=image.npy", "-o", "out.npz").out
    assert "the native path ran" in out and "warm call:" in out
    expected = tf.saved_model.load(str(saved_model))(image.astype(np.float32))["logits"]
    np.testing.assert_allclose(np.load("out.npz")["logits"], expected, rtol=1e-5)


@pytest.mark.parametrize("feed", ["x=x.npy", "x:0=x.npy", "x.npy", "all.npz"])
def test_feeds_go_by_node_by_tensor_alone_or_in_an_archive(graphpass, graph_file, feed):
    np.save("x.npy", X)
    np.savez("all.npz", x=X)
    graphpass(
        "run",
        graph_file(lambda x: [x * 2, tf.as_string(x, precision=0)]),
        "--feed",
        feed,
        "-o",
        "y",
        "--repeats",
        0,
    )
    assert {key: array.tolist() for key, array in np.load("y").items()} == {
        "out0": [[2, 4, 6]],
        "out1": [[b"1", b"2", b"3"]],
    }


def test_run_makes_up_inputs_only_for_a_given_shape(graphpass, graph_file):
    assert "no value for the input 'x'" in graphpass("run", graph_file(), code=2).err
    assert "[5,3]" in graphpass("run", graph_file(), "--shape", "x=5x3").out


@pytest.mark.parametrize(
    ("array", "complaint"),
    [
        (np.array([["a", "b", "c"]]), "must be float32"),
        (np.zeros((1, 4)), "has the shape [?,3], not [1,4]"),
        (np.array([{}], object), "no NumPy file of numbers"),
    ],
)
def test_a_mistyped_feed_is_refused(graphpass, graph_file, array, complaint):
    np.save("x.npy", array)
    assert complaint in graphpass("run", graph_file(), "--feed", "x=x.npy", "-o", "out.npz", code=2).err
    assert not Path("out.npz").exists()


def test_verify_exits_by_its_verdict(graphpass, graph_file):
    original, close = graph_file(lambda x: x * 2), graph_file(lambda x: x * 2.01)
    assert "verified: 3 output tensors" in graphpass("verify", original, graph_file(lambda x: x + x)).out
    assert "MISMATCH: the output 'out0' differs" in graphpass("verify", original, close, code=1).out
    graphpass("verify", original, close, "--tolerance", "0.01")
    useless = graph_file(lambda x: x * np.nan)
    assert "proves nothing" in graphpass("verify", useless, useless, code=1).out


def test_verify_uses_the_users_inputs(graphpass, graph_file):
    models = graph_file(lambda x: tf.minimum(x, 100)), graph_file(lambda x: tf.minimum(x, 200))
    np.save("x.npy", X * 100)
    graphpass("verify", *models)
    graphpass("verify", *models, "--feed", "x=x.npy", code=1)


def test_a_model_whose_objects_tensorflow_cannot_revive_still_verifies_and_runs(
    graphpass, saved_model, monkeypatch
):
    def load(*arguments):
        raise AttributeError("'_UserObject' object has no attribute 'add_slot'")

    monkeypatch.setattr("tensorflow.saved_model.load", load)
    assert "verified" in graphpass("optimize", saved_model, "-o", "out", "--verify").out
    assert "logits" in graphpass("run", saved_model, "--shape", "1x8x8x3").out


@pytest.mark.parametrize(
    ("make", "values"), [(tf.sparse.from_dense, "y_values"), (tf.RaggedTensor.from_tensor, "y_component_0")]
)
def test_composite_outputs_are_compared_by_their_parts(graphpass, make, values):
    module = tf.Module()
    module.f = tf.function(
        lambda x: {"y": make(x * 2)}, [tf.TensorSpec([None, 3], name="x")], autograph=False
    )
    tf.saved_model.save(module, "model", module.f)
    assert "verified: " in graphpass("optimize", "model", "-o", "out", "--verify").out
    np.save("x.npy", X)
    graphpass("run", "out", "--feed", "x.npy", "-o", "y.npz", "--repeats", 0)
    assert np.load("y.npz")[values].tolist() == [2, 4, 6]


def test_run_keeps_the_lengths_of_strings_that_end_in_nul(graphpass, graph_file):
    np.save("x.npy", X * 0)
    out = graphpass(
        "run", graph_file(lambda x: tf.io.serialize_tensor(x)), "--feed", "x.npy", "-o", "y", "--repeats", 0
    ).out
    saved = np.load("y")
    whole = saved["out0"].item().ljust(saved["out0.lengths"], b"\0")
    assert "NUL" in out and whole == tf.io.serialize_tensor(X * 0).numpy()


def channels_first(x, scale=2.0):
    images = tf.tile(x[:, :, None, None], [1, 2, 2, 2])
    return tf.nn.space_to_depth(images, 2, data_format="NCHW") * scale


def test_a_graph_that_needs_a_gpu_is_compared_once_lowered(graphpass, graph_file):
    original = graph_file(channels_first)
    out = graphpass("optimize", original, "-o", "out.pb", "--verify").out
    assert "verified: " in out and "the reference is its graph after convert-layout" in out
    assert (
        "MISMATCH" in graphpass("verify", original, graph_file(lambda x: channels_first(x, 3.0)), code=1).out
    )


def test_an_output_that_is_random_only_in_training_is_compared_otherwise(graphpass, graph_file):
    def function(x):
        training = tf.compat.v1.placeholder(tf.bool, None, "training")
        return tf.cond(training, lambda: tf.nn.dropout(x + tf.ones([99, 1, 1]), 0.5), lambda: x)

    out = graphpass("optimize", graph_file(function), "-o", "out.pb", "--verify").out
    assert "verified: 2 output tensors" in out and "on some inputs" in out
