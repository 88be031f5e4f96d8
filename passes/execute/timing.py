"""Measuring the latency of a call."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

_T = TypeVar("_T")


@dataclass
class Latencies:
    """Seconds for each call: wall time, and CPU time summed over the process's threads."""

    wall: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)


def timed(call: Callable[[], _T]) -> tuple[_T, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def time_calls(
    call: Callable[[], object], *, calls: float = math.inf, seconds: float = math.inf
) -> Latencies:
    """Call it at least once, and until either limit is reached."""
    latencies, deadline = Latencies(), time.perf_counter() + seconds
    while not latencies.wall or (len(latencies.wall) < calls and time.perf_counter() < deadline):
        cpu = time.process_time()
        latencies.wall.append(timed(call)[1])
        latencies.cpu.append(time.process_time() - cpu)
    return latencies


def warm_up(call: Callable[[], object]) -> None:
    """The first calls fill caches and allocate buffers."""
    time_calls(call, calls=5, seconds=2.0)
