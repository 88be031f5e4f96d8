"""FP16 latency on a GPU: graphpass, tf2onnx followed by TensorRT, Keras on XLA, and PyTorch's inductor.

A few rows at a time are built, and only then timed. A row's contestants take turns, in short rounds.
"""

import argparse
import itertools
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.contestant import Contestant
from benchmarks.measure import write_results
from benchmarks.peers import inductor
from benchmarks.peers.runner import Task
from benchmarks.zoo.catalog import ALL_SPECS, GROUPS, ZOO, select
from benchmarks.zoo.exported import TOLERANCES, Exported
from passes.manager import Pipeline

PEERS = {
    "graphpass": "benchmarks.peers.engines:graphpass",
    "no-flags": "benchmarks.peers.engines:no_flags",
    "tuned": "benchmarks.peers.engines:tuned",
    "onnx": "benchmarks.peers.engines:onnx",
    "xla": "benchmarks.peers.xla:xla",
    "inductor": "benchmarks.peers.inductor:inductor",
}
OURS = ("graphpass", "no-flags", "tuned")
MODES = ("device", "host")
# A peer that computes everything in float16 rounds more than graphpass may, and should keep its speed.
_PEER_TOLERANCE = 0.04


def parse_rows(texts: Sequence[str]) -> list[tuple[str, int]]:
    """NAME:BATCH is one row, and a model's or a group's name its usual ones."""
    rows = []
    for text in texts or ZOO:
        group, _, batch = text.partition(":")
        for name in select([group]):
            rows += [(name, size) for size in ([int(batch)] if batch else ALL_SPECS[name].batches)]
    return rows


def speedups(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Of each way to use graphpass over each peer, on the rows where both have a speed."""
    summary = {}
    for ours, peer, mode in itertools.product(OURS, [each for each in PEERS if each not in OURS], MODES):
        ratios = {
            (row["model"], row["batch"]): row[peer][mode]["median_ms"] / row[ours][mode]["median_ms"]
            for row in rows
            if all(mode in row.get(name, ()) for name in (peer, ours))
        }
        grouped = {
            group: [ratio for (model, _), ratio in ratios.items() if model in models]
            for group, models in GROUPS.items()
        }
        if ratios:
            summary[f"{peer} {mode}" + ("" if ours == "graphpass" else f", {ours}")] = {
                "geometric_mean": statistics.geometric_mean(ratios.values()),
                "groups": {group: statistics.geometric_mean(each) for group, each in grouped.items() if each},
                "rows": {f"{model}:{batch}": ratio for (model, batch), ratio in ratios.items()},
            }
    return summary


def describe(result: dict[str, Any]) -> str:
    if "failure" in result:
        return f"FAILED (error {result.get('error', 'unknown')}): {result['failure'].strip()[-600:]}"
    times = [f"{mode} {result[mode]['median_ms']:.3f}" for mode in (*MODES, "bare") if mode in result]
    error = f"error {result['error']:.1e}" if "error" in result else "its own weights"
    return f"{', '.join(times)} ms; {error}; ready in {result['prepare_seconds']} s"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_latency", description=__doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument(
        "rows", nargs="*", metavar="NAME[:BATCH]", help="zoo (the default) is 8 rows, wider 21"
    )
    parser.add_argument("--peer", action="append", choices=PEERS, help="repeatable; default: all")
    parser.add_argument("--onnx", type=Path, default=Path("onnx"), help="what peers.onnx_export wrote")
    parser.add_argument("--tuned", type=Path, metavar="FILE", help="what tune_rows wrote, for the peer tuned")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=25, help="calls in each round")
    parser.add_argument("--peer-tolerance", type=float, default=_PEER_TOLERANCE, help="in relative L2 error")
    parser.add_argument("--layers", action="store_true", help="also record the time of each fused layer")
    fusions = [each.name for each in Pipeline("engine").definitions()]
    parser.add_argument("--without", choices=fusions, metavar="FUSION", help="leave out one of: %(choices)s")
    parser.add_argument("--jobs", type=int, default=24, help="builds at once; 1 lets XLA tune on an idle GPU")
    parser.add_argument("--timeout", type=float, default=240, help="seconds for each build")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu_latency.json"))
    return parser.parse_args()


def _takes_part(peer: str, task: Task) -> bool:
    if peer == "tuned":
        return bool(task.tuned_fusions)
    if peer == "inductor":
        return task.model.name in inductor.MODELS
    return peer != "xla" or not task.model.spec.is_legacy


def _prepared(arguments: argparse.Namespace) -> Iterator[tuple[Task, dict[str, Contestant]]]:
    """Each row's contestants. They hold their memory until they finish, so only `--jobs` live at once."""
    peers, rows = arguments.peer or PEERS, parse_rows(arguments.rows)
    options = arguments.onnx, arguments.layers, arguments.without, arguments.tuned
    tasks = [Task(Exported(arguments.folder, name), batch, *options) for name, batch in rows]
    tolerances = {peer: TOLERANCES["fp16"] if peer in OURS else arguments.peer_tolerance for peer in peers}
    count = max(arguments.jobs // len(peers), 1)
    for start in range(0, len(tasks), count):
        field = [
            {
                peer: Contestant(PEERS[peer], task, arguments.timeout, tolerances[peer])
                for peer in peers
                if _takes_part(peer, task)
            }
            for task in tasks[start : start + count]
        ]
        with ThreadPoolExecutor(arguments.jobs) as pool:
            list(pool.map(Contestant.prepare, [one for row in field for one in row.values()]))
        yield from zip(tasks[start:], field)


def main() -> None:
    arguments = _arguments()
    rows: list[dict[str, Any]] = []
    versions: dict[str, str] = {}
    has_failed = False
    for task, contestants in _prepared(arguments):
        for _ in range(arguments.rounds):
            for contestant in contestants.values():
                contestant.time(arguments.repeats)
        for peer, contestant in contestants.items():
            contestant.finish()
            versions |= contestant.result.pop("versions", {})
            has_failed |= "failure" in contestant.result
            print(f"{task.name} {peer}: {describe(contestant.result)}", flush=True)
        results = {peer: one.result for peer, one in contestants.items()}
        if "tuned" in (arguments.peer or PEERS) and arguments.tuned and "graphpass" in results:
            results.setdefault("tuned", results["graphpass"])  # With no gain recorded, the plan is the same.
        rows.append({"model": task.model.name, "batch": task.batch, **results})
        calls = arguments.rounds * arguments.repeats
        write_results(arguments.output, rows, versions=versions, calls=calls, speedups=speedups(rows))
    for peer, speedup in speedups(rows).items():
        each = " ".join(f"{ratio:.2f}" for ratio in speedup["rows"].values())
        groups = ", ".join(f"{group} {mean:.3f}" for group, mean in speedup["groups"].items())
        print(f"speed-up over {peer}: geometric mean {speedup['geometric_mean']:.3f} ({groups}), of {each}")
    raise SystemExit(has_failed)


if __name__ == "__main__":
    main()
