"""Streams, shared plans, carried kernels and unusable GPUs, on the simulated driver."""

import importlib.metadata
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from cuda.bindings.driver import CUresult
from numpy.testing import assert_array_equal

import passes
from bindings import cuda, execution, tensorflow
from passes.formats import graph_def_bytes
from passes.ir import GraphpassError
from passes.ir.collector import collector_paused
from passes.trt.engines import build
from passes.trt.engines.node import find_engines, write_engine
from passes.trt.engines.settings import EngineSettings
from passes.trt.runtime import engine
from passes.trt.serving import FallbackWarning, builder, compile_kernels
from tests.trt.runtime import simulated
from tests.trt.serving.models import batch, chain, scaled


@pytest.fixture(autouse=True)
def no_tensorflow(monkeypatch):
    monkeypatch.setattr(tensorflow, "is_installed", lambda: False)


def call(served, size=2):
    assert_array_equal(served.signatures["serving_default"](x=batch(size))["y"], scaled(batch(size)))


def test_plans_are_loaded_and_launched_before_the_first_call(gpu):
    model = chain("engine", batches=[(1, 4, 8), (2, 2, 2)])
    passes.trt.load(model, warm_up=False)
    assert not gpu.plans
    served = passes.trt.load(model)
    assert [plan.contexts for plan in gpu.plans] == [[(0, False)], [(0, True)]]
    call(served)
    assert (gpu.calls["cuGraphInstantiate"], gpu.calls["cuGraphLaunch"]) == (1, 1)


def test_profiles_and_nodes_that_share_a_plan_load_it_once(gpu, monkeypatch):
    monkeypatch.setattr(build, "compile_network", lambda *_: b"one plan")
    served = passes.trt.load(chain("engine", "engine", batches=[(1, 1, 1), (2, 2, 2)]), strict=True)
    assert_array_equal(served.signatures["serving_default"](x=batch(2))["y"], scaled(scaled(batch(2))))
    assert [len(plan.contexts) for plan in gpu.plans] == [4]


def test_an_evicted_engine_is_freed_at_once(gpu):
    served = passes.trt.load(chain("engine", batches=[(1, 1, 1), (2, 2, 2)]), max_cached_engines=1)
    blocks = []
    with collector_paused():
        for size in (1, 2) * 3:
            call(served, size)
            blocks.append(len(gpu.memory))
    assert (blocks[-1], served.statistics.evictions) == (blocks[1], 5)


def test_competing_calls_get_streams_and_then_contexts_of_their_own(gpu, monkeypatch):
    served = passes.trt.load(chain("engine", batches=[(2, 2, 2)]), strict=True)
    together, streams = threading.Barrier(6), set()

    def synchronize(stream):
        if threading.current_thread().name.startswith("caller") and stream.handle not in streams:
            streams.add(stream.handle)
            together.wait(30)

    monkeypatch.setattr(cuda.Stream, "synchronize", synchronize)
    monkeypatch.setattr("passes.trt.serving.backend._COLLISIONS_TO_GROW", 5)
    with ThreadPoolExecutor(6, "caller") as pool:
        list(pool.map(call, [served] * 6))
    call(served)  # The call after the contention asks.
    served.wait()
    assert (len(streams), gpu.calls["cuStreamWaitEvent"]) == (6, 5)
    assert len(gpu.plans[0].contexts) == 2


def test_a_pinned_array_is_read_where_it_is(gpu, monkeypatch):
    served = passes.trt.load(chain("engine", batches=[(1, 4, 8)]), strict=True)
    x, sources, copy = served.pinned_array((8, 3)), [], cuda.Stream.copy
    x[...] = batch(8)
    monkeypatch.setattr(
        cuda.Stream, "copy", lambda *arguments: (sources.append(arguments[2]), copy(*arguments))
    )
    for view, is_direct in ((x, True), (x[2:5], True), (x[::2], False), (x.copy(), False)):
        sources.clear()
        assert_array_equal(served.signatures["serving_default"](x=view)["y"], scaled(view))
        assert (sources[0] == view.ctypes.data) == is_direct
    address, rows = x.ctypes.data, x[1:]
    del x
    assert address in gpu.memory
    del rows
    assert address not in gpu.memory


def test_a_model_carries_its_kernels_to_the_same_kind_of_gpu(gpu, monkeypatch):
    model = chain("engine", batches=[(1, 4, 8)])
    assert compile_kernels(model) == compile_kernels(model) > 0
    model, given, load = passes.load(graph_def_bytes(model)), [], engine.LoadedPlan
    monkeypatch.setattr(
        engine, "LoadedPlan", lambda *arguments: (given.append(arguments[2]), load(*arguments))[1]
    )
    call(passes.trt.load(model, strict=True))
    with monkeypatch.context() as patch:
        patch.setattr(cuda.device(0), "name", "Another")
        call(passes.trt.load(model, strict=True))
    (name,) = [name for name in model.attachments if name.endswith(".kernels")]
    damaged = bytes(model.attachments[name]())[:-1] + b"?"
    model.attachments[name] = lambda: damaged
    call(passes.trt.load(model, strict=True))
    assert given == [b"1 contexts", None, None]


