import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import passes
from bindings import tensorflow, tensorrt
from passes.formats import graph_def_bytes
from passes.ir import GraphpassError
from passes.trt import plugins
from tests.trt.plugins.registered import lgamma_example, registered
from tests.trt.serving.models import around_lgamma, batch, chain, convolutions, scaled

pytestmark = pytest.mark.gpu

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


@pytest.fixture(autouse=True)
def no_tensorflow(monkeypatch):
    monkeypatch.setattr(tensorflow, "is_installed", lambda: False)


def serve(model, **options):
    served = passes.trt.load(model, strict=True, **options)
    return served, served.signatures["serving_default"]


def test_ten_thousand_calls_from_eight_threads_keep_memory_flat(gpu, memory_in_use, figures):
    served, signature = serve(chain("engine", "engine", batches=[(1, 8, 32)]))

    def call(seed):
        x = batch(1 + seed * 7 % 32, seed)
        output = signature(x=gpu.to_device(x) if seed % 3 == 0 else x)["y"]
        assert_array_equal(np.asarray(output), scaled(scaled(x)))

    used = []
    with ThreadPoolExecutor(8) as pool:
        for calls in (500, 5000, 5000):
            list(pool.map(call, range(calls)))
            used.append(memory_in_use())
    figures(threads=8, calls=[500, 5500, 10500], device_bytes=used)
    assert max(used) == used[0]
    assert str(served.statistics) == "21000 engine calls"


def test_evicted_engines_give_their_memory_back_and_reload_from_disk(memory_in_use, tmp_path):
    served, signature = serve(chain("engine"), max_cached_engines=1, cache_dir=tmp_path)
    used = []
    for rounds in (2, 6):
        for size in [1, 2] * rounds:
            assert_array_equal(signature(x=batch(size))["y"], scaled(batch(size)))
        used.append(memory_in_use())
    assert used[1] <= used[0]
    assert (served.statistics.builds, served.statistics.disk_hits) == (2, 14)
    assert len(list(tmp_path.glob("*.kernels"))) == 2 * tensorrt.is_rtx()


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    model = passes.load(graph_def_bytes(convolutions()))
    passes.trt.convert(model, precision="fp16", shapes={"x": [(1, 64, 64, 3)]}, require_full=True)
    model.save(path := tmp_path_factory.mktemp("converted") / "model.pb")
    return path


@pytest.mark.parametrize(("size", "builds"), [(1, 0), (2, 1)], ids=["plan-in-model", "built-on-first-use"])
def test_a_second_process_finds_the_cache_warm(converted, size, builds, tmp_path, figures):
    def first_call():
        finished = subprocess.run(
            [sys.executable, "-c", FIRST_CALL, converted, tmp_path / "cache", str(size)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"CUDA_CACHE_PATH": str(tmp_path / "driver")},  # It has a cache of its own.
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout.splitlines()[-1])

    (cold, cold_builds, cold_y), (warm, warm_builds, warm_y) = first_call(), first_call()
    figures(cold=cold, warm=warm, ratio=cold["seconds"] / warm["seconds"])
    assert (cold_builds, warm_builds) == (builds, 0)
    assert np.ptp(cold_y) > 0
    assert_array_equal(warm_y, cold_y)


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
    assert served.statistics.builds == 2  # One for every size from 1 up, and one for the empty result.


def test_a_kernel_that_does_not_compile():
    with registered("Broken", lambda x: x.like()) as plugin:
        plugin.kernel(lambda x, *, outputs: plugins.Kernel("nonsense", "broken", [1], [1], []))
        _, signature = serve(chain("Broken"))
    with pytest.raises(GraphpassError, match="does not compile"):
        signature(x=batch(1))
