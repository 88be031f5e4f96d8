"""A hot shape of a model converted with no shapes, against the static plan for that shape, on a GPU.

Both are served in FP16 from device to device, so that copies dilute no difference.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import write_results
from benchmarks.served import converted, median_milliseconds, parser_for
from benchmarks.zoo.catalog import select
from benchmarks.zoo.exported import TOLERANCES, Exported
from passes.trt.runtime import Queue
from passes.trt.serving import ServedModel, load

_SAMPLE = 1


def serve(model: Exported, work: Path, kind: str) -> ServedModel:
    key, x = model.info["input"], model.input(_SAMPLE)
    path = converted(
        model.saved_model, work / f"{model.name}-{kind}", {key: [x.shape]} if kind == "static" else None
    )
    return load(path, strict=True, cache_dir=work / f"{model.name}-{kind}.cache", warm_up=[{key: x}])


def prepare(model: Exported, work: Path, kind: str) -> None:
    serve(model, work, kind)


def compare(model: Exported, work: Path, seconds: float) -> dict[str, Any]:
    served = {kind: serve(model, work, kind) for kind in ("default", "static")}
    x = Queue().to_device(model.input(_SAMPLE))
    calls = {kind: partial(each.signatures["serving_default"], x) for kind, each in served.items()}
    error = max(model.error(_SAMPLE, np.asarray(call()[model.info["output"]])) for call in calls.values())
    if not error < TOLERANCES["fp16"]:
        raise SystemExit(f"{model.name}: the output is wrong by {error}")
    times = median_milliseconds(calls, seconds)
    ratio = round(times["default"] / times["static"], 3)
    print(
        f"{model.name} {x.shape}: {times['default']} ms hot, {times['static']} ms static: {ratio}", flush=True
    )
    return {"model": model.name, "shape": x.shape, "milliseconds": times, "ratio": ratio, "error": error}


def main() -> None:
    parser = parser_for("hot_shapes", __doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing for each model")
    parser.add_argument("--jobs", type=int, default=8, help="conversions at once, with --prepare")
    arguments = parser.parse_args()
    models = [Exported(arguments.folder, name) for name in select(arguments.names)]
    if arguments.prepare:
        with ProcessPoolExecutor(arguments.jobs, mp_context=get_context("spawn")) as pool:
            for each in [
                pool.submit(prepare, m, arguments.work, k) for k in ("default", "static") for m in models
            ]:
                each.result()
        return
    write_results(arguments.output, [compare(model, arguments.work, arguments.seconds) for model in models])


if __name__ == "__main__":
    main()
