import json
import sys

import numpy as np
import pytest

import passes
from benchmarks import conversion, optimizers, scaling
from benchmarks.synthetic import OUTPUT, SHAPES, graph_of
from passes.verify.native import fetch


@pytest.mark.parametrize("shape", SHAPES)
def test_a_synthetic_graph_has_its_size_and_keeps_its_result(shape):
    model = passes.load(graph_of(shape, 200), inputs=["x", "flag"], outputs=[OUTPUT])
    feeds = {"x:0": np.float32([[0.001, -0.002, 0.003, 0]]), "flag:0": np.array(True)}
    nodes, expected = model.node_count, fetch(model, feeds, ["y:0"])["y:0"]
    passes.Pipeline.parse("default").run(model)
    assert model.node_count < nodes == pytest.approx(200, abs=20)
    np.testing.assert_array_equal(fetch(model, feeds, ["y:0"])["y:0"], expected)


def test_grappler_is_given_real_work(tmp_path):
    (graph := tmp_path / "graph.pb").write_bytes(graph_of("chain", 90))
    assert 20 < optimizers.OPTIMIZERS["grappler"](graph, OUTPUT)["nodes"] < 70


def test_optimizers_alternate_and_each_gets_its_median_run(monkeypatch):
    order, seconds = [], {"a": iter([3, 1, 2]), "b": iter([5, None])}

    def once(name, *_):
        order.append(name)
        return {"cpu_seconds": time} if (time := next(seconds[name])) else {"failure": "it died"}

    monkeypatch.setattr(optimizers, "_once", once)
    results = optimizers.measure(["a", "b"], None, OUTPUT, repeats=3)
    assert (order, results) == (list("ababa"), {"a": {"cpu_seconds": 2}, "b": {"failure": "it died"}})


def test_scaling_gives_up_on_a_peer_that_was_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(scaling, "_LARGEST_REPEATED", 0)
    options = ["fan", "--sizes", "50", "500", "--grappler-limit", "0.01", "-o", str(tmp_path / "r.json")]
    monkeypatch.setattr(sys, "argv", ["scaling", *options])
    scaling.main()
    small, large = json.loads((tmp_path / "r.json").read_text())["rows"]
    assert small["grappler"]["cpu_limit"] == 0.01 and "grappler" not in large
    assert large["graphpass"]["nodes"] < large["graphpass"]["nodes_before"] == pytest.approx(500, abs=10)


def test_conversion_marks_a_peers_figures_that_come_from_another_run(tmp_path, monkeypatch):
    cost, recorded, output = {"cpu_seconds": 1}, tmp_path / "onnx.json", tmp_path / "r.json"
    recorded.write_text(json.dumps({"opset": 17, "rows": [{"model": "encoder", "tf2onnx": cost}]}))
    monkeypatch.setattr(
        conversion, "cost_of", lambda module, first, *_: {"cpu_seconds": 2, "ran": str(first)}
    )
    monkeypatch.setattr(sys, "argv", ["", "zoo", "encoder", "--recorded", str(recorded), "-o", str(output)])
    conversion.main()
    results = json.loads(output.read_text())
    (row,) = results["rows"]
    assert results["tf2onnx"] == {"opset": 17, "same_run": False} and row["tf2onnx"] == cost
    assert [row[name]["ran"] for name in ("trt", "optimize", "grappler")] == [
        "trt",
        "optimize",
        "zoo/encoder",
    ]
