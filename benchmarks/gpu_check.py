"""Convert and run each model with the command line, and compare with TensorFlow's outputs.

For a GPU host, after `python -m benchmarks.zoo export`. Exits with 1 if any model is wrong or fails.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Finished, run_module, write_results
from benchmarks.zoo.catalog import select
from benchmarks.zoo.exported import TOLERANCES, Exported


class CommandError(Exception):
    """A command ended with an error."""


def shape_flags(model: Exported) -> list[str]:
    """None where only the batch varies, since the default profile has to cover that."""
    small, large = ("x".join(map(str, shape)) for shape in model.spec.shapes)
    if model.spec.shapes[0][1:] == model.spec.shapes[1][1:]:
        return []
    return ["--shape", f"{model.info['input']}={small}:{large}:{large}"]


def _graphpass(timeout: float, *arguments: object) -> Finished:
    finished = run_module("passes", *arguments, timeout=timeout)
    if finished.failure:
        raise CommandError(f"{arguments[0]}: {finished.failure}")
    return finished


def check(model: Exported, precision: str, timeout: float) -> dict[str, Any]:
    row: dict[str, Any] = {"model": model.name, "precision": precision, "runs": [], "passed": False}
    with tempfile.TemporaryDirectory() as temporary:
        converted, report = Path(temporary, "model"), Path(temporary, "report.json")

        def run(sample: int) -> dict[str, Any]:
            outputs = Path(temporary, f"outputs{sample}.npz")
            feed = f"{model.info['input']}={model.input_file(sample)}"
            finished = _graphpass(timeout, "run", converted, "--strict", "--feed", feed, "-o", outputs)
            error = model.error(sample, np.load(outputs)[model.info["output"]])
            latency = "; ".join(line for line in finished.output.splitlines() if " ms" in line)
            return {"shape": model.spec.shapes[sample], "error": error, "latency": latency}

        try:
            flags = ["--precision", precision, "--report", report, "--require-full", *shape_flags(model)]
            row["conversion"] = _graphpass(timeout, "trt", model.saved_model, "-o", converted, *flags).cost
            row["engines"] = len(json.loads(report.read_text())["engines"])
            with ThreadPoolExecutor() as pool:
                row["runs"] = list(pool.map(run, range(len(model.spec.shapes))))
            right = all(run["error"] < TOLERANCES[precision] for run in row["runs"])
            row["passed"] = right and row["engines"] == 1
        except (CommandError, KeyError, OSError, ValueError) as error:
            row["failure"] = f"{type(error).__name__}: {error}"
    return row


def describe(row: dict[str, Any]) -> str:
    verdict = "ok" if row["passed"] else "FAILED"
    lines = [f"{row['model']} {row['precision']}: {verdict}, engines: {row.get('engines', 'none')}"]
    for run in row["runs"]:
        lines.append(f"  {'x'.join(map(str, run['shape']))}: error {run['error']:.1e}  {run['latency']}")
    if "failure" in row:
        lines.append(f"  {row['failure'][-500:]}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--precision", action="append", choices=TOLERANCES, help="default: both")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="above 1, latencies are rough")
    parser.add_argument("--timeout", type=float, default=240, help="seconds for each command")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu_check.json"))
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = [
            pool.submit(check, Exported(arguments.folder, name), precision, arguments.timeout)
            for name in select(arguments.names)
            for precision in arguments.precision or TOLERANCES
        ]
        for finished in as_completed(jobs):
            print(describe(finished.result()), flush=True)
            # Rewritten each time, so that a run cut short leaves what it had.
            write_results(arguments.output, [job.result() for job in jobs if job.done()], jobs=arguments.jobs)
    passed = sum(job.result()["passed"] for job in jobs)
    print(f"{passed} of {len(jobs)} passed")
    raise SystemExit(passed < len(jobs))


if __name__ == "__main__":
    main()
