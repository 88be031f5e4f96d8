import copy
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bindings import cuda, execution, tensorrt
from passes.ir.errors import GraphpassError
from passes.trt.runtime import DeviceArray, Engine, NoGpuError, Queue, ShapeRangeError, staging
from tests.trt.runtime import simulated

LARGE = 1 << 20


@pytest.fixture
def driver(monkeypatch):
    return simulated.install(monkeypatch)


def doubler(*ranges):
    profiles = [[tuple((size,) for size in sizes)] for sizes in ranges]
    ports = [simulated.port("x", (-1,))], [simulated.port("y", (-1,))]
    return simulated.Plan(lambda inputs: [inputs[0] * 2], *ports, profiles)


def values(size, start=0):
    return np.arange(start, start + size, dtype=np.float32)


def foreign(array, **changes):
    interface = {**array.__cuda_array_interface__, **changes}
    return SimpleNamespace(__cuda_array_interface__=interface, owner=array)


@pytest.mark.parametrize("size", [0, 3, LARGE + 1])
@pytest.mark.parametrize("is_static", [False, True])
def test_results_survive_later_calls(driver, size, is_static):
    engine = Engine(doubler((size,) * 3 if is_static else (0, 4, 2 * LARGE)))
    results = [engine(values(size, call), on_device=bool(call % 2))[0] for call in range(6)]
    assert driver.calls["cuGraphLaunch"] == 5 * is_static
    for call, result in enumerate(results):
        assert isinstance(result, DeviceArray if call % 2 else np.ndarray)
        assert_array_equal(np.asarray(result), 2 * values(size, call), strict=True)


def test_prefers_a_static_profile_then_the_nearest(driver):
    plan = doubler((1, 2, 64), (1, 60, 64), (3, 3, 3))
    engine = Engine(plan)
    for size in (3, 50, 4):
        engine(values(size))
    assert plan.contexts == [(2, True), (1, False), (0, False)]
    with pytest.raises(ShapeRangeError, match=r"\[\(65,\)\] are outside .* \[1\.\.64\] or"):
        engine(values(65))


def test_small_inputs_and_outputs_cross_the_bus_together(driver):
    forms = [((3,), np.int32), ((), np.bool_), ((0, 2), np.float32), ((2, 5), ml_dtypes.bfloat16)]
    ports = [simulated.port(str(index), *form) for index, form in enumerate(forms)]
    profile = [(shape,) * 3 for shape, _ in forms]
    engine = Engine(simulated.Plan(lambda inputs: inputs[::-1], ports, ports[::-1], [profile]))
    inputs = [
        np.arange(1, math.prod(shape) + 1).reshape(shape[::-1]).astype(dtype).T for shape, dtype in forms
    ]
    engine(*inputs)
    driver.calls.clear()
    for got, want in zip(engine(*inputs), inputs[::-1], strict=True):
        assert_array_equal(got, want, strict=True)
    assert driver.calls["cuMemcpyAsync"] == 3


def test_reserved_staging_serves_every_large_copy(driver):
    queue = Queue()
    queue.pinned.reserve(5 << 20)
    queue.uploads.reserve(5 << 20)
    driver.calls.clear()
    for size in (LARGE // 4, LARGE, 2 * LARGE):
        assert_array_equal(queue.to_device(values(size)).numpy(), values(size))
    assert not driver.calls["cuMemHostAlloc"]


def test_a_chunk_that_fails_fails_the_whole_copy():
    source = np.ones(5 * staging.SHARED_BYTES, np.uint8)
    with pytest.raises(ValueError, match="could not broadcast"):
        staging.copy_bytes(np.empty_like(source)[:-2], source)


def test_a_large_array_goes_up_in_halves(driver):
    array = Queue().to_device(values(2 * LARGE + 1))
    assert driver.calls["cuMemcpyAsync"] == 2
    assert_array_equal(array.numpy(), values(2 * LARGE + 1))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int64, np.uint8, np.bool_])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_dlpack_out_and_in_again(driver, dtype, shape):
    want, queue = np.arange(math.prod(shape)).reshape(shape).astype(dtype), Queue()
    array = queue.to_device(want)
    only_dlpack = SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)
    view = queue.to_device(only_dlpack)
    assert array.__dlpack_device__() == (2, 0)
    assert view.address == array.address
    only_dlpack.__dict__.clear()
    del array
    queue.to_device(np.zeros_like(want))  # Would take the memory, had the capsule not kept it.
    assert_array_equal(view.numpy(), want, strict=True)


def test_an_array_on_another_gpu_is_refused(driver):
    engine = Engine(doubler((1, 4, 8)))
    array = engine.queue.to_device(values(4))
    driver.on_other_gpus[array.address] = 1
    with pytest.raises(GraphpassError, match="an array on GPU 1 cannot be used on GPU 0"):
        engine(foreign(array))


