"""ResNet-50 served from NumPy to NumPy on a GPU, against its bare engine: one caller, then eight.

The model is converted in FP16 with no shapes, and warmed up. Calls take turns among several input
arrays, so that no input stays in the processor's cache.
"""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import passes
from benchmarks.measure import write_results
from benchmarks.served import calls_per_second, converted, median_milliseconds, parser_for
from benchmarks.zoo.exported import TOLERANCES, Exported
from passes.trt.engines.node import find_engines
from passes.trt.runtime import Engine
from passes.trt.serving import ServedModel, load

BATCHES, THREADS = (32, 1), 8


def serve(model: Exported, work: Path) -> ServedModel:
    examples = [{model.info["input"]: model.input(1, batch)} for batch in BATCHES]
    path = converted(model.saved_model, work / "host-default")
    return load(path, strict=True, cache_dir=work / "host.cache", warm_up=examples)


def static_engine(model: Exported, work: Path, batch: int) -> Engine:
    x, kernels = model.input(1, batch), work / f"host-{batch}.kernels"
    path = converted(model.saved_model, work / f"host-{batch}", {model.info["input"]: [x.shape]})
    (node,) = find_engines(passes.load(path))
    engine = Engine(node.plans[0].read(), kernels=kernels.read_bytes() if kernels.exists() else None)
    engine(x)
    kernels.write_bytes(engine.compiled_kernels() or b"")
    return engine


def measure(
    model: Exported, served: ServedModel, engine: Engine, batch: int, seconds: float
) -> dict[str, Any]:
    signature, x = served.signatures["serving_default"], model.input(1, batch)
    arrays = {"numpy": [x.copy() for _ in range(THREADS)], "pinned": []}
    for _ in range(THREADS):
        arrays["pinned"].append(pinned := served.pinned_array(x.shape, x.dtype))
        pinned[...] = x
    errors = []

    def check(kind: str, thread: int) -> None:
        errors.append(model.error(1, signature(arrays[kind][thread])[model.info["output"]], batch))

    for kind in [*arrays] * 2:  # Competing calls also earn the engine its other contexts.
        calls_per_second(partial(check, kind), THREADS, seconds / 4)
        served.wait()
    if not max(errors) < TOLERANCES["fp16"]:
        raise SystemExit(f"an output is wrong by {max(errors)}")

    bare, ordinary, pinned_ones = engine.bare(x), *map(itertools.cycle, arrays.values())
    calls: dict[str, Callable[[], object]] = {
        "bare": bare,
        "numpy": lambda: signature(next(ordinary)),
        "pinned": lambda: signature(next(pinned_ones)),
    }
    times = median_milliseconds(calls, 2 * seconds)
    rates = {
        "engine": 1e3 / bare.milliseconds(200),
        "one thread": calls_per_second(lambda thread: signature(next(ordinary)), 1, seconds),
        "threads": calls_per_second(lambda thread: signature(arrays["numpy"][thread]), THREADS, seconds),
        "threads, pinned": calls_per_second(
            lambda thread: signature(arrays["pinned"][thread]), THREADS, seconds
        ),
    }
    ratios = {
        "numpy to bare": times["numpy"] / times["bare"],
        "pinned to bare": times["pinned"] / times["bare"],
        "threads to engine": rates["threads"] / rates["engine"],
        "threads to one thread": rates["threads"] / rates["one thread"],
    }
    return {
        "batch": batch,
        "milliseconds": times,
        "images_per_second": {name: round(batch * rate) for name, rate in rates.items()},
        "ratios": {name: round(ratio, 3) for name, ratio in ratios.items()},
        "error": float(np.max(errors)),
    }


def main() -> None:
    parser = parser_for("host_path", __doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    arguments = parser.parse_args()
    model = Exported(arguments.folder, "resnet50")
    with ThreadPoolExecutor() as pool:  # Most of the time goes into compiling kernels.
        loading = {batch: pool.submit(static_engine, model, arguments.work, batch) for batch in BATCHES}
        served = serve(model, arguments.work)
    engines = {batch: each.result() for batch, each in loading.items()}
    if served.statistics.specializations != len(BATCHES):
        raise SystemExit("a shape was not specialized")
    if not arguments.prepare:
        rows = [measure(model, served, engine, batch, arguments.seconds) for batch, engine in engines.items()]
        print(*rows, sep="\n")
        write_results(arguments.output, rows, threads=THREADS)


if __name__ == "__main__":
    main()
