"""What the suites for served models share: converting once, and calling from several threads."""

import argparse
import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import passes
from passes.execute.timing import time_calls
from passes.trt.serving import compile_kernels

_ROUNDS = 10


def parser_for(suite: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{suite}", description=description)
    parser.add_argument("--work", type=Path, default=Path("served"), help="keeps converted models and caches")
    parser.add_argument("--prepare", action="store_true", help="fill that folder, and time nothing")
    parser.add_argument("-o", "--output", type=Path, default=Path(f"{suite}.json"))
    return parser


def converted(
    source: Path, target: Path, shapes: Mapping[str, Sequence[Any]] | None = None, with_kernels: bool = False
) -> Path:
    """Converts in FP16, unless an earlier run has."""
    if not target.exists():
        model = passes.load(source)
        passes.trt.convert(model, precision="fp16", shapes=shapes)
        if with_kernels:
            compile_kernels(model)
        target.parent.mkdir(parents=True, exist_ok=True)
        model.save(target)
    return target


def median_milliseconds(calls: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """The calls take turns, so that the GPU's drift favours none."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(_ROUNDS), calls.items()):
        times[name] += time_calls(call, seconds=seconds / _ROUNDS / len(calls)).wall
    return {name: round(1e3 * float(np.median(each)), 4) for name, each in times.items()}


def calls_per_second(call: Callable[[int], object], threads: int, seconds: float) -> float:
    """`call` gets the number of its thread."""
    start = threading.Barrier(threads)

    def rate(thread: int) -> float:
        start.wait()
        began, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < seconds:
            call(thread)
            count += 1
        return count / elapsed

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(rate, range(threads)))
