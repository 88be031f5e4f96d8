"""General engines, their widening, and the specialization of hot shapes in the background."""

import dataclasses
import functools
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import passes
from bindings import tensorrt
from passes.ir import GraphpassError
from passes.ir.collector import collector_paused
from passes.testing.backend import InterpreterBackend
from passes.trt.engines import build
from passes.trt.engines.node import attach_plan, find_engines, write_engine
from passes.trt.network import registry
from passes.trt.runtime.pool import RunnerPool
from passes.trt.runtime.profiles import contains, is_static
from passes.trt.serving import FallbackError, builder
from passes.trt.serving.self_check import WrongPlanWarning
from passes.trt.serving.specializer import HOT_CALLS
from passes.trt.serving.widening import static_profile, wider_profiles
from tests.trt.runtime import simulated
from tests.trt.serving.models import batch, chain, scaled

RANGE = [(1, 4, 8)]

EXIT_WHILE_BUILDING = """
import pathlib, sys, tempfile, time
from passes.trt.serving import background, builder, widening
from passes.trt.engines.node import find_engines
from tests.trt.serving.models import chain

tempfile.tempdir = sys.argv[1]
builder._START = "import time; time.sleep(600)"

class Task:
    def run(self):
        (engine,) = find_engines(chain("engine"))
        builder.build_apart(engine.function, engine.settings, widening.static_profile(((2, 3),)))

(worker := background.Worker("test")).submit((task := Task()).run)
while not list(pathlib.Path(sys.argv[1]).glob("*/log")):
    time.sleep(0.01)
"""


class Traced(InterpreterBackend):
    """`ran` has the smallest and largest batch of the engine behind each launch."""

    def __init__(self, offset=lambda node, profile: 0):
        super().__init__()
        self.ran, self.offset = [], offset

    def load(self, plan, kernels, node, profile):
        executable = super().load(plan, kernels, node, profile)
        enqueue, offset = executable.enqueue, self.offset(node, profile)

        def traced(scope, inputs):
            self.ran.append((profile[0][0][0], profile[0][2][0]))
            return [output + np.float32(offset) for output in enqueue(scope, inputs)]

        executable.enqueue = traced
        return executable


def call(served, size, times=1):
    for seed in range(times):
        x = batch(size, seed)
        assert_array_equal(served.signatures["serving_default"](x=x)["y"], scaled(x))


def serve(batches=RANGE, **options):
    return passes.trt.load(chain("engine", batches=batches), strict=True, **options)


@pytest.fixture
def held_builds(monkeypatch, quick_builds):
    """Call it, and later builds set `started` and then wait for `proceed`."""
    started, proceed = threading.Event(), threading.Event()

    def hold():
        monkeypatch.setattr(build, "compile_network", lambda *_: (started.set(), proceed.wait(30), b"x")[-1])
        return started, proceed

    yield hold
    proceed.set()


def test_a_hot_shape_moves_to_a_static_plan_and_no_call_waits(held_builds):
    served = serve(backend=(backend := Traced()))
    started, proceed = held_builds()
    call(served, 3, HOT_CALLS - 1)
    assert served.wait(0)
    call(served, 3)
    assert started.wait(30)
    call(served, 3)
    call(served, 5)
    assert set(backend.ran) == {(1, 8)}
    assert not served.wait(0.01)
    proceed.set()
    assert served.wait()
    call(served, 3)
    call(served, 5)
    assert backend.ran[-2:] == [(3, 3), (1, 8)]
    assert (served.statistics.builds, served.statistics.specializations) == (0, 1)


@pytest.mark.parametrize(("sizes", "plans"), [([2], 1), ([2, 3], 2)], ids=["own plan", "shared plan"])
def test_a_named_shape_specializes_only_if_it_shares_its_plan(gpu, tmp_path, sizes, plans):
    (engine,) = find_engines(model := chain("engine"))
    profiles = [static_profile(((size, 3),)) for size in sizes]
    write_engine(
        dataclasses.replace(engine, plans=attach_plan(model, "a.plan", profiles, b"a", tensorrt.version()))
    )
    for examples, disk_hits in (([{"x": batch(2)}], 0), ([], plans - 1)):
        gpu.plans.clear()
        served = passes.trt.load(model, strict=True, cache_dir=tmp_path, warm_up=examples)
        call(served, 2)
        statistics = served.statistics
        assert (len(gpu.plans), statistics.specializations, statistics.disk_hits) == (
            plans,
            plans - 1,
            disk_hits,
        )


