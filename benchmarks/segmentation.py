"""How the time of a conversion grows with the number of nodes and engines, apart from TensorRT's builder.

python -m benchmarks.segmentation [chain fan ...] [--sizes 10000 100000] [-o FILE]

The graphs are not optimized first. Each is converted as it is, and again with every Tanh excluded, which
cuts most of them into thousands of segments.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any

import passes
from benchmarks.measure import RESULTS, write_results
from benchmarks.synthetic import SHAPES, graph_of
from bindings import tensorrt
from passes.ir.collector import collector_paused
from passes.trt.engines.profiles import engine_profiles
from passes.trt.engines.shape_ranges import read_scenarios
from passes.trt.segmentation.search import find_subgraphs
from passes.trt.segmentation.segments import outline
from passes.trt.segmentation.support import SupportChecker


def measure(shape: str, size: int, excluded: list[str]) -> dict[str, Any]:
    """CPU seconds to find the segments, to trace their shapes, and to put calls in their places."""
    model = passes.load(graph_of(shape, size), inputs=["x", "flag"], outputs=["y"])
    times = [time.process_time()]
    with collector_paused():
        segments, _ = find_subgraphs(model, SupportChecker(excluded), 1)
        times.append(time.process_time())
        engine_profiles(model, read_scenarios(model, {}), [segment.inputs for segment in segments])
        times.append(time.process_time())
        outline(model, segments)
        times.append(time.process_time())
    stages = zip(("survey", "shapes", "substitution"), itertools.pairwise(times))
    seconds = {name: round(end - start, 2) for name, (start, end) in stages}
    return {"engines": len(segments), **seconds, "cpu_seconds": round(times[-1] - times[0], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "segmentation.json")
    args = parser.parse_args()
    # Loading TensorRT and the converters is no part of the first figure.
    measure("chain", 10, [])
    rows: list[dict[str, Any]] = []
    for shape, excluded in itertools.product(args.shapes, ([], ["Tanh"])):
        for size in args.sizes:
            row = {"shape": shape, "excluded": excluded, "size": size, **measure(shape, size, excluded)}
            if size != args.sizes[0]:
                row["times_the_previous"] = round(row["cpu_seconds"] / max(rows[-1]["cpu_seconds"], 0.01), 1)
            rows.append(row)
            print(row, flush=True)
    write_results(args.output, rows, tensorrt=tensorrt.version())


if __name__ == "__main__":
    main()
