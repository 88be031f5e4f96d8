"""FP16 latency on a GPU of zoo models exported from Keras on JAX, beside their TensorFlow exports.

Both exports have the same weights, and each must become one engine that gives the zoo's outputs.
"""

import argparse
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.gpu_latency import parse_rows
from benchmarks.measure import write_results
from benchmarks.peers.engines import convert
from benchmarks.peers.runner import Task
from benchmarks.served import median_milliseconds, parser_for
from benchmarks.zoo.exported import TOLERANCES, Exported
from passes.formats.checkpoint import Checkpoint
from passes.trt.runtime import Engine


def export_from_jax(source: Exported, target: Exported) -> None:
    """Needs a process in which Keras has not chosen its backend."""
    os.environ.update(KERAS_BACKEND="jax", JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL="3")
    from benchmarks.zoo import networks

    model, checkpoint = networks.build(source.name), Checkpoint(source.checkpoint)
    for index, variable in enumerate(model.variables):
        variable.assign(checkpoint[f"variables/{index}/.ATTRIBUTES/VARIABLE_VALUE"])
    model.export(str(target.saved_model), verbose=False)
    shutil.copytree(source.data, target.data)


def _build(task: Task, path: Path) -> None:
    path.write_bytes(convert(task)[0])


def _tasks(arguments: argparse.Namespace, name: str, batch: int) -> dict[str, tuple[Task, Path]]:
    """For each backend, what to convert and where its plan is kept."""
    return {
        backend: (Task(Exported(root, name), batch, root), arguments.work / f"{name}-{batch}-{backend}.plan")
        for backend, root in (("tensorflow", arguments.folder), ("jax", arguments.work))
    }


def _prepare(arguments: argparse.Namespace, rows: list[tuple[str, int]]) -> None:
    arguments.work.mkdir(parents=True, exist_ok=True)
    exports = [Exported(arguments.work, name) for name in dict(rows)]
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        missing = [each for each in exports if not each.data.exists()]
        list(pool.map(export_from_jax, [Exported(arguments.folder, each.name) for each in missing], missing))
        builds = [each for row in rows for each in _tasks(arguments, *row).values() if not each[1].exists()]
        for future in [pool.submit(_build, *each) for each in builds]:
            future.result()


def _measure(tasks: dict[str, tuple[Task, Path]], seconds: float) -> dict[str, Any]:
    engines = {backend: Engine(path.read_bytes()) for backend, (_, path) in tasks.items()}
    errors = {backend: task.error(engines[backend](task.inputs)[0]) for backend, (task, _) in tasks.items()}
    inputs = tasks["jax"][0].inputs
    calls = {backend: engine.bare(engine.queue.to_device(inputs)) for backend, engine in engines.items()}
    times = median_milliseconds(calls, seconds)
    return {"median_ms": times, "ratio": round(times["jax"] / times["tensorflow"], 3), "error": errors}


def main() -> None:
    parser = parser_for("jax_exports", __doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("rows", nargs="*", metavar="NAME[:BATCH]", default=["resnet50", "encoder"])
    parser.add_argument("--jobs", type=int, default=4, help="exports and builds at once")
    parser.add_argument("--seconds", type=float, default=2, help="for each row")
    arguments = parser.parse_args()
    _prepare(arguments, rows := parse_rows(arguments.rows))
    if arguments.prepare:
        return
    results = []
    for name, batch in rows:
        results.append(
            {"model": name, "batch": batch, **_measure(_tasks(arguments, name, batch), arguments.seconds)}
        )
        print(results[-1], flush=True)
    write_results(arguments.output, results)
    raise SystemExit(any(error > TOLERANCES["fp16"] for row in results for error in row["error"].values()))


if __name__ == "__main__":
    main()
