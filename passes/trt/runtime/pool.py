"""Sharing a few execution contexts among any number of streams."""

import itertools
from collections.abc import Callable, Sequence

from bindings import cuda
from passes.trt.runtime.arrays import DeviceArray
from passes.trt.runtime.queue import Array, StreamScope
from passes.trt.runtime.runners import Runner
from passes.trt.runtime.staging import SHARED_BYTES


class RunnerPool:
    """Runners that do the same work. Safe from many threads.

    A call takes an idle runner. If there is none, its stream queues behind a busy one's on the GPU, so
    no thread waits for another's call to end, and calls that use several pools cannot deadlock.
    """

    def __init__(self, make: Callable[[cuda.Stream], Runner], stream: cuda.Stream) -> None:
        self._make = make
        self.runners = [make(stream)]
        self.collisions = 0
        """How many calls found every runner busy."""
        self._turns = itertools.count()

    @property
    def device_bytes(self) -> int:
        return sum(runner.device_bytes for runner in self.runners)

    def grow(self, scope: StreamScope, inputs: Sequence[Array]) -> None:
        """Adds a runner, once it has run these inputs and has nothing left to set up."""
        runner = self._make(scope.stream)
        scope.held.append(runner)
        runner.enqueue(scope, inputs)
        scope.stream.synchronize()
        self.runners.append(runner)

    def enqueue(self, scope: StreamScope, inputs: Sequence[Array]) -> list[DeviceArray]:
        in_place = True
        if (runner := self._take_idle(scope)) is None:
            if any(map(_is_large_on_host, inputs)):  # Upload them while the runners are busy.
                inputs, in_place = [scope.copy(a) if _is_large_on_host(a) else a for a in inputs], False
            runner = self._take_busy(scope)
        try:
            return runner.enqueue(scope, inputs, in_place)
        finally:
            runner.lock.release()

    def take(self, scope: StreamScope) -> Runner:
        """A runner that later work on the scope's stream may use. The caller releases its lock."""
        return self._take_idle(scope) or self._take_busy(scope)

    def _take_idle(self, scope: StreamScope) -> Runner | None:
        scope.held.append(self)
        for runner in self.runners:
            if runner.lock.acquire(False):
                if _is_free_for(scope, runner):
                    runner.user = scope
                    return runner
                runner.lock.release()
        self.collisions += 1
        return None

    def _take_busy(self, scope: StreamScope) -> Runner:
        runner = self.runners[next(self._turns) % len(self.runners)]
        runner.lock.acquire()
        try:
            if (user := runner.user) is not None and not _is_free_for(scope, runner):
                scope.stream.wait_for(user.stream.handle)
        except BaseException:
            runner.lock.release()
            raise
        runner.user = scope
        return runner


def _is_free_for(scope: StreamScope, runner: Runner) -> bool:
    user = runner.user
    return user is None or user.is_done or user.stream is scope.stream


def _is_large_on_host(array: Array) -> bool:
    return array.nbytes >= SHARED_BYTES and not isinstance(array, DeviceArray)
