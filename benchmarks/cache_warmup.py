"""Load plus first call on a GPU, in a new process, with an empty engine cache and with a warm one.

A model that has its plan needs only its kernels compiled. One called at a new shape needs a build too.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import passes
from benchmarks.measure import run_module, write_results
from benchmarks.zoo.exported import TOLERANCES, Exported
from passes.trt.runtime import Queue
from passes.trt.serving import load

BUILT_BATCH, NEW_BATCH = 1, 8


def first_call(model: Exported, work: Path, batch: int) -> dict[str, Any]:
    """Starting CUDA, which no cache can speed up, is timed apart."""
    inputs = model.input(0, batch)
    start = time.perf_counter()
    Queue()
    started = time.perf_counter()
    served = load(work / "model", strict=True, build_new_shapes=True, cache_dir=work / f"cache{batch}")
    output = served.signatures["serving_default"](inputs)[model.info["output"]]
    seconds = time.perf_counter() - started
    if not (error := model.error(0, output, batch)) < TOLERANCES["fp16"]:
        raise SystemExit(f"the output is wrong by {error}")
    return {"seconds": round(seconds, 3), "cuda_start_seconds": round(started - start, 3), "error": error}


def compare(model: Exported, work: Path) -> list[dict[str, Any]]:
    converted = passes.load(model.saved_model)
    shapes = {model.info["input"]: [model.input(0, BUILT_BATCH).shape]}
    passes.trt.convert(converted, precision="fp16", shapes=shapes)
    converted.save(work / "model")
    rows = []
    for case, batch in (("plan in the model", BUILT_BATCH), ("built on first use", NEW_BATCH)):
        os.environ["CUDA_CACHE_PATH"] = str(work / f"driver{batch}")  # The driver has a cache of its own.
        row: dict[str, Any] = {"model": model.name, "case": case}
        for state in ("cold", "warm"):
            finished = run_module("benchmarks.cache_warmup", model.root, model.name, "--once", work, batch)
            if finished.failure:
                raise SystemExit(finished.failure)
            row[state] = json.loads(finished.output.splitlines()[-1]) | finished.cost
        cold, warm = row["cold"]["seconds"], row["warm"]["seconds"]
        print(f"{model.name}, {case}: cold {cold} s, warm {warm} s, {cold / warm:.1f} times as fast")
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cache_warmup", description=__doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("name", nargs="?", default="resnet50")
    parser.add_argument("--once", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("-o", "--output", type=Path, default=Path("cache_warmup.json"))
    arguments = parser.parse_args()
    model = Exported(arguments.folder, arguments.name)
    if arguments.once:
        print(json.dumps(first_call(model, Path(arguments.once[0]), int(arguments.once[1]))))
        return
    with tempfile.TemporaryDirectory() as work:
        write_results(arguments.output, compare(model, Path(work)))


if __name__ == "__main__":
    main()
