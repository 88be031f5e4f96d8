"""When, where and with which others a request runs."""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from passes.server.batches import Tensors, batch_key, row_count, run_batched
from passes.trt.serving.signature import ServedSignature, call_for

# With batching, one large batch is on the GPU while the next is copied. More would make batches smaller.
_BATCH_THREADS, _THREADS = 2, 8
_INLINE_SECONDS = 0.002
# How long one sign of several clients keeps calls off the event loop.
_CROWDED_SECONDS = 0.1
# Among several clients, the loop is taken to be idle after so many turns with no new request: some 0.3 ms.
_IDLE_TURNS = 100
# Waiting requests that fill one part in so many of the largest batch wait no longer.
_SHARE = 2
# For a lone client that calls again within this time, the loop does not sleep. Waking it takes 0.15 ms.
_AWAKE_SECONDS = 0.002


class _Request(NamedTuple):
    signature: ServedSignature
    inputs: Tensors
    outputs: tuple[str, ...]
    """Empty for all."""
    key: Hashable | None
    """Equal for requests that may share a batch."""
    result: "asyncio.Future[Tensors]"


def can_batch(signature: ServedSignature) -> bool:
    """Whether no input or output is a scalar or has a fixed first size."""
    specs = *signature.inputs.values(), *signature.outputs.values()
    return all(spec.shape is None or spec.shape[:1] == (None,) for spec in specs)


class Scheduler:
    """No request waits for a batch to fill: a batch is what arrived while the server was busy.

    Use it from the event loop only.
    """

    def __init__(self, batch_sizes: Sequence[int]) -> None:
        self._sizes = batch_sizes
        self._threads = _BATCH_THREADS if batch_sizes else _THREADS
        self._pool = ThreadPoolExecutor(self._threads, "graphpass request")
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Request] = deque()
        self._running = 0
        self._quick: Hashable = None
        self._crowded_until = 0.0
        self._idle_turns, self._is_watching = 0, False
        self._awake_until, self._is_awake = 0.0, False
        self.batches = 0

    def note_company(self) -> None:
        """Says that a call opened while another was unanswered."""
        self._crowded_until = time.monotonic() + _CROWDED_SECONDS

    def submit(
        self, signature: ServedSignature, inputs: Tensors, outputs: tuple[str, ...] = ()
    ) -> "asyncio.Future[Tensors]":
        self._idle_turns = 0
        key = batch_key(inputs) if self._sizes and can_batch(signature) else None
        key = key and (signature, outputs, key)
        request = _Request(signature, inputs, outputs, key, self._loop.create_future())
        if not self._queue or self._running < self._threads:
            # After the other requests that the loop has in hand.
            self._loop.call_soon(self._dispatch)
        self._queue.append(request)
        return request.result

    def _dispatch(self) -> None:
        while self._running < self._threads and self._may_start() and (batch := self._next_batch()):
            self._running += 1
            self.batches += 1
            if self._is_alone() and self._quick == _shapes(batch):
                # Two thread switches would be a large part of this call, and it keeps nobody waiting.
                self._finish(batch, *self._run(batch))
            else:
                self._pool.submit(self._run_on_thread, batch)

    def _is_alone(self) -> bool:
        return self._running == 1 and not self._queue and time.monotonic() > self._crowded_until

    def _may_start(self) -> bool:
        """A few requests that could be joined wait for a running batch, or until others stop arriving.

        Each batch takes the GIL from the loop many times, so a busy loop gains by making few.
        """
        if not self._queue or (key := self._queue[0].key) is None:
            return True
        if not self._running and (self._idle_turns >= _IDLE_TURNS or time.monotonic() > self._crowded_until):
            return True
        rows = sum(row_count(each.inputs) if each.key == key else self._sizes[-1] for each in self._queue)
        if _SHARE * rows >= self._sizes[-1]:
            return True
        if not (self._running or self._is_watching):
            self._watch()
        return False

    def _watch(self) -> None:
        """Counts the loop's turns, since its timers are no finer than a millisecond."""
        self._is_watching = not self._running and self._idle_turns < _IDLE_TURNS
        if self._is_watching:
            self._idle_turns += 1
        self._loop.call_soon(self._watch if self._is_watching else self._dispatch)

    def _next_batch(self) -> list[_Request]:
        """The oldest request, with those that can join it."""
        queue = self._queue
        while queue and queue[0].result.cancelled():
            queue.popleft()
        if not queue:
            return []
        batch = [first := queue.popleft()]
        if first.key is not None and queue:
            self._queue, room = deque(), self._sizes[-1] - row_count(first.inputs)
            for request in (each for each in queue if not each.result.cancelled()):
                if request.key == first.key and (rows := row_count(request.inputs)) <= room:
                    batch.append(request)
                    room -= rows
                else:
                    self._queue.append(request)
        return batch

    def _run(self, batch: list[_Request]) -> tuple[Sequence[Tensors | Exception], float]:
        start, (signature, _, outputs, *_) = time.perf_counter(), batch[0]
        call = functools.partial(call_for, signature, outputs) if outputs else signature
        results: Sequence[Tensors | Exception]
        try:
            results = run_batched(call, [each.inputs for each in batch], self._sizes)
        except Exception as error:  # Every request gets an answer.
            results = [error] * len(batch)
        return results, time.perf_counter() - start

    def _run_on_thread(self, batch: list[_Request]) -> None:
        self._loop.call_soon_threadsafe(self._finish, batch, *self._run(batch))

    def _finish(self, batch: list[_Request], results: Sequence[Tensors | Exception], seconds: float) -> None:
        is_quick = len(batch) == 1 and self._is_alone() and seconds < _INLINE_SECONDS
        self._quick = _shapes(batch) if is_quick and not isinstance(results[0], Exception) else None
        if is_quick:
            now, until = time.monotonic(), self._awake_until
            self._awake_until = now + _AWAKE_SECONDS
            if now - seconds < until and not self._is_awake:
                self._stay_awake()
        self._running -= 1
        for request, result in zip(batch, results):
            if request.result.cancelled():
                continue
            if isinstance(result, Exception):
                request.result.set_exception(result)
            else:
                request.result.set_result(result)
        if self._queue:
            self._dispatch()

    def _stay_awake(self) -> None:
        self._is_awake = time.monotonic() < self._awake_until
        if self._is_awake:
            self._loop.call_soon(self._stay_awake)

    def close(self) -> None:
        self._pool.shutdown()


def _shapes(batch: list[_Request]) -> Hashable:
    """By id, so that it keeps no unloaded version alive."""
    return (
        id(batch[0].signature),
        batch[0].outputs,
        *(array.shape for each in batch for array in each.inputs.values()),
    )
