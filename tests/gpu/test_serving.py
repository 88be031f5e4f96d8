import functools
import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import passes
from bindings import execution, tensorflow, tensorrt
from passes.formats import graph_def_bytes
from passes.ir import GraphpassError
from passes.trt import plugins
from passes.trt.engines.node import find_engines
from passes.trt.runtime import engine
from passes.trt.serving import backend, builder, compile_kernels
from tests.trt.plugins.registered import lgamma_example, registered
from tests.trt.serving.models import around_lgamma, batch, chain, convolutions, scaled

pytestmark = pytest.mark.gpu

PAGE, CONTROL_CONTEXTS = 2 << 20, 150

KEEP_ROWS = """
extern "C" __global__ void keep(const float* x, float* kept, int* count, long long rows, float least) {
    for (long long row = 0; row < rows; ++row)
        if (x[3 * row] >= least) {
            for (int column = 0; column < 3; ++column) kept[3 * *count + column] = x[3 * row + column];
            ++*count;
        }
}
"""

FIRST_CALL = """
import json, sys, time
import numpy as np
from bindings import tensorrt
from passes.trt.runtime import Queue
from passes.trt.serving import load

x = np.random.default_rng(0).random((int(sys.argv[3]), 64, 64, 3), np.float32)
start = time.perf_counter()
Queue(), tensorrt.library()
started = time.perf_counter()
served = load(sys.argv[1], strict=True, build_new_shapes=True, cache_dir=sys.argv[2])
y = served.signatures["serving_default"](x=x)["y"]
times = {"seconds": time.perf_counter() - started, "starting_libraries": started - start}
print(json.dumps([times, served.statistics.builds, y.tolist()]))
"""

EXIT_DURING = """
import sys, threading
from passes.trt.serving import builder, load, plans, specializer
from tests.trt.serving.models import batch, chain

served, began = load(chain("engine", batches=[(1, 8, 32)]), strict=True), threading.Event()
(owner,) = [each for each in (builder, plans.PlanStore, specializer) if hasattr(each, sys.argv[1])]
step = getattr(owner, sys.argv[1])
setattr(owner, sys.argv[1], lambda *arguments: (began.set(), step(*arguments))[1])
for _ in range(specializer.HOT_CALLS):
    served.signatures["serving_default"](x=batch(3))
assert began.wait(120)
"""

FORK = """
import os, sys
sys.modules["tensorflow"] = None
from passes.trt.serving import load
from tests.trt.serving.models import batch, scaled

served = load(sys.argv[1])
signature = served.signatures["serving_default"]
signature(x=batch(3))
if child := os.fork():
    print(os.waitpid(child, 0)[1])
assert (signature(x=batch(3))["y"] == scaled(batch(3))).all()
print(*served.statistics.fallbacks or [served.statistics.engine_calls])
"""


@pytest.fixture(autouse=True)
def no_tensorflow(monkeypatch):
    monkeypatch.setattr(tensorflow, "is_installed", lambda: False)


def serve(model, **options):
    served = passes.trt.load(model, strict=True, **options)
    return served, served.signatures["serving_default"]


