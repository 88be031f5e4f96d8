"""Convert the zoo with tf2onnx into float16 ONNX files, and record what that and building a plan cost.

Needs tensorflow, tf2onnx, onnxruntime and tensorrt-rtx, and 14 GB of memory for the encoder.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.measure import RESULTS, cost_of, write_results
from benchmarks.peers.onnx_files import file_of, save_half
from benchmarks.zoo.catalog import ZOO, select
from benchmarks.zoo.exported import Exported

OPSET = 17


def convert(model: Exported, folder: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as temporary:
        full, plan = Path(temporary, "model.onnx"), Path(temporary, "model.plan")
        conversion = cost_of(
            "tf2onnx.convert", "--saved-model", model.saved_model, "--opset", OPSET, "--output", full
        )
        save_half(full, file_of(folder, model.name))
        build = cost_of("benchmarks.peers.onnx_plan", model.root, folder, model.name, plan)
    return {"model": model.name, "tf2onnx": conversion, "build": build}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.onnx_export", description=__doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("onnx_folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(ZOO)}")
    parser.add_argument("--jobs", type=int, default=1, help="models at once; above 1, the costs are rough")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "tf2onnx_conversion.json")
    arguments = parser.parse_args()
    rows: list[dict[str, Any]] = []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        models = [Exported(arguments.folder, name) for name in select(arguments.names, ZOO)]
        for job in [pool.submit(convert, model, arguments.onnx_folder) for model in models]:
            rows.append(job.result())
            print(rows[-1], flush=True)
            write_results(arguments.output, rows, opset=OPSET)


if __name__ == "__main__":
    main()
