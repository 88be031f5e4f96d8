"""Check generated graphs from fresh seeds against TensorFlow, in parallel processes.

Each argument is PROPERTY=COUNT. `plain` runs the default pipeline's result with Grappler and oneDNN off,
and `stock` with both on; `plain-saved` and `stock-saved` go through a SavedModel. `interpreter-fp32`,
`interpreter-fp16`, `gpu-fp32` and `gpu-fp16` convert the graph and serve it through its engines.
"""

import argparse
import faulthandler
import gc
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.measure import RESULTS, write_results

_SECONDS_FOR_ONE_GRAPH = 120
# TensorFlow keeps some memory for each graph, so a process checks only so many.
_GRAPHS_PER_PROCESS = 2_000
_RECORD = "verdict "


def check_seeds(name: str, seeds: range, deadline: float, shows: bool = False) -> None:
    """The worker: prints one line of JSON for each graph."""
    from passes.testing.properties import PROPERTIES

    checked = PROPERTIES[name]
    # Each collection would otherwise walk all of TensorFlow's modules.
    gc.freeze()
    for seed in seeds:
        if time.time() > deadline:
            return
        faulthandler.dump_traceback_later(_SECONDS_FOR_ONE_GRAPH, exit=True)
        try:
            graph = checked.recipe.from_seed(seed)
            if shows:
                print(graph, flush=True)
            record = vars(checked.check(graph))
        except Exception:
            record = {
                "mismatch": traceback.format_exc(limit=None if shows else -2)[-3000 if shows else -700 :]
            }
        print(_RECORD + json.dumps({"seed": seed, **record}), flush=True)
        # Such an error outlasts the graph, so a new worker takes the rest.
        # It may also crash the teardown, for which the next graph would be blamed.
        if "CUDA_ERROR" in (record["mismatch"] or ""):
            os._exit(0)


def _environment(name: str) -> dict[str, str]:
    one_thread = (
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
    )
    onednn = {"TF_ENABLE_ONEDNN_OPTS": str(int(name.startswith("stock"))), "TF_CPP_MIN_LOG_LEVEL": "3"}
    return os.environ | dict.fromkeys(one_thread, "1") | onednn


def verdicts(name: str, seeds: range, deadline: float = float("inf")) -> Iterator[dict[str, Any]]:
    """Run a worker. If it dies, that is a failure of the graph at hand, and a new one takes the rest."""
    while seeds and time.time() < deadline:
        call = f"check_seeds({name!r}, {seeds!r}, float('{deadline}'))"
        command = [sys.executable, "-c", f"from benchmarks.generated_graphs import check_seeds; {call}"]
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            with subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=_environment(name),
                cwd=Path(__file__).parents[1],
            ) as worker:
                for line in worker.stdout or ():
                    if line.startswith(_RECORD):
                        seeds = seeds[1:]
                        yield json.loads(line.removeprefix(_RECORD))
            if worker.returncode and seeds:
                log.seek(0)
                yield {"seed": seeds[0], "mismatch": f"exit code {worker.returncode}: {log.read()[-700:]}"}
                seeds = seeds[1:]


def _run_share(name: str, seeds: range, deadline: float) -> list[dict[str, Any]]:
    records = []
    for record in verdicts(name, seeds, deadline):
        records.append(record)
        if record["mismatch"]:
            print(f"FAIL {name} {record['seed']}: {' '.join(record['mismatch'].split())}", flush=True)
    return records


def _row(name: str, records: list[dict[str, Any]]) -> dict[str, Any]:
    fired = sum((Counter(record.get("fired", {})) for record in records), Counter[str]())
    return {
        "property": name,
        "graphs": len(records),
        "graphs_compared": sum(bool(record.get("compared")) for record in records),
        "wrong_in_grappler_before": sum(record.get("was_wrong_before", 0) for record in records),
        "outputs_compared": sum(record.get("compared", 0) for record in records),
        "engines": sum(record.get("engines", 0) for record in records),
        "rules_fired": len(fired),
        "failures": {record["seed"]: record["mismatch"] for record in records if record["mismatch"]},
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generated_graphs", description=__doc__)
    default = ["plain=24000", "plain-saved=1000", "stock=24000", "stock-saved=1000"]
    parser.add_argument("counts", nargs="*", default=default, metavar="PROPERTY=COUNT")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--first-seed", type=int, default=secrets.randbelow(10**9), help="default: a fresh one"
    )
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no graph after this time")
    parser.add_argument("--show", nargs=2, metavar=("PROPERTY", "SEED"), help="list one graph and check it")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "generated_graphs.json")
    arguments = parser.parse_args()
    if arguments.show:
        name, seed = arguments.show[0], int(arguments.show[1])
        os.environ.update(_environment(name))
        check_seeds(name, range(seed, seed + 1), float("inf"), shows=True)
        return 0

    counts = {name: int(count) for name, _, count in (each.partition("=") for each in arguments.counts)}
    start, first = time.time(), arguments.first_seed
    shares: list[tuple[int, str, range]] = []
    for name, count in counts.items():
        parts = max(-(-count // _GRAPHS_PER_PROCESS), arguments.jobs // len(counts), 1)
        shares += [(part, name, range(first + part, first + count, parts)) for part in range(parts)]
        first += count
    shares.sort(key=lambda share: share[0])
    with ThreadPoolExecutor(arguments.jobs) as pool:
        done = list(pool.map(lambda share: _run_share(share[1], share[2], start + arguments.seconds), shares))
    rows = [
        _row(name, [record for share, records in zip(shares, done) if share[1] == name for record in records])
        for name in counts
    ]
    seconds = round(time.time() - start)
    write_results(
        arguments.output, rows, first_seed=arguments.first_seed, jobs=arguments.jobs, seconds=seconds
    )
    for row in rows:
        print(row | {"failures": len(row["failures"])}, f"in {seconds} s")
    return int(any(row["failures"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
