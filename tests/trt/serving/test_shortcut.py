"""Calls at a specialized shape, which skip the schedule. On the simulated driver."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import passes
from bindings import cuda, tensorflow
from passes.execute.schedule import Schedule
from passes.trt.runtime import Queue, engine, round_trip
from passes.trt.serving import FallbackWarning
from passes.trt.serving.host_steps import CheckError
from passes.trt.serving.signature import call_for
from tests.trt.runtime import simulated
from tests.trt.serving import models
from tests.trt.serving.models import batch, chain, scaled


@pytest.fixture(autouse=True)
def trips(monkeypatch):
    """The calls that took the shortcut."""
    made, call = [], round_trip.RoundTrip.__call__
    monkeypatch.setattr(tensorflow, "is_installed", lambda: False)
    monkeypatch.setattr(round_trip.RoundTrip, "__call__", lambda *each: (made.append(1), call(*each))[1])
    return made


def serve(model, **options):
    served = passes.trt.load(model, **options)
    return served, served.signatures["serving_default"]


def test_results_are_right_and_the_callers_own(gpu, trips):
    served, signature = serve(chain("engine", batches=[(1, 4, 8)]), warm_up=[{"x": batch(2)}])
    trips.clear()
    inputs = [batch(2, 1), batch(4, 2)[::2], np.asfortranarray(batch(2, 3)), batch(2, 4).tolist()]
    before, outputs = served.statistics.engine_calls, [signature(x)["y"] for x in inputs]
    for x, y in zip(inputs, outputs):
        assert_array_equal(y, scaled(np.float32(x)), strict=True)
        assert y.flags.owndata and y.flags.writeable
    assert len(trips) == served.statistics.engine_calls - before == len(inputs)


@pytest.mark.parametrize(
    ("steps", "sizes", "rows"),
    [
        (["engine"], (1, 4, 8), 2),
        (["engine", "engine"], (2, 2, 2), 2),
        (["engine", "Abs"], (2, 2, 2), 2),
        (["Abs", "engine"], (2, 2, 2), 2),
        (["engine"], (50, 50, 50), 50),
    ],
    ids=["a general plan", "two engines", "work after", "work before", "large arrays"],
)
def test_other_calls_go_through_the_schedule(gpu, trips, monkeypatch, steps, sizes, rows):
    monkeypatch.setattr(round_trip, "SMALL_BYTES", 512)
    _, signature = serve(chain(*steps, batches=[sizes]))
    want = np.abs(x := np.abs(batch(rows)))
    for _ in range(steps.count("engine")):
        want = scaled(want)
    for _ in range(2):
        assert_array_equal(signature(x)["y"], want)
    assert not trips


@pytest.mark.parametrize(("sizes", "is_scheduled"), [((2, 2, 2), False), ((1, 4, 8), True)])
def test_device_arrays_skip_the_schedule_at_a_specialized_shape(gpu, monkeypatch, sizes, is_scheduled):
    served, signature = serve(chain("engine", batches=[sizes]), strict=True)
    inputs = [Queue().to_device(batch(2, seed)) for seed in range(2)]
    signature(inputs[0])
    scheduled, call = [], Schedule.__call__
    monkeypatch.setattr(Schedule, "__call__", lambda *each: (scheduled.append(1), call(*each))[1])
    seeds = [0] * 6 + [1, 0]  # Long enough for the graph to be captured on the first one's address.
    before, outputs = served.statistics.engine_calls, [signature(inputs[seed])["y"] for seed in seeds]
    for seed, y in zip(seeds, outputs):
        assert_array_equal(y.numpy(), scaled(batch(2, seed)), strict=True)
    assert (bool(scheduled), served.statistics.engine_calls - before) == (is_scheduled, len(seeds))


def test_threads_share_the_contexts_with_callers_on_the_device(gpu, trips):
    _, signature = serve(chain("engine", batches=[(2, 2, 2)]), strict=True)
    on_device = Queue().to_device(batch(2, 1000))

    def call(seed):
        x, seed = (on_device, 1000) if seed // 8 % 2 else (batch(2, seed), seed)
        assert_array_equal(np.asarray(signature(x)["y"]), scaled(batch(2, seed)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(200)))
    assert trips


def test_a_large_pinned_array_is_read_where_it_is(gpu, trips, monkeypatch):
    monkeypatch.setattr(round_trip, "PACKED_BYTES", 0)
    served, signature = serve(chain("engine", batches=[(8, 8, 8)]))
    x, sources, copy = served.pinned_array((8, 3)), [], cuda.Stream.copy
    x[...] = batch(8)
    signature(x)
    monkeypatch.setattr(cuda.Stream, "copy", lambda *each: (sources.append(each[2]), copy(*each)))
    for array in x, x.copy():
        sources.clear()
        assert_array_equal(signature(array)["y"], scaled(x))
        assert (sources[0] == array.ctypes.data) == (array is x)
    assert len(trips) == 2


def test_a_check_of_the_inputs_is_still_made(gpu, trips):
    model = passes.ir.Model()
    graph, x = model.graph, models.placeholder(model)
    y = models.add_engine(x, batches=[(2, 2, 2)])
    ok = graph.add("All", [graph.add("IsFinite", [x]).output, models.constant(graph, np.int32([0, 1]))])
    check = graph.add("Assert", [ok.output, models.constant(graph, np.array("told you"))])
    _, signature = serve(models.finish(model, y=graph.add("Identity", [y], control_inputs=[check]).output))
    signature(batch(2))
    with pytest.raises(CheckError, match="told you"):
        signature(np.full((2, 3), np.inf, np.float32))
    assert_array_equal(signature(batch(2))["y"], scaled(batch(2)))
    assert len(trips) == 2


def test_a_failure_of_the_gpu_falls_back(gpu, trips):
    served, signature = serve(chain("engine", batches=[(2, 2, 2)]))
    signature(batch(2))
    gpu.cuStreamSynchronize = lambda stream: (simulated.real.CUresult.CUDA_ERROR_LAUNCH_FAILED, None)
    with pytest.warns(FallbackWarning, match="LAUNCH_FAILED"):
        assert_array_equal(signature(batch(2))["y"], scaled(batch(2)))
    assert (served.statistics.fallbacks, len(trips)) == ({"run-failed": 1}, 1)


@pytest.mark.parametrize("keys", [("a",), ("c",), ("c", "a"), ("b", "again"), ("a", "b", "c", "again")])
def test_only_the_wanted_outputs_are_given(gpu, trips, monkeypatch, keys):
    """The plan, the function and the signature each have the inputs and outputs in another order."""
    ports = [simulated.port(f"input_{n}", (2, 3)) for n in (1, 0)]
    results = [simulated.port(f"output_{n}", (2, 3)) for n in (2, 0, 1)]
    profile = [((2, 3),) * 3] * 2
    plan = simulated.Plan(lambda x: [x[0] * x[1], x[1] - x[0], x[1] + x[0]], ports, results, [profile])
    monkeypatch.setattr(engine, "LoadedPlan", lambda *_: plan)
    model = passes.ir.Model()
    graph = model.graph
    x, y = (models.placeholder(model, name, (2, 3)) for name in "xy")
    difference, total, product = (graph.add(op, [y, x]).output for op in ("Sub", "AddV2", "Mul"))
    models.finish(model, c=product, a=difference, b=total, again=total)
    function = model.add_function("segment")
    arguments = [function.add_argument(x.dtype, passes.ir.ShapeAttr((2, 3))) for _ in range(2)]
    for op in "Sub", "AddV2", "Mul":
        function.add_result(function.add(op, arguments).output)
    node = models.call(function, [y, x], "engine")
    for old, new in zip((difference, total, product), node.outputs):
        graph.replace(old.node, new)
    models.write_engine(models.EngineNode(node, function, models.EngineSettings(), []))
    _, signature = serve(model, strict=True)
    for seed in range(3):
        x, y = batch(2, seed), batch(2, seed + 9)
        want, got = {"a": y - x, "b": y + x, "again": y + x, "c": x * y}, call_for(signature, keys, x=x, y=y)
        assert tuple(got) == keys
        for key in keys:
            assert_array_equal(got[key], want[key])
    assert trips
