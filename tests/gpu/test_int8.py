"""Calibrated engines on a GPU, against the network interpreter."""

import os
from pathlib import Path

import numpy as np
import pytest

import passes
from benchmarks import int8_digits
from bindings import tensorrt
from bindings.tensorrt_int8 import LayerKind, refusal
from tests.trt.precision.models import batches, converted, convolutional, dense, distance, served

pytestmark = pytest.mark.gpu

ONE_LEVEL = 1 / 127


def test_matrix_products_build_in_int8(figures):
    figures(**{kind.name: refusal(kind) for kind in LayerKind})
    assert refusal(LayerKind.MATRIX) is None


def check_against_the_interpreter(make, model, x, figures):
    """Noise in the last bits sends a few values to the next level, which costs less than rounding all."""
    got, want, exact = served(model, x, on_gpu=True), served(model, x), served(converted(make())[0], x)
    figures(from_interpreter=distance(got, want), of_quantization=distance(want, exact))
    assert distance(got, want) < distance(want, exact)


def test_an_int8_engine_rounds_as_the_interpreter_does(figures):
    samples = batches(dense())
    model, engine = converted(dense(), precision="int8", samples=samples)
    assert engine.int8_nodes == ["first", "second"]
    check_against_the_interpreter(dense, model, samples[0], figures)


def test_sums_of_many_top_levels_do_not_overflow():
    """Inputs of 127 levels each, against weights of the same signs, sum to several times 65,504."""
    weights = dense().graph.node("first").inputs[1].constant
    x = np.sign(weights.T[:8])
    model, _ = converted(dense(), precision="int8", samples=[x])
    assert distance(served(model, x, on_gpu=True), served(model, x)) < ONE_LEVEL


def test_what_does_not_build_in_int8_runs_in_fp16(figures):
    samples = batches(convolutional())
    model, engine = converted(convolutional(), precision="int8", samples=samples)
    kinds = [LayerKind[name] for name in ("CONVOLUTION", "DEPTHWISE", "TRANSPOSED", "MATRIX")]
    assert engine.int8_nodes == [kind.name for kind in kinds if refusal(kind) is None]
    check_against_the_interpreter(convolutional, model, samples[0], figures)


def test_a_simulated_model_keeps_its_levels_in_an_engine(figures):
    samples = batches(dense())
    model, _ = converted(dense(), precision="int8", samples=samples, simulate=True)
    passes.trt.convert(model, require_full=True)
    check_against_the_interpreter(dense, model, samples[0], figures)


@pytest.mark.xfail(tensorrt.may_insist_on_tf32(), reason="TensorRT-RTX 1.4 ignores the switch")
def test_tf32_can_be_turned_off(figures):
    """A float32 sum of 64 products is within about 2**-21 of the exact one, and a TF32 sum within 2**-11."""
    (x,) = batches(dense(), 1)
    models = {f"tf32_{flag}": converted(dense(), tf32=flag)[0] for flag in (True, False)}
    errors = {name: distance(served(each, x, on_gpu=True), served(each, x)) for name, each in models.items()}
    figures(**errors)
    assert errors["tf32_False"] < 2**-16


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
    # Four layers, each with two rounded operands, whose errors add as independent noise.
    assert all(row["relative_error_of_logits"] < 8**0.5 * ONE_LEVEL for row in rows)
    assert all(row["points_lost"] < 1 and not row["int8_layers"].startswith("0") for row in rows[1:])
