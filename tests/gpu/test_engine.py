from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bindings import tensorrt
from passes.ir.errors import GraphpassError
from passes.trt.runtime import DeviceArray, Engine, EngineError, PlanError, ShapeRangeError
from tests.gpu.plans import WIDTH, batch, dense, dense_plan, sum_plan

pytestmark = pytest.mark.gpu

LARGE = 1 << 15  # Rows: several staging chunks.


@pytest.fixture(scope="module")
def plan():
    return dense_plan((0, 8, 64), (65, 128, LARGE + 1))


@pytest.fixture
def engine(plan):
    return Engine(plan)


def check(engine, x, given=None):
    outputs = engine(x if given is None else given)
    assert_array_equal(np.asarray(outputs[0]), dense(x), strict=True)
    assert_array_equal(np.asarray(outputs[1]), np.concatenate([x, x]), strict=True)
    return outputs


@pytest.mark.parametrize("size", [0, 1, 64, 65, LARGE + 1])
def test_each_profile(engine, size):
    for seed in range(5):
        check(engine, batch(size, seed))


def test_static_plan_is_replayed_as_a_graph():
    engine = Engine(dense_plan(size=4))
    for seed in range(3):
        check(engine, batch(4, seed))
    bare = engine.bare(batch(4))
    bare()
    assert bare.replay.graph is not None
    assert bare.milliseconds(10) > 0
    assert sum(engine.layer_milliseconds(batch(4)).values()) > 0


def test_later_calls_leave_results_alone(engine):
    inputs = [batch(8, seed) for seed in range(8)]
    results = [engine(x, on_device=bool(seed % 2))[0] for seed, x in enumerate(inputs)]
    assert [type(result) for result in results[:2]] == [np.ndarray, DeviceArray]
    for x, result in zip(inputs, results):
        assert_array_equal(np.asarray(result), dense(x))


def test_inputs_read_in_place_may_change_and_move():
    cupy, engine = pytest.importorskip("cupy"), Engine(dense_plan(size=LARGE))
    buffers = [cupy.empty((LARGE, WIDTH), np.float32) for _ in range(2)]
    for seed, which in enumerate([0] * 8 + [1] * 9 + [0, 1] * 2):
        buffers[which].set(x := batch(LARGE, seed))
        check(engine, x, buffers[which])
    check(engine, batch(LARGE, 99))


def test_waits_for_the_stream_that_writes_an_input(engine):
    cupy = pytest.importorskip("cupy")
    x, slow = batch(8), cupy.ones((4096, 4096), np.float32)
    source = cupy.asarray(x)
    for _ in range(6):
        with cupy.cuda.Stream(non_blocking=True):
            target = cupy.zeros_like(source)
            for _ in range(200):
                slow *= 1
            target += source
            outputs = check(engine, x, target)
    assert_array_equal(cupy.asarray(outputs[0]).get(), dense(x))


def test_pytorch_tensors_in_and_out(engine):
    torch = pytest.importorskip("torch")
    x = batch(9)
    tensor = torch.as_tensor(x, device="cuda")
    for _ in range(4):
        output = check(engine, x, tensor)[0]
    assert_array_equal(torch.as_tensor(output, device="cuda").cpu().numpy(), dense(x))
    misaligned = torch.as_tensor(np.append(np.float32(0), x[:8]), device="cuda")[1:].view(8, WIDTH)
    check(engine, x[:8], misaligned)
    with pytest.raises(GraphpassError, match="contiguous"):
        engine(tensor[::2])


def test_dlpack_in_and_out(engine):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    x = batch(9)
    for source in (torch.as_tensor(x, device="cuda"), cupy.asarray(x)):
        only_dlpack = SimpleNamespace(
            __dlpack__=source.__dlpack__, __dlpack_device__=source.__dlpack_device__
        )
        first, second = check(engine, x, only_dlpack)
        views = torch.from_dlpack(first), cupy.from_dlpack(second)
        assert (views[0].data_ptr(), views[1].data.ptr) == (first.address, second.address)
        del first, second
        check(engine, batch(9, 1))
        assert_array_equal(views[0].cpu().numpy(), dense(x))
        assert_array_equal(views[1].get(), np.concatenate([x, x]))
    halves = engine.queue.to_device(x.astype(ml_dtypes.bfloat16))
    assert_array_equal(torch.from_dlpack(halves).float().cpu().numpy(), x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int32, np.int64])
@pytest.mark.parametrize("shape", [(), (3, 5)])
def test_dtypes_scalars_and_unused_inputs(gpu, dtype, shape):
    engine = Engine(sum_plan(dtype, shape))
    a = (np.arange(np.prod(shape, dtype=int)) + 2).reshape(shape[::-1]).astype(dtype).T
    for _ in range(2):
        (total,) = engine(*[a, gpu.to_device(a), a][: len(engine.inputs)], on_device=False)
        assert_array_equal(total, np.asarray(a + a), strict=True)


def test_refusals_leave_the_engine_working(engine, plan):
    with pytest.raises(ShapeRangeError, match=r"0\.\.64x64"):
        engine(batch(LARGE + 2))
    with pytest.raises(GraphpassError, match=r"x \(float32\), but was given float64"):
        engine(np.zeros((1, WIDTH)))
    with pytest.raises(PlanError, match="cannot load"):
        Engine(plan[: len(plan) // 2])
    check(engine, batch(2))


def test_shapes_that_disagree_are_refused():
    engine = Engine(sum_plan(np.float32, (-1,), [(1,), (4,), (8,)]))
    three, four = np.ones(3, np.float32), np.ones(4, np.float32)
    count = len(engine.inputs)
    for _ in range(5):
        with pytest.raises(EngineError):
            engine(*[three, four, four][:count])
        assert_array_equal(engine(*[four] * count)[0], four * 2)


def test_compiled_kernels_load_again_and_junk_is_ignored(engine, plan):
    check(engine, batch(2))
    kernels = engine.compiled_kernels()
    assert bool(kernels) == tensorrt.is_rtx()
    for blob in (kernels, b"junk" * 100):
        check(Engine(plan, kernels=blob), batch(2))


def test_threads_with_many_shapes_keep_memory_flat(gpu, memory_in_use, plan):
    engine = Engine(plan)

    def call(seed):
        x = batch(1 + seed * 7 % 24, seed)
        check(engine, x, gpu.to_device(x) if seed % 5 == 0 else None)

    used = []
    with ThreadPoolExecutor(8) as pool:
        for calls in (500, 2000):
            list(pool.map(call, range(calls)))
            used.append(memory_in_use())
    assert used[1] <= used[0]