def test_a_specialized_plan_that_disagrees_never_serves(quick_builds):
    served = serve(backend=(backend := Traced(lambda node, profile: is_static(profile))))
    with pytest.warns(RuntimeWarning, match=r"shapes \[3x3\] stay on the general plan: .*output 0"):
        served.warm_up([{"x": batch(3)}])
    call(served, 3, 2 * HOT_CALLS)
    assert served.wait(0)
    assert (backend.ran.count((3, 3)), served.statistics.specializations) == (1, 0)


def wrong_when_fused_for_a_range(node, profile):
    return bool(node.settings.pipeline) and not is_static(profile)


def test_a_general_plan_that_a_specialized_one_shows_to_be_wrong_is_replaced(quick_builds):
    served = passes.trt.load(chain("engine", batches=RANGE), backend=Traced(wrong_when_fused_for_a_range))
    served.warm_up([{"x": batch(3)}])
    with pytest.warns(WrongPlanWarning, match="without fusions passes"):
        call(served, 5)
    call(served, 3)
    assert (served.statistics.rebuilds, served.statistics.fallbacks.total()) == (1, 0)


def test_a_general_plan_that_is_shown_to_be_wrong_stops_a_strict_model(quick_builds):
    served = serve(backend=Traced(wrong_when_fused_for_a_range))
    served.warm_up([{"x": batch(3)}])
    with pytest.raises(FallbackError, match="fails the self-check"):
        call(served, 5)


def test_a_range_that_tensorrt_has_narrowed_still_serves(monkeypatch, quick_builds):
    ports = [simulated.port("input_0", (2, 3))], [simulated.port("output_0", (2, 3))]
    plan = simulated.Plan(lambda x: [scaled(*x)], *ports, [static_profile(((2, 3),))])
    simulated.install(monkeypatch, lambda content: plan)
    call(serve(), 2)
    assert plan.contexts == [(0, False)]


def test_only_a_far_busier_shape_displaces_another(gpu):
    served = serve(max_cached_engines=2)
    for size in (1, 2, 3, 4):
        served.warm_up([{"x": batch(size)}])
    assert (served.statistics.specializations, served.statistics.evictions) == (2, 0)
    call(served, 5, 250)
    served.wait()
    assert (served.statistics.specializations, served.statistics.evictions) == (3, 1)
    assert gpu.calls["cuGraphInstantiate"] - gpu.calls["cuGraphExecDestroy"] == 2


@pytest.mark.parametrize(
    ("options", "taken_by_others", "plans", "graphs"),
    [
        ({}, 0, 2, 1),
        ({"specialize": False}, 0, 1, 1),
        ({"max_device_bytes": 1800}, 0, 1, 1),
        ({"max_device_bytes": 1200}, 0, 1, 0),
        ({}, 8 << 30, 1, 0),
    ],
)
def test_with_no_room_for_more_weights_the_general_plan_gets_a_graph(
    gpu, options, taken_by_others, plans, graphs
):
    """A simulated plan takes 1,000 bytes, a context 100, and a graph's buffers 512."""
    served = serve(**options)
    gpu.taken_by_others = taken_by_others
    served.warm_up([{"x": batch(3)}])
    gc.collect()
    gpu.calls.clear()
    call(served, 3)
    assert (len(gpu.plans), gpu.calls["cuGraphLaunch"]) == (plans, graphs)


def test_a_new_process_starts_with_what_the_last_one_learned(quick_builds, tmp_path, monkeypatch):
    first = serve(backend=Traced(), cache_dir=tmp_path, build_new_shapes=True, warm_up=[{"x": batch(3)}])
    call(first, 20)
    model = chain("engine", batches=RANGE)
    monkeypatch.setattr(build, "compile_network", lambda *_: pytest.fail("it built a plan"))
    second = passes.trt.load(model, backend=(backend := Traced()), cache_dir=tmp_path, build_new_shapes=True)
    second.wait()
    for size in (3, 30):
        call(second, size)
    assert backend.ran[-2:] == [(3, 3), (1, 39)]
    assert (second.statistics.builds, second.statistics.disk_hits) == (0, 2)


@pytest.mark.parametrize(
    ("batches", "ranges"), [([], [32, 65, 131, 263]), (RANGE, [8, 17, 35, 71, 143, 287])]
)
def test_growing_shapes_need_only_a_few_builds(quick_builds, batches, ranges):
    served = serve(batches, backend=(backend := Traced()), build_new_shapes=True)
    for size in [*range(1, 201), 2]:
        call(served, size)
    assert list(dict.fromkeys(backend.ran)) == [(1, largest) for largest in ranges]
    assert backend.ran[-1] == (1, ranges[-1])
    assert served.statistics.builds == len(ranges) - len(batches)


