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


def test_a_model_whose_objects_tensorflow_cannot_revive_gets_no_traceback(
    graphpass, saved_model, monkeypatch
):
    def load(*arguments):
        raise AttributeError("'_UserObject' object has no attribute 'add_slot'")

    monkeypatch.setattr("tensorflow.saved_model.load", load)
    assert "verified" in graphpass("optimize", saved_model, "-o", "out", "--verify").out
    assert "Keras 2" in graphpass("run", saved_model, "--shape", "1x8x8x3", code=2).err