def test_a_large_input_that_stays_put_is_not_copied(driver):
    engine = Engine(doubler((LARGE,) * 3))
    first, second = (engine.queue.to_device(values(LARGE, start)) for start in (0, 1))
    for _ in range(5):
        engine(first)
    driver.calls.clear()
    engine(first)
    assert (driver.calls["cuMemcpyAsync"], driver.calls["cuGraphLaunch"]) == (1, 1)
    for array in (second, first) * 4:
        assert_array_equal(engine(array)[0].numpy(), 2 * array.numpy())
    assert driver.calls["cuGraphInstantiate"] == 1


def test_an_engine_that_cannot_be_captured_still_runs(driver):
    driver.capturable = False
    engine = Engine(doubler((4, 4, 4)))
    for call in range(6):
        assert_array_equal(engine(values(4, call))[0], 2 * values(4, call))
    assert driver.calls["cuStreamBeginCapture"] == 3


def test_foreign_arrays(driver):
    engine = Engine(doubler((1, 4, 8)))
    array = engine.queue.to_device(values(4))
    for stream, waits in ((None, 0), (engine.queue.stream.handle, 0), (12345, 1)):
        driver.calls.clear()
        assert_array_equal(engine(foreign(array, stream=stream))[0].numpy(), 2 * values(4))
        assert driver.calls["cuStreamWaitEvent"] == waits
    misaligned = foreign(array, shape=(3,), strides=(4,), data=(array.address + 4, False))
    assert_array_equal(engine(misaligned)[0].numpy(), 2 * values(3, 1))
    with pytest.raises(GraphpassError, match="contiguous"):
        engine(foreign(array, shape=(2,), strides=(8,)))
    with pytest.raises(GraphpassError, match="but was given int32"):
        engine(foreign(array, typestr="<i4"))
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(array)


def test_threads_reuse_memory_and_all_of_it_is_freed(driver):
    engine = Engine(doubler((1, 4, 64)))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda call, engine=engine: engine(values(1 + call % 7, call)), range(400)))
    for call, (result,) in enumerate(results):
        assert_array_equal(result, 2 * values(1 + call % 7, call))
    assert driver.calls["cuMemHostAlloc"] <= 16
    assert driver.calls["cuCtxPushCurrent"] == driver.calls["cuCtxPopCurrent"]
    del engine
    assert not driver.memory


def test_a_steady_caller_costs_one_launch_and_one_copy(driver):
    engine = Engine(doubler((4, 4, 4)))
    array = engine.queue.to_device(values(4))
    kept = [engine(array)[0] for _ in range(6)]
    engine(array)
    driver.calls.clear()
    engine(array)
    assert {name for name in driver.calls if "Ctx" not in name} == {
        "cuGraphLaunch",
        "cuMemcpyAsync",
        "cuStreamSynchronize",
    }
    assert driver.calls["cuMemcpyAsync"] == 1
    assert len({result.address for result in kept}) == len(kept)


def test_says_when_there_is_no_gpu(monkeypatch):
    def no_driver(ordinal):
        raise cuda.NoDeviceError("no GPU: the NVIDIA driver is not installed")

    monkeypatch.setattr(cuda, "device", no_driver)
    with pytest.raises(NoGpuError, match="driver is not installed"):
        Engine(b"")


@pytest.mark.parametrize(
    ("version", "capability", "advised"),
    [("1.7.1.1", (9, 0), True), ("1.7.1.1", (8, 9), False), ("1.4.0.76", (9, 0), False)],
)
def test_names_the_release_that_runs_on_hopper(monkeypatch, version, capability, advised):
    monkeypatch.setattr(
        tensorrt, "library", lambda: SimpleNamespace(__name__="tensorrt_rtx", __version__=version)
    )
    message = execution._load_failure(SimpleNamespace(name="GPU", capability=capability))
    assert ("pip install tensorrt-rtx==1.4.0.76" in message) == advised


def test_a_capture_is_put_off_while_any_context_is_being_made(driver):
    engine = Engine(doubler((4, 4, 4)))
    with execution._making_a_context():
        for _ in range(5):
            assert_array_equal(*engine(values(4)), 2 * values(4))
        assert not driver.calls["cuStreamBeginCapture"]
    for _ in range(2):
        assert_array_equal(*engine(values(4)), 2 * values(4))
    assert driver.calls["cuGraphLaunch"] == 1


def test_contexts_change_shapes_and_launch_under_their_plans_lock(driver):
    plan = SimpleNamespace(device=cuda.device(0), inputs=[simulated.port("input_0", (-1,))], outputs=[])
    plan.launching, library = threading.Lock(), Mock()
    library.set_input_shape = library.execute_async_v3 = lambda *_: plan.launching.locked()
    context = execution.Context(plan, library, scratch_bytes=1)
    assert context.set_shapes(((2,),)) == [] and context.launch(0) and not plan.launching.locked()