def test_a_default_range_widens_with_no_flag_up_to_the_models_limit(quick_builds):
    model = chain("engine", batches=RANGE)
    write_engine(dataclasses.replace(find_engines(model)[0], may_widen=True, limits=((30, None),)))
    served = passes.trt.load(model, strict=True, backend=(backend := Traced()))
    for size in (9, 18, 30):
        call(served, size)
    assert backend.ran == [(1, 17), (1, 30), (1, 30)]
    with pytest.raises(FallbackError, match="outside the engine's range"):
        call(served, 31)


def test_a_range_that_does_not_build_gives_way_to_a_narrower_one(quick_builds, monkeypatch):
    def up_to_ten(network, settings, profile):
        if profile[0][2][0] > 10:
            raise build.BuildFailure("too long")
        return b"plan"

    monkeypatch.setattr(build, "compile_network", up_to_ten)
    for batches, expected in ((RANGE, (1, 9)), ([], (9, 9))):
        call(serve(batches, backend=(backend := Traced()), build_new_shapes=True), 9)
        assert backend.ran == [expected]


@given(
    st.lists(st.integers(1, 99), min_size=3, max_size=3).map(sorted), st.integers(1, 300), st.integers(0, 5)
)
def test_wider_ranges_keep_sizes_that_differ_by_a_constant_consistent(sizes, size, offset):
    present = tuple(tuple((each + extra, 4) for each in sizes) for extra in (0, offset))
    shapes = (size, 4), (size + offset, 4)
    *ranges, exact = wider_profiles(shapes, present, [(None, 4)] * 2, [None] * 2)
    assert exact == static_profile(shapes)
    for profile in ranges:
        assert all(contains(profile, each) for each in (shapes, *zip(*present)))
        assert profile[1][2] == (profile[0][2][0] + offset, 4)


@pytest.mark.parametrize("present", [None, (((1, 1, 1), (4, 256, 256), (32, 512, 512)),)])
def test_a_large_image_does_not_get_the_batch_of_small_ones(present):
    boldest = wider_profiles(((1, 2000, 2000),), present, [(None,) * 3], [None])[0]
    assert boldest == (((1, 1, 1), (1, 2000, 2000), (1, 3999, 3999)),)


def test_calls_share_one_widening_and_others_do_not_wait_for_it(held_builds):
    served = serve(backend=Traced(), build_new_shapes=True)
    started, proceed = held_builds()
    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(call, served, 12)]
        assert started.wait(30)
        waiting += [pool.submit(call, served, size) for size in (9, 12, 20)]
        call(served, 1)
        assert not any(each.done() for each in waiting)
        proceed.set()
    assert (served.statistics.builds, served.statistics.engine_calls) == (1, 5)


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ({"x": batch(1)}, "there is no signature 'x'"),
        ([batch(1)], "needs a list of dicts"),
        ([{}], "also needs"),
    ],
)
def test_bad_warm_up_examples_are_named(quick_builds, examples, message):
    with pytest.raises(GraphpassError, match=message):
        serve(backend=Traced(), warm_up=examples)


def test_another_process_builds_unless_the_user_has_registered_code(monkeypatch):
    (engine,), (unsupported,) = find_engines(chain("engine")), find_engines(chain("engine", op="Digamma"))
    request = engine.settings, static_profile(((2, 3),))
    monkeypatch.setattr(build, "compile_network", lambda *_: b"built here")
    assert len(builder.build_apart(engine.function, *request, gpu=0).plan) > 1000
    with pytest.raises(GraphpassError, match="there is no converter"):
        builder.build_apart(unsupported.function, *request)
    mine = registry.Converter(lambda net, node, x: x, registry.FLOATS, registry.Arithmetic.PLAIN)
    monkeypatch.setitem(registry.converters(), "Digamma", mine)
    assert builder.build_apart(unsupported.function, *request).plan == b"built here"


def test_exit_stops_a_build_and_removes_its_files(tmp_path):
    command = [sys.executable, "-c", EXIT_WHILE_BUILDING, tmp_path]
    finished = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, timeout=120)
    assert (finished.returncode, finished.stderr, list(tmp_path.iterdir())) == (0, b"", [])


def test_displaced_engines_leave_nothing_behind_under_many_threads(gpu):
    gc.collect()
    served = serve(max_cached_engines=1)
    with ThreadPoolExecutor(8) as pool, collector_paused():
        for count, size in enumerate((3, 5) * 2, 1):
            while served.statistics.specializations < count:
                list(pool.map(functools.partial(call, served, size), [50] * 8))
                served.wait()
        pools = [each for each in gc.get_objects() if type(each) is RunnerPool]
    assert (len(pools), served.statistics.evictions) == (2, 3)
