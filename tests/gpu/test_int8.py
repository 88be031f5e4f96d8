"""Calibrated engines on a GPU, against the network interpreter."""

import os
from pathlib import Path

import numpy as np
import pytest

import passes
from benchmarks import int8_digits
from bindings.tensorrt_int8 import LayerKind, refusal
from tests.trt.quantization.models import batches, converted, convolutional, dense, distance, served

pytestmark = pytest.mark.gpu


def test_matrix_products_build_in_int8(figures):
    figures(**{kind.name: refusal(kind) for kind in LayerKind})
    assert refusal(LayerKind.MATRIX) is None


def test_an_int8_engine_rounds_as_the_interpreter_does(figures):
    samples = batches(dense())
    model, engine = converted(dense(), precision="int8", samples=samples)
    assert engine.int8_nodes == ["first", "second"]
    got, exact = served(model, samples[0], on_gpu=True), served(converted(dense())[0], samples[0])
    from_interpreter, from_float = distance(got, served(model, samples[0])), distance(got, exact)
    figures(from_interpreter=from_interpreter, from_float32=from_float)
    assert from_interpreter < from_float / 2 and from_float < 0.03


def test_what_does_not_build_in_int8_runs_in_fp16(figures):
    samples = batches(convolutional())
    model, engine = converted(convolutional(), precision="int8", samples=samples)
    kinds = [LayerKind[name] for name in ("CONVOLUTION", "DEPTHWISE", "TRANSPOSED", "MATRIX")]
    error = distance(served(model, samples[0], on_gpu=True), served(model, samples[0]))
    figures(int8=engine.int8_nodes, kept=[each.reason for each in engine.kept], from_interpreter=error)
    assert engine.int8_nodes == [kind.name for kind in kinds if refusal(kind) is None]
    assert error < 0.01


def test_a_simulated_model_keeps_its_levels_in_an_engine():
    samples = batches(dense())
    model, _ = converted(dense(), precision="int8", samples=samples, simulate=True)
    passes.trt.convert(model, tf32=False, require_full=True)
    assert distance(served(model, samples[0], on_gpu=True), served(model, samples[0])) < 1e-3


def test_samples_keep_an_overflowing_layer_finite():
    samples = batches(dense(), scale=1000)
    exact = served(converted(dense(100))[0], samples[0])
    blind, _ = converted(dense(100), precision="fp16")
    assert not np.isfinite(served(blind, samples[0], on_gpu=True)).all()
    informed, _ = converted(dense(100), precision="fp16", samples=samples)
    assert distance(served(informed, samples[0], on_gpu=True), exact) < 5e-3


def test_digits_lose_under_a_point(figures):
    if "GRAPHPASS_DIGITS" not in os.environ:
        pytest.skip("GRAPHPASS_DIGITS must name a folder that benchmarks.int8_digits has trained into")
    rows = list(int8_digits.measure(Path(os.environ["GRAPHPASS_DIGITS"]), int8_digits.GPU))
    figures(rows=rows)
    assert all(row["points_lost"] < 1 and not row["int8_layers"].startswith("0") for row in rows[1:])
