"""Time whole models as served on a GPU, against stock TensorFlow on the same host's CPU, NumPy to NumPy.

Exits with 1 if any is served more than --margin milliseconds more slowly. Stock TensorFlow runs a SavedModel
of TensorFlow 2 through its loaded signature, and anything else in a Session. With --converted, models and
their compiled kernels are kept in that folder for the next run.
"""

import argparse
import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import passes
from benchmarks.measure import write_results
from benchmarks.served import median_milliseconds
from bindings import tensorflow
from passes.execute.loader import loaded_session
from passes.execute.timing import time_calls
from passes.ir import Array, GraphpassError, Model
from passes.verify.native import has_objects

_WARM_UP_CALLS = 12


def convert(folder: Path, case: dict[str, Any], output: Path) -> None:
    if case["graph"] == "saved_model":
        flags = ["--tags", ",".join(case["tags"]), "--signature", case["signature"]]
    else:
        flags = ["--inputs", ",".join(case["inputs"]), "--outputs", ",".join(case["outputs"])]
    flags += shlex.split(case.get("trt_flags", "--precision fp16"))
    command = [sys.executable, "-m", "passes", "trt", str(folder / case["graph"]), "-o", str(output), *flags]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise GraphpassError(done.stderr.strip()[-200:])


@contextlib.contextmanager
def stock(model: Model, folder: Path, key: str, feeds: dict[str, Array]) -> Iterator[Callable[[], object]]:
    tf, signature = tensorflow.library(), model.signatures[key]
    if has_objects(model):
        loaded = tf.saved_model.load(os.fspath(folder))
        function = loaded.signatures[key]
        yield lambda: [y.numpy() for y in function(**{k: tf.constant(x) for k, x in feeds.items()}).values()]
        return
    with loaded_session(model, folder if folder.is_dir() else None, with_grappler=True) as session:
        named = {signature.inputs[name]: array for name, array in feeds.items()}
        yield lambda: session.run(signature.outputs, named)


def measure(folder: Path, case: dict[str, Any], converted: Path, seconds: float) -> dict[str, Any]:
    source, key = folder / case["graph"], case.get("signature", "serving_default")
    if source.is_dir():
        model = passes.load(source, tags=case["tags"])
    else:
        model = passes.load(source, inputs=list(case["inputs"]), outputs=case["outputs"])
    keys = {tensor: name for name, tensor in model.signatures[key].inputs.items()}
    feeds = {
        keys[model.graph.value(name).name]: np.load(folder / file) for name, file in case["inputs"].items()
    }
    feeds = {
        name: array.astype(object) if array.dtype.kind == "S" else array for name, array in feeds.items()
    }
    served = passes.trt.load(converted, cache_dir=converted.with_name("cache"))
    signature = served.signatures[key]
    taken = {name: array for name, array in feeds.items() if name in signature.inputs}
    served.warm_up({key: [taken]})
    with stock(model, source, key, feeds) as call:
        calls = {"served_ms": lambda: signature(**taken), "stock_ms": call}
        for each in calls.values():
            time_calls(each, calls=_WARM_UP_CALLS)
        row = {"case": folder.name, **median_milliseconds(calls, seconds)}
    return row | {"needs_tensorflow": signature.needs_tensorflow, "fallbacks": served.statistics.reasons}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.case_latency", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="cases, or folders of them")
    parser.add_argument("--margin", type=float, default=0.3)
    parser.add_argument("--seconds", type=float, default=2.0, help="for each case")
    parser.add_argument("--converted", type=Path, metavar="DIR")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the results")
    arguments = parser.parse_args()
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3")
    rows, failed = [], 0
    with tempfile.TemporaryDirectory() as scratch:
        (kept := arguments.converted or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for file in sorted(file for folder in arguments.folders for file in folder.rglob("case.json")):
            folder, case = file.parent, json.loads(file.read_text())
            if not (case.get("whole_model") or "made_with" in case):
                continue
            converted = kept / (folder.name if case["graph"] == "saved_model" else f"{folder.name}.pb")
            try:
                if not converted.exists():
                    convert(folder, case, converted)
                rows.append(row := measure(folder, case, converted, arguments.seconds))
            except GraphpassError as error:
                failed += 1
                print(f"{folder.name}: {error}", flush=True)
                continue
            failed += (is_slow := row["served_ms"] > row["stock_ms"] + arguments.margin)
            notes = (
                ["in TensorFlow"] * bool(row["needs_tensorflow"]) + row["fallbacks"] + ["SLOWER"] * is_slow
            )
            print(
                f"{folder.name}: served {row['served_ms']} ms, stock {row['stock_ms']} ms", *notes, flush=True
            )
    if arguments.output:
        write_results(arguments.output, rows)
    raise SystemExit(failed > 0)


if __name__ == "__main__":
    main()
