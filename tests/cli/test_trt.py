import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from bindings import tensorrt
from passes.testing.backend import InterpreterBackend

pytestmark = pytest.mark.skipif(not tensorrt.is_installed(), reason="needs TensorRT")


def test_a_model_becomes_one_verified_engine(graphpass, saved_model, monkeypatch):
    options = ["--precision", "FP16", "--shape", "image=1x8x8x3:2x8x8x3:4x8x8x3", "--workspace", "1G"]
    out = graphpass("trt", saved_model, "-o", "out", *options, "--report", "r.json", "--verify").out
    assert "1 engine for" in out and "through the engines" in out
    report = json.loads(Path("r.json").read_text())
    assert (len(report["engines"]), report["unconverted"]) == (1, [])
    (engine,) = json.loads(graphpass("inspect", "out", "--json").out)["engines"]
    assert engine["precision"] == "fp16" and engine["plans"][0]["profile"][0][2] == [4, 8, 8, 3]

    monkeypatch.setattr("passes.trt.serving.model.GpuBackend", lambda *_: InterpreterBackend())
    assert "engine calls" in graphpass("verify", saved_model, "out").out
    assert "engine at fault: " in graphpass("verify", saved_model, "out", "--tolerance", "1e-5", code=1).out
    assert (
        "TensorRT ran, without TensorFlow"
        in graphpass("run", "out", "--shape", "2x8x8x3", "--repeats", 1).out
    )
    fallback = graphpass("run", "out", "--shape", "5x8x8x3", "--repeats", 0).out
    assert "the native path ran: " in fallback
    graphpass("run", "out", "--shape", "5x8x8x3", "--strict", code=2)


def test_a_mixed_precision_model_is_verified_at_its_own_precision(graphpass, monkeypatch):
    def network(x):
        x = tf.cast(x, tf.bfloat16)
        return tf.cast(tf.nn.softmax(tf.nn.gelu(x * 3 + 1) * 4), tf.float32)

    module = tf.Module()
    module.serve = tf.function(network, [tf.TensorSpec([4, 32], name="x")])
    tf.saved_model.save(module, "mixed", module.serve)
    out = graphpass("trt", "mixed", "-o", "out", "--verify").out
    assert "engine calls" in out and "the original computes in bf16" in out
    graphpass("verify", "mixed", "out", "--tolerance", "1e-4", code=1)


def test_a_dry_run_gives_reasons_and_writes_nothing(graphpass, saved_model):
    out = graphpass("trt", saved_model, "--dry-run", "--exclude-ops", "Mean").out
    assert "dry run" in out and "1 op in no engine" in out
    assert (
        "Mean"
        in graphpass("trt", saved_model, "-o", "out", "--exclude-ops", "Mean", "--require-full", code=2).err
    )
    assert "-o OUT" in graphpass("trt", saved_model, code=2).err
    assert not os.listdir()


def test_samples_give_a_table_that_serves_again(graphpass, saved_model):
    os.mkdir("samples")
    np.savez("samples/0.npz", image=np.random.default_rng(0).normal(size=(4, 8, 8, 3)))
    int8 = ["trt", saved_model, "--precision", "int8"]
    calibrating = [*int8, "--samples", "samples", "--calibration", "max", "--save-table", "t.json"]
    assert "(1 sample, max)" in graphpass(*calibrating, "--simulate", "--dry-run").out
    assert "already exists" in graphpass(*calibrating, "--dry-run", code=2).err

    reusing = [*int8, "--table", "t.json"]
    out = graphpass(*reusing, "--simulate", "-o", "plain", "--report", "r.json").out
    report = json.loads(Path("r.json").read_text())
    assert "4 layers in INT8" in out and report["calibration"] == {"method": "max", "samples": 1}
    graphpass("verify", saved_model, "plain", "--feed", "samples/0.npz", "--tolerance", "0.1")
    graphpass("verify", saved_model, "plain", "--feed", "samples/0.npz", code=1)
    graphpass(*reusing, "-o", "engines")
    assert "never replaced" in graphpass(*reusing, "--dry-run", "--report", "t.json", "--force", code=2).err
    assert "needs --samples" in graphpass(*reusing, "--dry-run", "--save-table", "u.json", code=2).err
