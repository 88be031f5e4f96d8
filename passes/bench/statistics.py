"""Timing in rounds, and the figures and confidence intervals that follow from the rounds."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from passes.execute.timing import Latencies, time_calls

ROUNDS = 10
_CONFIDENCE = 0.95
# Longer than a scheduler's time slice, so that other processes show in the wall time.
_REFERENCE_SECONDS = 0.02


@dataclass
class Rounds(Latencies):
    """All calls, and each round's own."""

    rounds: list[Latencies] = field(default_factory=list)


def take_turns(
    timers: Mapping[Any, Callable[[float], Latencies | None]], seconds: float
) -> dict[Any, Rounds]:
    """Time each for `seconds`, in rotating rounds so that drift hits all alike. None drops one out."""
    names, results = list(timers), {name: Rounds() for name in timers}
    for round_number in range(ROUNDS if names else 0):
        first = round_number % len(names)
        for name in [*names[first:], *names[:first]]:
            if name not in results:
                continue
            if (latencies := timers[name](seconds / ROUNDS)) is None:
                del results[name]
            else:
                results[name].wall += latencies.wall
                results[name].cpu += latencies.cpu
                results[name].rounds.append(latencies)
    return results


def summary(latencies: Latencies, batch: int) -> dict[str, Any]:
    median, p99 = np.percentile(latencies.wall, [50, 99]).tolist()
    return {
        "calls": len(latencies.wall),
        "median_ms": round(median * 1e3, 4),
        "p99_ms": round(p99 * 1e3, 4),
        "cpu_ms": round(float(np.median(latencies.cpu)) * 1e3, 4),
        "items_per_second": round(batch * len(latencies.wall) / sum(latencies.wall), 2),
    }


def speed(timed: Rounds, original: Rounds | None, batch: int) -> dict[str, Any]:
    """The summary with intervals. Calls in a row are not independent, so a round is one sample."""
    figures = summary(timed, batch)
    wall, cpu = _medians(timed)
    figures["median_ms_interval"] = interval(wall * 1e3, figures["median_ms"])
    figures["cpu_ms_interval"] = interval(cpu * 1e3, figures["cpu_ms"])
    if original is not None:
        figures["speedup"] = round(float(np.median(original.wall) / np.median(timed.wall)), 3)
        figures["speedup_interval"] = interval(_medians(original)[0] / wall, figures["speedup"])
    return figures


def interval(samples: Sequence[float] | Any, estimate: float) -> list[float]:
    """A 95% confidence interval of the median, from order statistics, widened to hold `estimate`."""
    ordered, count = sorted(map(float, samples)), len(samples)
    skipped = 0
    while 2 * sum(math.comb(count, k) for k in range(skipped + 2)) / 2**count <= 1 - _CONFIDENCE:
        skipped += 1
    return [round(min(ordered[skipped], estimate), 4), round(max(ordered[-1 - skipped], estimate), 4)]


def _medians(timed: Rounds) -> tuple[Any, Any]:
    wall, cpu = np.array([(np.median(each.wall), np.median(each.cpu)) for each in timed.rounds]).T
    return wall, cpu


def time_reference(seconds: float) -> Latencies:
    """A fixed workload that takes turns with the models, and tells how fast and how busy the machine is.

    Stored results are compared by it, so it must never change.
    """
    values = np.linspace(1, 2, 20_000, dtype=np.float32)

    def work() -> None:
        for _ in range(20):
            np.sqrt(values * values + values)
        sum(range(10_000))

    return time_calls(work, seconds=min(seconds, _REFERENCE_SECONDS))


def machine(reference: Latencies) -> dict[str, float]:
    """`cpu_share` is the part of a core that the reference workload got: 1 on an idle machine."""
    return {
        "reference_ms": round(float(np.median(reference.cpu)) * 1e3, 4),
        "cpu_share": round(min(1.0, sum(reference.cpu) / sum(reference.wall)), 3),
    }
