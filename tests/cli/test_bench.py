import json
from pathlib import Path

import pytest
import tensorflow as tf

import passes
from bindings import tensorflow, tensorrt
from passes.bench import contest, variants
from passes.bench.worker import Worker
from passes.testing.backend import InterpreterBackend
from passes.trt.serving import model as serving
from tests.manager.models import chain
from tests.registry import scratch_registry  # noqa: F401
from tests.stored.samples import assert_has_the_fields_of

PLUGIN = """
import passes

@passes.register_pass("tanh-to-sin")
def tanh_to_sin(model):
    for node in model.graph.find("Tanh"):
        model.graph.rewrite(node, "Sin", node.inputs)
"""

needs_tensorrt = pytest.mark.skipif(not tensorrt.is_installed(), reason="needs TensorRT")


class Local(Worker):
    """Spares each contestant a new process and its import of TensorFlow."""

    def __init__(self, environment=None):
        self._loaded = None

    def __exit__(self, *_):
        pass

    def call(self, function, *arguments):
        variants._Loaded.call = self._loaded
        result = function(*arguments)
        self._loaded = variants._Loaded.call
        return result


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(contest, "Worker", Local)
    monkeypatch.setattr("passes.trt.runtime.queue.why_no_gpu", lambda: "there is no GPU")
    monkeypatch.setattr(contest, "why_no_gpu", lambda: "there is no GPU")
    yield
    variants._Loaded.resources.close()


def rows_of(text):
    return {row["name"]: row for row in json.loads(text)["rows"]}


def test_a_graph_that_needs_a_gpu_is_timed_once_lowered(graphpass, graph_file, in_process):
    def function(x):
        return tf.nn.space_to_depth(tf.tile(x[:, :, None, None], [1, 2, 2, 2]), 2, data_format="NCHW")

    out = graphpass("bench", graph_file(function), "--seconds", 0, "--json").out
    assert [row["status"] for row in rows_of(out).values()] == ["timed", "timed"]
    assert "the reference is its graph after convert-layout" in json.loads(out)["notes"][0]


def test_each_form_is_timed_in_its_own_process(graphpass, saved_model):
    options = ["--pipeline", "default", "--shape", "image=4x8x8x3", "--seconds", 0.05, "--threads", 1]
    out = graphpass("bench", saved_model, *options, "--report", "r.json").out
    assert "image[4,8,8,3], host to host" in out and "p99 ms" in out and "wrote r.json" in out
    results = json.loads(Path("r.json").read_text())
    assert_has_the_fields_of("bench.json", results)
    assert results["versions"]["tensorflow"] == tf.__version__
    original, optimized = results["rows"]
    assert (original["name"], original["speed"]["speedup"], optimized["status"]) == ("original", 1, "timed")
    assert "conversion" not in original and optimized["conversion"]["seconds"] > 0
    assert optimized["error"] < 1e-5 and optimized["speed"]["p99_ms"] >= optimized["speed"]["median_ms"] > 0
    assert f"{optimized['speed']['median_ms']:,.3f}" in out


def test_wrong_outputs_get_no_speed(graphpass, graph_file, in_process):
    Path("plugin.py").write_text(PLUGIN)
    options = ["--plugin", "plugin.py", "--pipeline", "tanh-to-sin", "--pipeline", "prune", "--seconds", 0]
    rows = rows_of(graphpass("bench", graph_file(), *options, "--json", code=1).out)
    assert [row["status"] for row in rows.values()] == ["timed", "wrong", "timed"]
    assert "speed" not in rows["tanh-to-sin"] and "differs in" in rows["tanh-to-sin"]["reason"]


def test_a_failing_conversion_spares_the_others(graphpass, graph_file, monkeypatch):
    Path("plugin.py").write_text(PLUGIN.replace("tanh-to-sin", "broken").replace('"Sin"', '"Nonsense"'))
    monkeypatch.setattr(tensorflow, "is_installed", lambda: False)
    options = ["--plugin", "plugin.py", "--pipeline", "broken", "--pipeline", "prune"]
    out = graphpass("bench", graph_file(), *options, code=1).out
    assert "broken: no speed (failed): pass broken" in out and "prune: no speed (unavailable)" in out


def test_part_of_a_saved_model_is_timed(graphpass, saved_model, in_process):
    (name,) = passes.load(saved_model).signatures["serving_default"].outputs.values()
    rows = rows_of(graphpass("bench", saved_model, "--outputs", name, "--seconds", 0, "--json").out)
    assert [row["status"] for row in rows.values()] == ["timed", "timed"]


