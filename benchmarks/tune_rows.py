"""Tune rows of the GPU suite, one at a time and alone on the GPU, for `gpu_latency --tuned`.

Rows that the output already has are skipped, so a run that was cut short goes on where it stopped.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

import passes
from benchmarks.gpu_latency import parse_rows
from benchmarks.measure import write_results
from benchmarks.peers.engines import static_model
from benchmarks.peers.runner import Task
from benchmarks.zoo.exported import Exported
from passes.trt.tuning.report import TuningSection


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tune_rows", description=__doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("rows", nargs="*", metavar="NAME[:BATCH]", help="as for gpu_latency")
    parser.add_argument("--seconds", type=float, default=120, help="for each row")
    parser.add_argument("-o", "--output", type=Path, default=Path("tune_rows.json"))
    arguments = parser.parse_args()
    rows = json.loads(arguments.output.read_text())["rows"] if arguments.output.exists() else []
    for name, batch in parse_rows(arguments.rows):
        task = Task(Exported(arguments.folder, name), batch, arguments.folder)
        if any(row["row"] == task.name for row in rows):
            continue
        report = passes.Pipeline(f"tune{{seconds={arguments.seconds}}}").run(static_model(task))
        section = report.sections[TuningSection]
        assert isinstance(section, TuningSection)
        if len(section.shapes) != 1:
            print(f"{task.name}: not tuned as one engine. {' '.join(report.notes)}", flush=True)
            continue
        (search,) = section.shapes
        kept = [trial.change for trial in search.trials if trial.verdict == "kept"]
        print(f"{task.name}: {search.speedup:.3f} with {kept}, of {len(search.trials)} tried", flush=True)
        rows.append({"row": task.name, "seconds": arguments.seconds, **asdict(search)})
        write_results(arguments.output, rows)


if __name__ == "__main__":
    main()
