"""Optimize and convert a SavedModel past protobuf's 2 GiB, and record the peak memory of each command."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import RESULTS, run_module, write_results

_WIDTH = 4096
_LIMIT = 2.5
_COMMANDS = {
    "optimize": ["optimize"],
    "trt fp16": ["trt", "--precision", "fp16", "--require-full"],
    "trt fp32": ["trt", "--precision", "fp32", "--require-full"],
}


def _probe() -> Any:
    return np.random.default_rng(0).standard_normal((2, _WIDTH), np.float32)


def _export(folder: Path, gigabytes: float) -> None:
    """Dense layers, each with a scale that folds into it, so that every weight is rewritten."""
    import tensorflow as tf

    random, network = np.random.default_rng(1), tf.Module()

    def variable(shape: list[int], middle: float, spread: float) -> Any:
        return tf.Variable((random.random(shape, np.float32) - 0.5) * spread + middle)

    network.layers = [
        (
            variable([_WIDTH] * 2, 0, (24 / _WIDTH) ** 0.5),
            variable([_WIDTH], 1, 0.2),
            variable([_WIDTH], 0, 0.2),
        )
        for _ in range(round(gigabytes * 1e9 / (4 * _WIDTH**2)))
    ]

    def serve(x: Any) -> Any:
        for kernel, scale, shift in network.layers:
            x = tf.nn.relu(x @ kernel * scale + shift)
        return x

    network.serve = tf.function(serve, input_signature=[tf.TensorSpec([None, _WIDTH], name="x")])
    tf.saved_model.save(network, str(folder / "model"), network.serve)
    np.save(folder / "expected.npy", network.serve(_probe()))


def _compare(folder: Path) -> None:
    """Stock TensorFlow's error on the output, as JSON on the last line."""
    import tensorflow as tf

    got, wanted = tf.saved_model.load(str(folder / "out")).serve(_probe()), np.load(folder / "expected.npy")
    print(json.dumps(float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))))


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _measure(folder: Path, name: str) -> dict[str, Any]:
    size, out = _bytes_in(folder / "model"), folder / "out"
    done = run_module(
        "passes", *_COMMANDS[name], folder / "model", "-o", out, "--report", folder / "r.json", "--force"
    )
    row: dict[str, Any] = {"command": name, "model_bytes": size, **done.cost, "failure": done.failure}
    row["peak_over_size"] = round(done.peak_megabytes * 2**20 / size, 2)
    if not done.failure:
        row["engines"] = len(json.loads((folder / "r.json").read_text()).get("engines", ()))
        row["output_bytes"], row["proto_bytes"] = _bytes_in(out), (out / "saved_model.pb").stat().st_size
        compared = run_module(__spec__.name, "--step", "compare", "--folder", folder)
        row["failure"] = compared.failure
        row["relative_error"] = None if compared.failure else json.loads(compared.output.splitlines()[-1])
        shutil.rmtree(out)
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3.0)
    parser.add_argument("--command", action="append", choices=_COMMANDS, help="by default, all")
    parser.add_argument("--folder", type=Path, help="where to work; needs four times the model's size")
    parser.add_argument("--json", type=Path, default=RESULTS / "large_model.json")
    # TensorFlow runs in processes of its own, whose memory no measured command inherits.
    parser.add_argument("--step", choices=["export", "compare"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step == "export":
        _export(options.folder, options.gigabytes)
        return 0
    if options.step == "compare":
        _compare(options.folder)
        return 0

    rows = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        made = run_module(
            __spec__.name, "--step", "export", "--folder", folder, "--gigabytes", options.gigabytes
        )
        if made.failure:
            sys.exit(made.failure)
        for name in options.command or _COMMANDS:
            rows.append(_measure(Path(folder), name))
            print(rows[-1], flush=True)
    write_results(options.json, rows, memory="peak resident set, mapped files included")
    return any(
        row["failure"] or row["peak_over_size"] >= _LIMIT or row["relative_error"] > 1e-4 for row in rows
    )


if __name__ == "__main__":
    sys.exit(main())
