"""What `graphpass trt` tells about a model that is not ideal, and what it makes of --feed."""

import json

import numpy as np
import pytest
import tensorflow as tf

from passes.cli import main
from tests.trt.engines import normal

v1 = tf.compat.v1


@pytest.fixture
def trt(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)

    def run(function, *flags, shape=(None, 8)):
        with tf.Graph().as_default() as graph:
            tf.identity(function(v1.placeholder(tf.float32, shape, "x")), "y")
        (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
        code = main(["trt", "m.pb", "--outputs", "y", "-o", "o.pb", "--force", "--report", "r.json", *flags])
        printed = capsys.readouterr()
        return code, printed.out.splitlines(), printed.err, json.loads((tmp_path / "r.json").read_text())

    return run


def dense(x, scale=1):
    return tf.nn.relu(x @ (normal(8, 8) * scale) + 1)


def test_long_names_fit_the_width_and_the_last_line_sums_up(trt):
    def model(x):
        with tf.name_scope("/".join(["a_very_long_scope"] * 20)):
            return tf.strings.as_string(dense(x)) + "!"

    _, lines, _, report = trt(model)
    assert max(map(len, lines[:-1])) <= 120
    assert "of the arithmetic is in engines; TensorFlow is needed. Next: " in lines[-1]
    assert report["needs_tensorflow"]


def test_a_fed_flag_gets_the_option_that_binds_it(trt):
    def model(x):
        flag = v1.placeholder(tf.bool, name="phase_train")
        return tf.cond(flag, lambda: tf.nn.dropout(dense(x), 0.5), lambda: dense(x))

    option = "bind-inputs{inputs=[phase_train],values=[false]},default"
    assert trt(model)[1][-1].endswith(f"--pipeline '{option}'")
    assert "TensorFlow is not needed. Next: try --precision fp16" in trt(model, "--pipeline", option)[1][-1]


def test_an_input_of_unknown_rank_is_named_and_no_engine_is_a_warning(trt):
    _, lines, errors, _ = trt(lambda x: tf.tanh(x * 2) + 1, shape=None)
    assert "the rank of the input 'x' is unknown: give it with --shape" in lines[-1]
    assert "NO ENGINE" in errors


def test_a_feed_shows_overflow(trt):
    np.save("x.npy", normal(2, 8) * 1000)
    code, _, _, report = trt(lambda x: dense(dense(x, 100), 0.01), "--precision", "fp16", "--feed", "x.npy")
    assert code == 0 and "could overflow" in report["engines"][0]["kept"][0]["reason"]
