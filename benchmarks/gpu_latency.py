"""FP16 latency on a GPU: graphpass, tf2onnx followed by TensorRT, and Keras on XLA.

Everything is built before anything is timed. Then a row's contestants take turns, in short rounds.
"""

import argparse
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.contestant import Contestant
from benchmarks.measure import write_results
from benchmarks.peers.runner import Task
from benchmarks.zoo.catalog import ZOO, select
from benchmarks.zoo.exported import TOLERANCES, Exported
from passes.manager import Pipeline

PEERS = {
    "graphpass": "benchmarks.peers.engines:graphpass",
    "onnx": "benchmarks.peers.engines:onnx",
    "xla": "benchmarks.peers.xla:xla",
}
MODES = ("device", "host")
# A peer that computes everything in float16 rounds more than graphpass may, and should keep its speed.
_PEER_TOLERANCE = 0.04


def parse_rows(texts: Sequence[str]) -> list[tuple[str, int]]:
    """NAME:BATCH is one row, and NAME its two usual ones."""
    rows = []
    for text in texts or ZOO:
        name, _, batch = text.partition(":")
        select([name])
        rows += [(name, int(size)) for size in ([batch] if batch else [1, 8 if name == "encoder" else 32])]
    return rows


def speedups(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Of graphpass over each peer, on the rows where both have a speed."""
    summary = {}
    for peer in ("onnx", "xla"):
        for mode in MODES:
            ratios = {
                f"{row['model']}:{row['batch']}": row[peer][mode]["median_ms"]
                / row["graphpass"][mode]["median_ms"]
                for row in rows
                if all(mode in row.get(name, ()) for name in (peer, "graphpass"))
            }
            if ratios:
                mean = statistics.geometric_mean(ratios.values())
                summary[f"{peer} {mode}"] = {"geometric_mean": mean, "rows": ratios}
    return summary


def describe(result: dict[str, Any]) -> str:
    if "failure" in result:
        return f"FAILED (error {result.get('error', 'unknown')}): {result['failure'].strip()[-600:]}"
    times = [f"{mode} {result[mode]['median_ms']:.3f}" for mode in (*MODES, "bare") if mode in result]
    return f"{', '.join(times)} ms; error {result['error']:.1e}; ready in {result['prepare_seconds']} s"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_latency", description=__doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("rows", nargs="*", metavar="NAME[:BATCH]", help="default: the eight zoo rows")
    parser.add_argument("--peer", action="append", choices=PEERS, help="repeatable; default: all")
    parser.add_argument("--onnx", type=Path, default=Path("onnx"), help="what peers.onnx_export wrote")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=25, help="calls in each round")
    parser.add_argument("--layers", action="store_true", help="also record the time of each fused layer")
    fusions = [each.name for each in Pipeline("engine").definitions()]
    parser.add_argument("--without", choices=fusions, metavar="FUSION", help="leave out one of: %(choices)s")
    parser.add_argument("--jobs", type=int, default=24, help="builds at once; 1 lets XLA tune on an idle GPU")
    parser.add_argument("--timeout", type=float, default=240, help="seconds for each build")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu_latency.json"))
    return parser.parse_args()


def main() -> None:
    arguments = _arguments()
    field: dict[tuple[str, int], dict[str, Contestant]] = {}
    for name, batch in parse_rows(arguments.rows):
        task = Task(
            Exported(arguments.folder, name), batch, arguments.onnx, arguments.layers, arguments.without
        )
        field[name, batch] = {
            peer: Contestant(
                PEERS[peer],
                task,
                arguments.timeout,
                TOLERANCES["fp16"] if peer == "graphpass" else _PEER_TOLERANCE,
            )
            for peer in arguments.peer or PEERS
        }
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(Contestant.prepare, [one for row in field.values() for one in row.values()]))

    rows: list[dict[str, Any]] = []
    versions: dict[str, str] = {}
    for (name, batch), contestants in field.items():
        for _ in range(arguments.rounds):
            for contestant in contestants.values():
                contestant.time(arguments.repeats)
        for peer, contestant in contestants.items():
            contestant.finish()
            versions |= contestant.result.pop("versions", {})
            print(f"{name}:{batch} {peer}: {describe(contestant.result)}", flush=True)
        rows.append(
            {"model": name, "batch": batch, **{peer: one.result for peer, one in contestants.items()}}
        )
        calls = arguments.rounds * arguments.repeats
        write_results(arguments.output, rows, versions=versions, calls=calls, speedups=speedups(rows))
    for peer, speedup in speedups(rows).items():
        each = " ".join(f"{ratio:.2f}" for ratio in speedup["rows"].values())
        print(f"speed-up over {peer}: geometric mean {speedup['geometric_mean']:.3f}, of {each}")
    raise SystemExit(any("failure" in one.result for row in field.values() for one in row.values()))


if __name__ == "__main__":
    main()
