import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.cli import main
from passes.trt.engines.node import find_engines
from passes.trt.engines.settings import EngineSettings
from passes.trt.precision.table import read_table
from passes.trt.serving.disk import DiskCache
from tests.stored.samples import PLAN, V1, WEIGHTS, assert_has_the_fields_of

X = np.arange(64, dtype=np.float32).reshape(2, 32) % 5


class Original(tf.Module):
    def __init__(self):
        self.kernel = tf.Variable(WEIGHTS)

    @tf.function(input_signature=[tf.TensorSpec([None, 32], name="x")])
    def __call__(self, x):
        return {"y": tf.floor(tf.nn.relu(x @ self.kernel + 1))}


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    shutil.copytree(V1, tmp_path / "v1")
    monkeypatch.chdir(tmp_path / "v1")


def graphpass(command):
    assert main(shlex.split(command)) == 0


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("name", ["saved_model", "graph.pb"])
def test_a_converted_model(name):
    (engine,) = find_engines(passes.load(name))
    assert engine.settings == EngineSettings("fp16")
    (plan,) = engine.plans
    assert (plan.profile, plan.tensorrt) == ((((1, 32), (8, 32), (32, 32)),), "tensorrt-rtx 1.4.0.76")
    assert plan.read() == PLAN
    constants = [node.output.constant for node in engine.function.find("Const")]
    assert any(np.array_equal(each, WEIGHTS) for each in constants)


def test_a_converted_model_written_again_runs_in_tensorflow():
    graphpass("optimize saved_model -o again")
    assert find_engines(passes.load("again"))[0].plans[0].read() == PLAN
    loaded = tf.saved_model.load("again")
    got = loaded.signatures["serving_default"](x=tf.constant(X))["y"]
    np.testing.assert_array_equal(got, np.floor(np.maximum(X @ WEIGHTS + 1, 0)))


def test_a_newer_engine_is_carried_along_but_not_read(capsys):
    Path("newer.pb").write_bytes(Path("graph.pb").read_bytes().replace(b'"version":1', b'"version":2'))
    graphpass("optimize newer.pb -o again.pb")
    assert main(["inspect", "again.pb"]) == 2
    assert "format version 2, and this graphpass reads version 1" in capsys.readouterr().err


def test_a_calibration_table():
    table = read_table("table.json")
    assert (table.method, table.samples) == ("percentile 99.99", 1)
    assert list(table.limits.values()) == [{"x:0": X.max()}]
    table.save("again.json")
    assert read_json("again.json") == read_json("table.json")


def test_a_cache_entry():
    assert DiskCache("cache", 1000).get(f"{0:064}.plan") == PLAN


def test_a_folder_of_plans():
    passes.trt.save_plans(passes.load("saved_model"), "again")
    assert_has_the_fields_of("plans/plans.json", read_json("again/plans.json"))
    assert Path("again/0.plan").read_bytes() == Path("plans/0.plan").read_bytes()


def test_a_reproducer():
    graphpass(Path("reproducer/command.txt").read_text().removeprefix("graphpass "))
    assert len(list(passes.load("reproducer/result.pb").graph.find("Tanh"))) == 1


def test_the_summary_of_inspect(capsys):
    graphpass("inspect saved_model --json")
    assert_has_the_fields_of("inspect.json", json.loads(capsys.readouterr().out))


def test_the_reports_of_optimize_and_trt():
    original = Original()
    tf.saved_model.save(original, "model", signatures=original.__call__)
    Path("samples").mkdir()
    np.savez("samples/0.npz", x=X)
    graphpass("optimize model -o lean --report optimize_now.json")
    graphpass("trt model --dry-run --precision fp16 --exclude-ops Floor --samples samples --report now.json")
    assert_has_the_fields_of("optimize.json", read_json("optimize_now.json"))
    assert_has_the_fields_of("trt.json", read_json("now.json"))