@pytest.fixture
def kept_by_tensorrt(gpu, memory_in_use, figures):
    """Gives the device memory that TensorRT itself never returns of so many contexts, in the driver's pages.

    It is measured with none of graphpass's memory involved, and is 0 with a release that keeps nothing.
    """
    (node,) = find_engines(chain("engine", batches=[(2, 2, 2)]))
    with gpu.device:
        plan = execution.LoadedPlan(gpu.device, node.plans[0].read())
        make = functools.partial(plan._engine.create_execution_context, *[*plan._configs.values()][:1])
        make()
        before = memory_in_use()
        for _ in range(CONTROL_CONTEXTS):
            make()
        kept = memory_in_use() - before
    figures(kept_for_each_context=kept // CONTROL_CONTEXTS)
    return lambda contexts: kept and PAGE * math.ceil(contexts * (kept + PAGE) / CONTROL_CONTEXTS / PAGE)


def test_eight_threads_keep_memory_flat_while_specializations_come_and_go(
    gpu, memory_in_use, kept_by_tensorrt, figures, tmp_path, monkeypatch
):
    # Each engine gets all its contexts, of 70 MB each, at once rather than whenever calls happen to collide.
    monkeypatch.setattr(backend, "_COLLISIONS_TO_GROW", 0)
    served, signature = serve(
        chain("engine", "engine", batches=[(1, 8, 32)]), max_cached_engines=1, cache_dir=tmp_path
    )

    def call(hot, seed):
        x = batch(hot if seed % 8 else 1 + seed // 8 % 32, seed)
        output = signature(x=gpu.to_device(x) if seed % 3 == 0 else x)["y"]
        assert_array_equal(np.asarray(output), scaled(scaled(x)))

    used, calls = [], 0
    with ThreadPoolExecutor(8) as pool:
        for hot in (5, 9) * 3:
            before = served.statistics.specializations
            while served.statistics.specializations < before + 2:
                list(pool.map(functools.partial(call, hot), range(500)))
                calls += 500
                assert calls < 500_000
            list(pool.map(functools.partial(call, hot), range(500)))
            calls += 500
            served.wait()
            used.append(memory_in_use())
    statistics = served.statistics
    figures(calls=calls, device_bytes=used, specializations=statistics.specializations)
    assert max(used[2:]) - max(used[:2]) <= kept_by_tensorrt(8 * backend._MOST_CONTEXTS)
    assert (statistics.engine_calls, statistics.builds) == (2 * calls, 0)
    assert statistics.evictions >= 10


def test_large_batches_from_many_threads_do_not_mix(gpu):
    rows = 1 << 18
    served, signature = serve(chain("engine", "engine", batches=[(rows,) * 3, (1, 8, rows)]))

    def call(seed):
        x = batch(rows - seed % 2, seed)
        if seed % 3 == 0:
            (pinned := served.pinned_array(x.shape))[...] = x
        assert_array_equal(signature(x=pinned if seed % 3 == 0 else x)["y"], scaled(scaled(x)))

    with ThreadPoolExecutor(8) as pool:
        for _ in range(2):  # With one context, then with several.
            list(pool.map(call, range(96)))
            served.wait()


def test_evicted_engines_give_their_memory_back(memory_in_use, kept_by_tensorrt, tmp_path):
    model = chain("engine", batches=[(1, 1, 1), (2, 2, 2)])
    served, signature = serve(model, max_cached_engines=1, cache_dir=tmp_path)
    used = []
    for rounds in (2, 6, 6):
        for size in [1, 2] * rounds:
            assert_array_equal(signature(x=batch(size))["y"], scaled(batch(size)))
        used.append(memory_in_use())
    assert used[2] - used[1] <= kept_by_tensorrt(12), used
    assert served.statistics.evictions == 27
    assert len(list(tmp_path.glob("*.kernels"))) == 2 * tensorrt.is_rtx()


def test_every_tier_gives_the_same_answers():
    model = passes.load(graph_def_bytes(convolutions()))
    passes.trt.convert(model, precision="fp16", shapes={"x": [[(n, 64, 64, 3) for n in (1, 2, 64)]]})
    x = np.random.default_rng(0).random((3, 64, 64, 3), np.float32)
    served, signature = serve(model)
    want = signature(x=x)["y"]
    results = [signature(x=np.tile(x, (copies, 1, 1, 1)))["y"][-3:] for copies in (10, 2, 21, 1)]
    for specialize in (True, False):
        served, signature = serve(model, specialize=specialize, warm_up=[{"x": x}])
        assert served.statistics.specializations == 1
        results.append(signature(x=x)["y"])
    for got in results:
        assert_allclose(got, want, atol=0.01 * want.max())


@pytest.mark.parametrize("step", ["_run", "_open", "run_once"], ids=["building", "loading", "checking"])
def test_the_process_exits_cleanly_in_the_middle_of_a_specialization(step, tmp_path):
    finished = python(EXIT_DURING, step, TMPDIR=str(tmp_path))
    assert (finished.returncode, finished.stderr) == (0, "")
    assert not list(tmp_path.glob("graphpass-*"))


def test_a_forked_worker_falls_back_and_exits_cleanly(tmp_path):
    (tmp_path / "model.pb").write_bytes(graph_def_bytes(chain("engine", batches=[(1, 8, 32)])))
    finished = python(FORK, tmp_path / "model.pb")
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.split() == ["no-gpu", "0", "2"], finished.stdout


def python(code, *arguments, **variables):
    command, root = [sys.executable, "-c", code, *map(str, arguments)], Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    model = passes.load(graph_def_bytes(convolutions()))
    passes.trt.convert(model, precision="fp16", shapes={"x": [(1, 64, 64, 3)]}, require_full=True)
    model.save(path := tmp_path_factory.mktemp("converted") / "model.pb")
    return path


@pytest.mark.parametrize(("size", "builds"), [(1, 0), (2, 1)], ids=["plan-in-model", "built-on-first-use"])
def test_a_second_process_finds_the_cache_warm(converted, size, builds, tmp_path, figures):
    def first_call():  # The driver has a cache of its own.
        finished = python(
            FIRST_CALL, converted, tmp_path / "cache", size, CUDA_CACHE_PATH=str(tmp_path / "driver")
        )
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout.splitlines()[-1])

    (cold, cold_builds, cold_y), (warm, warm_builds, warm_y) = first_call(), first_call()
    figures(cold=cold, warm=warm, ratio=cold["seconds"] / warm["seconds"])
    assert (cold_builds, warm_builds) == (builds, 0)
    assert np.ptp(cold_y) > 0
    assert_array_equal(warm_y, cold_y)


def test_the_builder_process_compiles_the_kernels():
    (node,) = find_engines(chain("engine"))
    built = builder.build_apart(node.function, node.settings, (((2, 3),) * 3,), gpu=0)
    assert bool(built.kernels) == tensorrt.is_rtx()
    assert_array_equal(engine.Engine(built.plan, kernels=built.kernels)(batch(2))[0], scaled(batch(2)))


def test_a_model_carries_its_kernels(converted, monkeypatch):
    model, given, load = passes.load(converted), [], engine.LoadedPlan
    assert bool(compile_kernels(model)) == tensorrt.is_rtx()
    monkeypatch.setattr(
        engine, "LoadedPlan", lambda *arguments: (given.append(arguments[2]), load(*arguments))[1]
    )
    x = np.random.default_rng(0).random((1, 64, 64, 3), np.float32)
    warm, cold = (serve(each)[1](x=x)["y"] for each in (passes.load(graph_def_bytes(model)), converted))
    assert [*map(bool, given)] == [tensorrt.is_rtx(), False]
    assert_array_equal(warm, cold)


def test_engine_plugin_engine(figures):
    """tests/trt/serving checks `around_lgamma` against TensorFlow."""
    with lgamma_example():
        served, signature = serve(chain("engine", "Lgamma", "engine", batches=[(1, 8, 1000)]))
    inputs = [batch(size) for size in (1, 1000, 7, 7, 7, 7)]
    got = np.concatenate([signature(x=x)["y"] for x in inputs])
    want = around_lgamma(np.concatenate(inputs))
    figures(largest_relative_error=float(np.abs(got / want - 1).max()))
    assert_allclose(got, want, rtol=1e-5)
    assert str(served.statistics) == "12 engine calls, 6 plugin calls"


def test_a_plugin_written_with_cupy():
    cupy = pytest.importorskip("cupy")
    with registered("Cumulate", lambda x: x.like()) as plugin:

        @plugin.implementation
        def cumulate(x, *, outputs, stream):
            with cupy.cuda.Stream.from_external(stream):
                cupy.cumsum(cupy.asarray(x), axis=1, out=cupy.asarray(outputs[0]))

        _, signature = serve(chain("engine", "Cumulate", "engine"))
    for seed in range(3):
        x = batch(4, seed)
        assert_array_equal(cupy.asarray(signature(x=cupy.asarray(x))["y"]).get(), scaled(scaled(x).cumsum(1)))


def kept_rows(x):
    rows = plugins.SizeTensor(upper_bound=x.shape[0])
    return plugins.TensorDesc([rows.expr, 3], x.dtype), rows


def test_a_kernel_whose_output_size_depends_on_the_data():
    with registered("KeepRows", kept_rows) as plugin:
        plugin.kernel(
            lambda x, *, outputs: plugins.Kernel(KEEP_ROWS, "keep", [1], [1], [x, *outputs, x.shape[0], 0.0])
        )
        served, signature = serve(chain("KeepRows", "engine"))
    for x in [*(batch(32, seed) for seed in range(5)), -np.ones((32, 3), np.float32)]:
        assert_array_equal(signature(x=x)["y"], scaled(x[x[:, 0] >= 0]), strict=True)
    assert served.statistics.builds == 1  # For every size from 1 up; an empty input needs no engine.


def test_a_kernel_that_does_not_compile():
    with registered("Broken", lambda x: x.like()) as plugin:
        plugin.kernel(lambda x, *, outputs: plugins.Kernel("nonsense", "broken", [1], [1], []))
        _, signature = serve(chain("Broken"))
    with pytest.raises(GraphpassError, match="does not compile"):
        signature(x=batch(1))
