import json

import pytest

import passes
from passes.ir import GraphpassError
from passes.trt.engines.node import find_engines
from tests.trt.serving.models import chain


def test_each_plan_is_written_and_described(tmp_path):
    model = chain("engine", batches=[(1, 1, 1), (2, 4, 8)])
    passes.trt.save_plans(model, tmp_path / "plans")
    index = json.loads((tmp_path / "plans/plans.json").read_text())
    written = [(tmp_path / "plans" / plan["file"]).read_bytes() for plan in index["plans"]]
    assert written == [bytes(plan.read()) for plan in find_engines(model)[0].plans]
    assert index["version"] == 1
    ranges = {"min": [2, 3], "opt": [4, 3], "max": [8, 3]}
    port = {"name": "input_0", "tensor": "x:0", "dtype": "float32", "signatures": {}}
    assert index["plans"][1]["inputs"] == [port | ranges]
    assert index["plans"][1]["outputs"][0]["read_by"] == ["y"]

    with pytest.raises(GraphpassError, match="already exists"):
        passes.trt.save_plans(model, tmp_path / "plans")


def test_a_model_without_plans_is_refused(tmp_path):
    with pytest.raises(GraphpassError, match="has no plans"):
        passes.trt.save_plans(chain("engine"), tmp_path / "plans")
    assert not any(tmp_path.iterdir())