def falls_back(model, cause, reason):
    served = passes.trt.load(model)
    with pytest.warns(FallbackWarning, match=reason):
        call(served)
    assert served.statistics.fallbacks == {cause: 1}
    assert served.pinned_array((2, 3), np.int32).shape == (2, 3)
    return served


@pytest.mark.parametrize(
    "status", [CUresult.CUDA_ERROR_OUT_OF_MEMORY, CUresult.CUDA_ERROR_DEVICE_UNAVAILABLE]
)
@pytest.mark.parametrize("function", ["cuDevicePrimaryCtxRetain", "cuStreamCreate"])
def test_a_full_or_exclusive_gpu_falls_back(gpu, monkeypatch, function, status):
    monkeypatch.setattr(cuda, "device", cuda.Device)
    setattr(gpu, function, lambda *_: (status, None))
    falls_back(model := chain("engine"), "no-gpu", status.name)
    with pytest.raises(GraphpassError, match=f"compiling kernels needs a GPU.*{status.name}"):
        compile_kernels(model)


def test_a_gpu_too_full_for_a_plan_is_tried_again_and_builds_nothing(gpu, monkeypatch):
    def full(device, plan, kernels):
        raise execution._load_error(device)

    monkeypatch.setattr("passes.trt.serving.cache._RETRY_FACTOR", 0)
    with monkeypatch.context() as patch:
        patch.setattr(execution, "_errors", lambda fallback: "Error Code 2: OutOfMemory")
        patch.setattr(engine, "LoadedPlan", full)
        served = falls_back(chain("engine", batches=[(1, 4, 8)]), "run-failed", "OutOfMemory")
    call(served)
    assert (served.statistics.engine_calls, served.statistics.builds) == (1, 0)


@pytest.mark.parametrize(
    ("wheel", "extra"), [("tensorrt-rtx-cu13-libs", "rtx"), ("tensorrt-cu13-libs", "trt")]
)
def test_an_old_driver_names_the_extra_to_install(gpu, monkeypatch, wheel, extra):
    monkeypatch.setattr(cuda, "device", cuda.Device)
    monkeypatch.setattr(simulated.Driver, "CUDriverGetVersion", lambda self: 12020)
    model = chain("engine", batches=[(1, 4, 8)])
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [name] * (name == wheel))
    falls_back(model, "no-gpu", rf"supports CUDA 12\.2.*r580.*graphpass\[{extra}-cu12\]")
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [])
    call(passes.trt.load(model, strict=True))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_falls_back_and_leaves_the_driver_alone(gpu):
    model = chain("engine", batches=[(1, 4, 8)])
    served = passes.trt.load(model)
    if not (child := os.fork()):
        try:
            gpu.calls.clear()
            with pytest.warns(FallbackWarning, match="does not survive a fork"):
                call(served)
            falls_back(model, "no-gpu", "does not survive a fork")
            os._exit(int(not served.wait() or bool(gpu.calls)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    call(served)
    assert str(served.statistics) == "1 engine call"


def test_a_context_refuses_another_size_than_the_one_that_tensorrt_deduced(gpu):
    plan = SimpleNamespace(device=cuda.device(0), inputs=[simulated.port("input_0", (2, 3))], outputs=[])
    plan.launching = threading.Lock()
    context = execution.Context(plan, Mock(), scratch_bytes=1)
    assert context.set_shapes(((2, 3),)) == []
    with pytest.raises(execution.ExecutionError, match=r"refused shape \(2, 5\)"):
        context.set_shapes(((2, 5),))


@pytest.mark.parametrize(("capability", "builds"), [((9, 0), [(9, 0)]), ((8, 6), [])])
def test_a_static_plan_whose_fusions_ask_for_own_kernels_is_staged_once_hot(
    gpu, monkeypatch, capability, builds
):
    model, asked = chain("engine", batches=[(2, 2, 2)]), []
    (node,) = find_engines(model)
    write_engine(replace(node, settings=EngineSettings("fp16", pipeline="engine-recurrent-kernel")))
    monkeypatch.setattr(cuda.device(0), "capability", capability)
    monkeypatch.setattr(
        builder,
        "build_apart",
        lambda _, settings, *rest: asked.append(settings.kernels_for) or builder.Built(b"new"),
    )
    served = passes.trt.load(model, strict=True)
    call(served)
    assert not asked
    served.warm_up([{"x": batch(2)}])
    assert (asked, served.statistics.specializations) == (builds, len(builds))
