"""Which requests share a call."""

import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from passes.ir import DType, GraphpassError
from passes.server import scheduler
from passes.server.scheduler import Scheduler
from passes.trt.serving.signature import TensorSpec


class Doubling:
    def __init__(self, first_size=None):
        self.inputs = self.outputs = {"x": TensorSpec(DType.INT64, (first_size, None))}
        self.shapes, self.threads = [], []

    def __call__(self, x):
        self.shapes.append(x.shape)
        self.threads.append(threading.current_thread())
        if (x < 0).any():
            raise GraphpassError("negative")
        return {"x": 2 * x}


def together(signature, arrays, sizes=(1, 2, 4, 8), cancelled=()):
    async def run():
        queue = Scheduler(sizes)
        futures = [queue.submit(signature, {"x": array}) for array in arrays]
        for position in cancelled:
            futures[position].cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("shapes", "options", "first_size", "calls"),
    [
        ([(3, 2)], {}, None, [(3, 2)]),
        ([(1, 2), (2, 2)], {}, None, [(4, 2)]),
        ([(1, 2), (1, 3), (1, 2)], {}, None, [(1, 3), (2, 2)]),
        ([(1, 2)] * 11, {}, None, [(4, 2), (8, 2)]),
        ([(9, 2), (1, 2), (0, 2)], {}, None, [(0, 2), (1, 2), (9, 2)]),
        ([(1, 2)] * 2, {"sizes": ()}, None, [(1, 2)] * 2),
        ([(1, 2)] * 2, {}, 1, [(1, 2)] * 2),
    ],
)
def test_waiting_requests_are_joined_and_padded(shapes, options, first_size, calls):
    signature = Doubling(first_size)
    arrays = [np.full(shape, number) for number, shape in enumerate(shapes)]
    for array, result in zip(arrays, together(signature, arrays, **options), strict=True):
        np.testing.assert_array_equal(result["x"], 2 * array, strict=True)
    assert sorted(signature.shapes) == calls


def test_a_bad_request_harms_no_other_in_its_batch():
    bad, *good = together(Doubling(), [np.array([[number]]) for number in range(-1, 4)])
    assert isinstance(bad, GraphpassError)
    assert [each["x"].item() for each in good] == [0, 2, 4, 6]


def test_a_cancelled_request_does_not_run():
    together(signature := Doubling(), [np.array([[1]])] * 3, cancelled=[0, 2])
    assert signature.shapes == [(1, 1)]


@pytest.mark.parametrize(("limit", "on_the_loop"), [(1e9, [False, True, False]), (0, [False] * 3)])
def test_only_a_lone_request_of_a_shape_that_was_quick_skips_the_threads(monkeypatch, limit, on_the_loop):
    async def run():
        queue = Scheduler(())
        for size in 1, 1, 2:
            await queue.submit(signature, {"x": np.ones((1, size))})

    monkeypatch.setattr(scheduler, "_INLINE_SECONDS", limit)
    signature = Doubling()
    asyncio.run(run())
    assert [each is threading.current_thread() for each in signature.threads] == on_the_loop


def test_no_request_blocks_the_loop_while_other_calls_are_opening(monkeypatch):
    async def run():
        queue = Scheduler((1, 2))
        for _ in range(3):
            queue.note_company()
            await queue.submit(signature, {"x": np.ones((1, 1))})

    monkeypatch.setattr(scheduler, "_INLINE_SECONDS", 1e9)
    monkeypatch.setattr(scheduler, "_CROWDED_SECONDS", 1e9)
    signature = Doubling()
    asyncio.run(run())
    assert threading.current_thread() not in signature.threads


@pytest.mark.parametrize(("later", "calls"), [(3, [1, 4]), (17, [1, 1, 16])])
def test_requests_that_trickle_in_gather_behind_a_running_batch(later, calls):
    release = threading.Event()

    class Held(Doubling):
        def __call__(self, x):
            release.wait()
            return super().__call__(x)

    async def run():
        queue, futures = Scheduler((1, 2, 4, 8, 16, 32)), []
        for _ in range(1 + later):
            futures.append(queue.submit(signature, {"x": np.ones((1, 1))}))
            await asyncio.sleep(0)
        release.set()
        await asyncio.gather(*futures)

    signature = Held()
    asyncio.run(run())
    assert sorted(rows for rows, _ in signature.shapes) == calls


@pytest.mark.parametrize(("count", "calls"), [(1, [1]), (5, [8]), (17, [1, 16])])
def test_among_several_clients_a_batch_starts_once_requests_stop_arriving(monkeypatch, count, calls):
    async def run():
        queue, futures = Scheduler((1, 2, 4, 8, 16, 32)), []
        queue.note_company()
        for _ in range(count):
            futures.append(queue.submit(signature, {"x": np.ones((1, 1))}))
            for _ in range(5):
                await asyncio.sleep(0)
        await asyncio.gather(*futures)

    monkeypatch.setattr(scheduler, "_CROWDED_SECONDS", 1e9)
    signature = Doubling()
    asyncio.run(run())
    assert sorted(rows for rows, _ in signature.shapes) == calls


def test_only_requests_for_the_same_outputs_are_joined(monkeypatch):
    async def run():
        queue = Scheduler((1, 2, 4))
        return await asyncio.gather(*(queue.submit(signature, {"x": np.ones((1, 1))}, (x,)) for x in "aba"))

    monkeypatch.setattr(scheduler, "call_for", lambda call, keys, x: {keys[0]: call(x)["x"]})
    signature = Doubling()
    assert [key for each in asyncio.run(run()) for key in each] == ["a", "b", "a"]
    assert sorted(signature.shapes) == [(1, 1), (2, 1)]


def test_the_loop_stays_awake_only_between_the_calls_of_a_quick_client(monkeypatch):
    async def run():
        queue, awake = Scheduler(()), []
        for pause in 0, 0.5, 9, 0.5:
            clock.now += pause
            await queue.submit(Doubling(), {"x": np.ones((1, 1))})
            awake.append(queue._is_awake)
        clock.now += 9
        await asyncio.sleep(0)
        return [*awake, queue._is_awake]

    clock = SimpleNamespace(now=100, monotonic=lambda: clock.now, perf_counter=lambda: 0)
    monkeypatch.setattr(scheduler, "time", clock)
    monkeypatch.setattr(scheduler, "_AWAKE_SECONDS", 1)
    assert asyncio.run(run()) == [False, True, False, True, False]
