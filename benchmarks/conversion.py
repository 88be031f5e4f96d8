"""Time and peak memory from a SavedModel to a file, each as a whole process with its imports.

To an FP16 engine for batch 1: `graphpass trt`, against tf2onnx and the build that follows it.
To an optimized model: `graphpass optimize`, against TensorFlow's freezer and Grappler.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import RESULTS, cost_of, write_results
from benchmarks.zoo.catalog import ZOO, select
from benchmarks.zoo.exported import Exported

_REPEATS = 3


def _graphpass(command: str, model: Exported, scratch: Path, *options: str) -> dict[str, float]:
    arguments = [command, model.saved_model, "-o", scratch / command, "--force", *options]
    runs = [cost_of("passes", *arguments) for _ in range(_REPEATS)]
    return sorted(runs, key=lambda run: run["cpu_seconds"])[_REPEATS // 2]


def _tf2onnx(python: Path, model: Exported, scratch: Path) -> Path:
    results = scratch / "tf2onnx.json"
    command = [python, "-m", "benchmarks.peers.onnx_export", model.root, scratch, model.name, "-o", results]
    subprocess.run(list(map(str, command)), check=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.conversion", description=__doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(ZOO)}")
    peer = parser.add_mutually_exclusive_group()
    peer.add_argument("--tf2onnx", type=Path, metavar="PYTHON", help="the interpreter that has tf2onnx")
    peer.add_argument("--recorded", type=Path, metavar="FILE", help="what peers.onnx_export wrote earlier")
    parser.add_argument("--no-grappler", action="store_true")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "conversion.json")
    arguments = parser.parse_args()
    names = select(arguments.names, ZOO)
    with tempfile.TemporaryDirectory() as folder:
        scratch, recorded = Path(folder), arguments.recorded
        rows: list[dict[str, Any]] = []
        for name in names:
            model = Exported(arguments.folder, name)
            # The contestants for one model run close together, as a shared machine's speed drifts.
            if arguments.tf2onnx:
                recorded = _tf2onnx(arguments.tf2onnx, model, scratch)
            onnx = json.loads(recorded.read_text()) if recorded else {"rows": []}
            onnx_rows = {row.pop("model"): row for row in onnx.pop("rows")}
            notes = {"tf2onnx": {**onnx, "same_run": bool(arguments.tf2onnx)}} if recorded else {}
            shape = "x".join(map(str, model.spec.shapes[0]))
            engine_options = ["--precision", "fp16", "--shape", shape, "--require-full"]
            row = {
                "trt": _graphpass("trt", model, scratch, *engine_options),
                "optimize": _graphpass("optimize", model, scratch),
                **onnx_rows.get(name, {}),
            }
            if not arguments.no_grappler:
                row["grappler"] = cost_of("benchmarks.peers.grappler", model.saved_model, scratch / "out.pb")
            rows.append({"model": name, **row})
            print(rows[-1], flush=True)
            write_results(arguments.output, rows, **notes)


if __name__ == "__main__":
    main()
