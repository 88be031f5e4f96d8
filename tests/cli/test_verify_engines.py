import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.testing import engines
from passes.trt.conversion import planning
from passes.trt.engines.node import find_engines
from passes.trt.engines.probe import probe_name
from passes.trt.network.registry import converters

WEIGHTS = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)

WRONG_PASS = """
import passes

@passes.register_pass("flip-tanh")
def flip(model):
    for segment in passes.trt.segments(model):
        for node in segment.function.find("Tanh"):
            segment.function.replace(node, segment.function.add("Sin", node.inputs).output)
"""


def layers(x):
    return tf.tanh(tf.nn.relu(x @ WEIGHTS + 0.5, "rectified")) * 2


@pytest.fixture
def break_converter(monkeypatch):
    def replace(op, function):
        monkeypatch.setitem(converters(), op, dataclasses.replace(converters()[op], function=function))

    return replace


def test_a_right_engine_is_verified_and_gets_a_probe(graphpass, graph_file):
    original = graph_file(layers)
    out = graphpass("trt", original, "-o", "out.pb", "--verify", "--precision", "fp16").out
    assert "verified: 3 output tensors" in out and "3 engine calls" in out
    # More than float32 would round.
    assert float(out.split("largest relative error ")[1].split()[0]) > 1e-4
    assert [probe_name(each) is not None for each in find_engines(passes.load("out.pb"))] == [True]
    assert "3 engine calls" in graphpass("verify", original, "out.pb").out


@pytest.mark.parametrize("tail", [tf.identity, tf.math.lgamma, lambda y: tf.argmax(y * 0, 1)])
def test_a_wrong_converter_is_named(graphpass, graph_file, break_converter, tail):
    break_converter("Relu", lambda net, node, x: x * -100.0)
    model = graph_file(lambda x: [tail(y := layers(x)), tf.argmax(y, 1)])
    out = graphpass("trt", model, "-o", "out.pb", "--verify", code=1).out
    assert "MISMATCH" in out and "first layer at fault: node 'rectified' (Relu)" in out
    assert not Path("out.pb").exists()


def test_an_overflow_in_float16_is_named(graphpass, graph_file, break_converter):
    break_converter("Relu", lambda net, node, x: net.activation("RELU", x * 6e4) / 6e4)
    graphpass("trt", graph_file(layers), "-o", "a.pb", "--verify")
    out = graphpass("trt", graph_file(layers), "-o", "b.pb", "--verify", "--precision", "fp16", code=1).out
    assert "node 'rectified'" in out and "is inf" in out


def test_near_ties_are_no_alarm(graphpass, graph_file):
    weights = np.random.default_rng(0).normal(size=(3, 2000)).astype(np.float32)
    model = graph_file(lambda x: tf.math.top_k(tf.tanh(x @ weights / 4) + 1, 500).indices)
    out = graphpass("trt", model, "-o", "out.pb", "--verify", "--precision", "fp16").out
    assert "verified: " in out and "near ties" in out


def test_a_model_that_is_too_large_is_not_verified(graphpass, graph_file, monkeypatch):
    monkeypatch.setattr(engines, "why_no_gpu", lambda: "no GPU")
    monkeypatch.setattr(engines, "_MAX_SECONDS", -1)
    out = graphpass("trt", graph_file(layers), "-o", "out.pb", "--verify", code=1).out
    assert "NOT VERIFIED: the engines are too large" in out


def test_a_wrong_pass_on_segments_is_named_with_no_second_build(graphpass, graph_file, monkeypatch):
    Path("flip.py").write_text(WRONG_PASS)
    builds, build = [], planning.build_plan
    monkeypatch.setattr(planning, "build_plan", lambda *given: builds.append(1) or build(*given))
    flags = ["--pipeline", "default,outline-segments,flip-tanh,choose-precision,build-engines", "--verify"]
    out = graphpass("optimize", graph_file(layers), "-o", "out.pb", "--plugin", "flip.py", *flags, code=1).out
    assert "pass at fault: flip-tanh" in out and len(builds) == 1


def test_the_backend_imports_tensorrt_before_any_callback():
    script = "import sys, passes.testing as t; t.InterpreterBackend(); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert {"tensorrt", "tensorrt_rtx"} & set(modules.split())


def test_a_calibrated_model_is_verified_on_its_first_sample(graphpass, graph_file):
    random, weights = np.random.default_rng(0), np.tile(WEIGHTS[:1], (64, 1))
    model = graph_file(lambda x: tf.nn.relu((x @ WEIGHTS) @ weights + 1e-4))
    Path("samples").mkdir()
    np.savez("samples/0.npz", x=random.normal(0, 1e-2, (16, 3)))
    out = graphpass(
        "trt", model, "-o", "out.pb", "--verify", "--precision", "int8", "--samples", "samples"
    ).out
    assert "verifying on samples/0.npz" in out and "verified: 1 output tensor" in out
