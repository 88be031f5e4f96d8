"""One contestant on one row, in its own process: all build at once, and a crash stops only one."""

import multiprocessing
import pkgutil
import traceback
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.measure import versions
from benchmarks.peers.runner import Runner, Task
from passes.execute.timing import time_calls, timed

_WARM_UP_SECONDS = 0.01


def _prepare(factory: str, task: Task) -> tuple[Runner, dict[str, Any]]:
    runner, building = timed(lambda: pkgutil.resolve_name(factory)(task))
    outputs, first_calls = timed(lambda: [np.array(runner.calls[mode]()) for mode in ("device", "host")])
    checked = {} if runner.has_own_weights else {"error": max(map(task.error, outputs))}
    seconds = round(building + first_calls, 1)
    return runner, {**checked, "prepare_seconds": seconds, "versions": versions()}


def _time(runner: Runner, repeats: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {}
    for mode, call in runner.calls.items():
        # The GPU has just served another process.
        time_calls(call, seconds=_WARM_UP_SECONDS)
        times[mode] = [1e3 * seconds for seconds in time_calls(call, calls=repeats).wall]
    return times


def _serve(pipe: Connection, factory: str, task: Task) -> None:
    try:
        runner, facts = _prepare(factory, task)
        pipe.send(facts)
        while repeats := pipe.recv():
            pipe.send(_time(runner, repeats))
        pipe.send(runner.profile())
    except Exception:  # Whatever a peer raises is its result.
        pipe.send({"failure": traceback.format_exc(limit=-4)})


class Contestant:
    """`factory` is the `module:function` that makes a Runner. After a failure, every method does nothing."""

    def __init__(self, factory: str, task: Task, timeout: float, tolerance: float) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, self._far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._far_end, factory, task), daemon=True)
        self._timeout = timeout
        self._tolerance = tolerance
        self._times: dict[str, list[float]] = {}
        self.result: dict[str, Any] = {}

    def _ask(self, request: int | None) -> dict[str, Any]:
        if "failure" in self.result:
            return {}
        try:
            if request is not None:
                self._pipe.send(request)
            reply = self._pipe.recv() if self._pipe.poll(self._timeout) else {"failure": "it timed out"}
        except (EOFError, OSError):
            reply = {"failure": "its process died"}
        if "failure" in reply:
            self.result |= reply
            self._process.kill()
            return {}
        return dict(reply)

    def prepare(self) -> None:
        """Build, load and check the outputs."""
        self._process.start()
        self._far_end.close()
        self.result |= self._ask(None)
        if self.result.get("error", 0) >= self._tolerance:
            self.result["failure"] = "its outputs are wrong"

    def time(self, repeats: int) -> None:
        for mode, times in self._ask(repeats).items():
            self._times.setdefault(mode, []).extend(times)

    def finish(self) -> None:
        """Completes `result`, which holds no speed after a failure."""
        profile = self._ask(0)
        self._process.kill()
        self._process.join()
        if "failure" not in self.result:
            self.result |= profile
            for mode, times in self._times.items():
                median, p99 = np.percentile(times, [50, 99]).round(4).tolist()
                self.result[mode] = {"median_ms": median, "p99_ms": p99}