@needs_tensorrt
def test_without_a_gpu_engines_are_built_but_not_timed(graphpass, saved_model, in_process):
    rows = rows_of(graphpass("bench", saved_model, "--precision", "fp16", "--seconds", 0, "--json").out)
    assert list(rows) == ["original", "default", "default + fp16"]
    engines = rows["default + fp16"]
    assert (engines["status"], engines["reason"]) == ("unavailable", "there is no GPU")
    assert "conversion" in engines and "speed" not in engines


@needs_tensorrt
def test_without_tensorflow_engines_are_checked_by_numpy(graphpass, saved_model, in_process, monkeypatch):
    graphpass("trt", saved_model, "-o", "converted")
    monkeypatch.setattr(tensorflow, "is_installed", lambda: False)
    monkeypatch.setattr(tensorflow, "library", lambda: pytest.fail("TensorFlow was asked for"))
    monkeypatch.setattr(contest, "why_no_gpu", lambda: None)
    monkeypatch.setattr("passes.trt.runtime.queue.why_no_gpu", lambda: None)
    monkeypatch.setattr(serving, "GpuBackend", lambda *_: InterpreterBackend())
    for model, expected in (
        (saved_model, {"original": None, "default": None, "default + fp32": 1, "default + fp16": 1}),
        ("converted", {"original": None, "its engines": 1}),
    ):
        rows = rows_of(graphpass("bench", model, "--seconds", 0, "--json").out)
        assert {name: row.get("runs_on") for name, row in rows.items()} == {
            name: runs and "TensorRT" for name, runs in expected.items()
        }
        assert all(
            row["error"] < 1e-2 and "speedup" not in row["speed"] for row in rows.values() if "speed" in row
        )
        assert "needs TensorFlow" in rows["original"]["reason"]


def test_outputs_saved_by_run_stand_in_for_the_originals(graphpass, graph_file, in_process):
    graph, shape = graph_file(), ["--shape", "x=2x3"]
    graphpass("run", graph, *shape, "-o", "y.npz", "--repeats", 0)
    options = [*shape, "--expected", "y.npz", "--seconds", 0]
    assert "the expected outputs were given" in graphpass("bench", graph, *options).out
    assert "default: no speed (wrong)" in graphpass("bench", graph, *options, "--seed", 1, code=1).out
    assert "never replaced" in graphpass("bench", graph, *options, "--report", "y.npz", "--force", code=2).err
    assert "must hold the outputs" in graphpass("bench", graph, *options, "--outputs", "Tanh", code=2).err


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (tf.tanh, ["--pipeline", "prun"], "prune"),
        (tf.tanh, ["--shape", "x=1x3", "--shape", "x=2x3"], "one shape for each input"),
        (lambda x: tf.gather(x, 999), [], "the original does not run"),
        (lambda x: x + tf.random.uniform([3]), [], "none could be checked"),
    ],
)
def test_bad_requests_are_refused(graphpass, graph_file, function, options, message):
    assert message in graphpass("bench", graph_file(function), *options, "--report", "r.json", code=2).err
    assert not Path("r.json").exists()


@pytest.mark.usefixtures("scratch_registry")
def test_the_python_harness_times_a_pass_of_this_process(in_process):
    passes.register_pass("mine")(lambda model: None)
    model = chain("Tanh")
    results = passes.bench.run(model, ["default,mine"], shapes={"x": [4, 3]}, seconds=0.01)
    assert [(row["name"], row["status"]) for row in results["rows"]] == [
        ("original", "timed"),
        ("default,mine", "timed"),
    ]
    speed = results["rows"][1]["speed"]
    for key in ("median_ms", "cpu_ms", "speedup"):
        assert speed[f"{key}_interval"][0] <= speed[key] <= speed[f"{key}_interval"][1]
    assert results["inputs"] == {"x": [4, 3]}


def test_a_regression_against_a_baseline_exits_with_1(graphpass, graph_file, in_process):
    command = ["bench", graph_file(), "--seconds", 0]
    earlier = json.loads(graphpass(*command, "--json").out)
    for factor, code, verdict in ((1e4, 0, "no regression: default"), (1e-4, 1, "REGRESSION: default")):
        speed = {"median_ms": factor, "cpu_ms": factor}
        rows = [{**row, "speed": speed} for row in earlier["rows"]]
        Path("earlier.json").write_text(json.dumps({**earlier, "rows": rows}))
        assert verdict in graphpass(*command, "--baseline", "earlier.json", code=code).out
