import importlib.util
import runpy
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes import Pipeline
from passes.manager.hooks import CheckStructure
from passes.manager.plugins import load_installed_plugins
from passes.testing import assert_equivalent, graphs
from tests.docs.reader import ROOT, run_tests_in
from tests.graphs import Traced
from tests.registry import forgetting

EXAMPLES = ROOT / "examples"


@pytest.fixture
def printed_by(capsys):
    def run(name):
        with forgetting(EXAMPLES):
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_some_test_runs_each_example():
    # The README's `make demo` runs the demo.
    users = [ROOT / "Makefile", *ROOT.glob("tests/**/*.py")]
    text = "".join(path.read_text() for path in users)
    assert [path.name for path in EXAMPLES.glob("*.py") if path.stem not in text] == []


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers and a download")
def test_the_pretrained_classifier_keeps_its_labels(tmp_path):
    command = [sys.executable, EXAMPLES / "distilbert.py", tmp_path]
    assert "20 of 20 labels" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_custom_pass_passes_its_property_test():
    with forgetting(EXAMPLES):
        run_tests_in(EXAMPLES / "test_custom_pass.py")


def test_the_pipeline_in_code_fuses_what_folding_has_uncovered(printed_by):
    text, *steps, left = printed_by("pipeline_in_code.py")
    assert (
        "fold-constants{max-bytes=4096},if{has-op=[Mul]}(fuse-subtraction)" in text
        and "fold-scales" not in text
    )
    assert any(step.startswith("fuse-subtraction: ") for step in steps)
    assert "Sub" in left and "Transpose" not in left


def test_the_grappler_plugin_changes_a_running_function(printed_by):
    assert printed_by("grappler_plugin.py") == [
        "before: [ 0.  4. 10.]",
        "during: [0. 4. 6.]",
        "after:  [ 0.  4. 10.]",
    ]


def test_the_package_builds_and_its_entry_point_brings_its_passes(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=EXAMPLES / "package", check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    with forgetting(tmp_path / "site"):
        load_installed_plugins.cache_clear()
        assert str(Pipeline("mine")).endswith(",fuse-squared-difference")
        assert_equivalent(graphs(lambda a, b: tf.square(a - b)), "fuse-squared-difference")
        assert Traced(lambda z: tf.square(z - 1j), z=np.complex64(2)).rewrite("mine").ops["Square"] == 1


@pytest.fixture
def example():
    with forgetting(EXAMPLES):
        yield importlib.import_module


WEIGHTS = np.random.default_rng(0).normal(size=(48, 512)).astype(np.float32)


def classifier(folder):
    module = tf.Module()
    module.w = tf.Variable(WEIGHTS)
    serve = tf.function(lambda image: {"scores": tf.tanh(tf.reshape(image, [-1, 48]) @ module.w / 9)})
    tf.saved_model.save(module, folder, serve.get_concrete_function(tf.TensorSpec([None, 4, 4, 3])))
    return passes.load(folder)


def served(model, folder, image):
    model.save(folder)
    loaded = tf.saved_model.load(str(folder))
    return {key: y.numpy() for key, y in loaded.signatures["serving_default"](image=image).items()}


@pytest.mark.parametrize(
    "name", ["fuse_conv", "float16_weights", "serve_pixels", "replace_with_function", "cost_analysis"]
)
def test_the_guide_examples_are_short(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40


def test_the_convolution_fusion_passes_its_property_test():
    with forgetting(EXAMPLES):
        run_tests_in(EXAMPLES / "fuse_conv.py")


def test_float16_weights_survive_default_and_saving(example, tmp_path):
    example("float16_weights")
    model, image = classifier(tmp_path / "in"), np.ones((2, 4, 4, 3), np.float32)
    Pipeline("store-float16,default").run(model)
    got = served(model, tmp_path / "out", image)["scores"]
    np.testing.assert_allclose(got, np.tanh(image.reshape(2, 48) @ WEIGHTS / 9), atol=2e-3)
    Pipeline("default").run(again := passes.load(tmp_path / "out"))
    assert WEIGHTS.nbytes / 2 < again.to_graph_def().ByteSize() < WEIGHTS.nbytes * 0.55


def test_a_saved_model_gains_uint8_preprocessing_and_a_label(example, tmp_path):
    example("serve_pixels")
    model = classifier(tmp_path / "in")
    Pipeline("serve-pixels,default").run(model, hooks=[CheckStructure()])
    pixels = np.random.default_rng(1).integers(0, 256, (3, 4, 4, 3), np.uint8)
    got = served(model, tmp_path / "out", pixels)
    want = np.tanh((pixels.reshape(3, 48) / 127.5 - 1) @ WEIGHTS / 9)
    np.testing.assert_allclose(got["scores"], want, atol=1e-5)
    np.testing.assert_array_equal(got["label"], want.argmax(1))


def test_a_subgraph_is_replaced_by_a_tf_function(example):
    example("replace_with_function")
    traced = Traced(lambda x: (e := tf.exp(x)) / tf.reduce_sum(e, -1, True), x=np.float32([[1, 2, 3]]))
    result = traced.rewrite("stable-softmax,default", rtol=1e-6)
    assert (result.fired["stable_softmax"], result.ops["Max"], result.model.functions) == (1, 1, {})
    np.testing.assert_array_equal(traced.run(result.model, x=np.float32([[0, 900, 0]]))[0], [[0, 1, 0]])


def test_a_later_pass_uses_an_analysis(example, tmp_path):
    example("cost_analysis")
    model = classifier(tmp_path / "in")
    Pipeline("place-heavy{device=/CPU:0}").run(model)
    assert {node.op for graph in model.graphs for node in graph if node.device == "/CPU:0"} == {"MatMul"}
