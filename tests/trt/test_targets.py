"""Plans for one kind of GPU, met on another."""

import contextlib
import json
from types import SimpleNamespace

import pytest
import tensorflow as tf

import passes
from bindings import cuda, execution, tensorrt
from passes.testing import InterpreterBackend
from passes.trt.engines import build
from passes.trt.engines.node import find_engines
from tests.graphs import Traced
from tests.trt.engines import convert, normal

X = normal(2, 8)
GRAPH = Traced(lambda x: tf.tanh(x @ normal(8, 8) + 1), x=X)
T4, L4, L40S = (
    SimpleNamespace(name=name, capability=capability, ordinal=0)
    for name, capability in (("T4", (7, 5)), ("L4", (8, 9)), ("L40S", (8, 9)))
)


def test_turing_gets_a_plan_of_its_own(tmp_path):
    default, turing = (convert(GRAPH, target=target)[0] for target in ("ampere", "turing"))
    assert len({bytes(find_engines(model)[0].plans[0].read()) for model in (default, turing)}) == 2
    passes.trt.save_plans(turing, tmp_path / "plans")
    assert json.loads((tmp_path / "plans/plans.json").read_text())["plans"][0]["target"] == "turing"
    with pytest.raises(passes.GraphpassError, match="no bfloat16"):
        convert(GRAPH, target="turing", precision="bf16")


@pytest.mark.parametrize(
    ("is_full", "built_on", "served_on", "rebuilt_for"),
    [(False, L4, L40S, []), (False, L4, T4, ["turing"]), (True, L4, L4, []), (True, L4, L40S, ["L40S"])],
)
def test_serving_builds_for_the_card_that_is_there(monkeypatch, is_full, built_on, served_on, rebuilt_for):
    targets = []
    monkeypatch.setattr(tensorrt, "plans_are_gpu_specific", lambda: is_full)
    monkeypatch.setattr(cuda, "device", lambda ordinal: built_on)
    monkeypatch.setattr(
        build,
        "compile_network",
        lambda network, settings, profile: targets.append(settings.target) or b"plan",
    )
    model, backend = convert(GRAPH)[0], InterpreterBackend()
    backend.device, backend.needs_plans = served_on, True
    with (
        pytest.warns(RuntimeWarning, match=f"this is {served_on.name}")
        if rebuilt_for
        else contextlib.nullcontext()
    ):
        passes.trt.load(model, backend=backend, strict=True).signatures["serving_default"](X)
    assert targets[1:] == rebuilt_for


def test_each_gpu_has_a_builder_of_its_own(monkeypatch):
    monkeypatch.setattr(tensorrt, "plans_are_gpu_specific", lambda: True)
    builders = []
    for ordinal in (0, 1, 0):
        monkeypatch.setattr(cuda, "current_ordinal", lambda ordinal=ordinal: ordinal)
        builders.append(tensorrt.Network()._builder)
    assert builders[0] is builders[2] is not builders[1]


def test_tensorrts_warning_about_another_gpu_refuses_the_plan(monkeypatch):
    def deserialize(plan):
        warning = "Using an engine plan file across different models of devices is not supported"
        tensorrt.logger().log(tensorrt.library().ILogger.Severity.WARNING, warning)
        return object()

    monkeypatch.setattr(
        execution, "_runtime", lambda device: SimpleNamespace(deserialize_cuda_engine=deserialize)
    )
    with pytest.raises(execution.PlanError, match="not built for L40S"):
        execution.LoadedPlan(L40S, b"plan")


def test_emitting_for_tftrt_says_that_a_range_is_lost():
    model = Traced(lambda x: tf.tanh(x * 2 + 1), {"x": [None, 8]}, x=X).load()
    report = passes.trt.convert(model, emit="tftrt", shapes={"x": [((1, 8), (2, 8), (9, 8))]})
    assert "cannot hold a range" in report.notes[0]
