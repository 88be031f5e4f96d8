"""Timing calls so that no contestant has the better moment."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ROUNDS = 10
# An engine specializes its kernels and records a CUDA graph in the first calls of a shape.
_WARM_UP_CALLS = 5
_WARM_UP_SECONDS = 2.0


@dataclass
class Samples:
    """The seconds of each call: on the clock, and summed over the threads of its process."""

    wall: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)

    def summary(self, batch: int) -> dict[str, Any]:
        median, p99 = np.percentile(self.wall, [50, 99]).tolist()
        return {
            "calls": len(self.wall),
            "median_ms": round(median * 1e3, 4),
            "p99_ms": round(p99 * 1e3, 4),
            "cpu_ms": round(float(np.median(self.cpu)) * 1e3, 4),
            "items_per_second": round(batch * len(self.wall) / sum(self.wall), 2),
        }


def warm_up(call: Callable[[], object]) -> None:
    """A slow model gets fewer calls."""
    deadline = time.perf_counter() + _WARM_UP_SECONDS
    for _ in range(_WARM_UP_CALLS):
        call()
        if time.perf_counter() > deadline:
            return


def sample(call: Callable[[], object], seconds: float) -> Samples:
    """At least one call, after an untimed one that brings back the caches which another process took."""
    call()
    samples, deadline = Samples(), time.perf_counter() + seconds
    while not samples.wall or time.perf_counter() < deadline:
        cpu, start = time.process_time(), time.perf_counter()
        call()
        samples.wall.append(time.perf_counter() - start)
        samples.cpu.append(time.process_time() - cpu)
    return samples


def take_turns(
    contestants: Mapping[str, Callable[[float], Samples | None]], seconds: float
) -> dict[str, Samples]:
    """Give each `seconds` in short rounds, which they take turns to open. One that gives None drops out."""
    names, results = list(contestants), {name: Samples() for name in contestants}
    for round_number in range(ROUNDS if names else 0):
        first = round_number % len(names)
        for name in [*names[first:], *names[:first]]:
            if name not in results:
                continue
            if (samples := contestants[name](seconds / ROUNDS)) is None:
                del results[name]
            else:
                results[name].wall += samples.wall
                results[name].cpu += samples.cpu
    return results
