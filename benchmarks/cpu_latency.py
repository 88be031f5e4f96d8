"""The zoo in stock TensorFlow on the CPU, with Grappler on: each original beside its optimized model."""

import argparse
import os
from pathlib import Path

from benchmarks.measure import RESULTS, write_results
from benchmarks.zoo.catalog import ZOO, select
from benchmarks.zoo.exported import Exported
from passes.bench.contest import ORIGINAL, TIMED, Contest
from passes.bench.variants import ModelFile, Variant
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.verify.subject import Trial


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu_latency", description=__doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(ZOO)}")
    parser.add_argument("--pipeline", default="default")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10, help="how long each is timed")
    parser.add_argument("--threads", type=int, help="default: TensorFlow's own choice")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "cpu_latency.json")
    arguments = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    rows, is_timed = [], True
    for name in select(arguments.names, ZOO):
        exported = Exported(arguments.folder, name)
        file = ModelFile(exported.saved_model)
        trial = Trial(DEFAULT_KEY, {exported.info["input"]: exported.input(0, arguments.batch)})
        contest = Contest(file, file.load(), arguments.seconds, arguments.threads)
        original, optimized = contest.run([ORIGINAL, Variant("optimized", arguments.pipeline)], [trial])[
            "rows"
        ]
        is_timed &= original["status"] == optimized["status"] == TIMED
        rows.append({"model": name, "original": original, "optimized": optimized})
        print(rows[-1], flush=True)
        write_results(arguments.output, rows, batch=arguments.batch, threads=arguments.threads)
    raise SystemExit(not is_timed)


if __name__ == "__main__":
    main()
