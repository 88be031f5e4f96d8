"""The default pipeline against Grappler's defaults, on the frozen zoo and on a graph of small nodes."""

import argparse
from pathlib import Path

from benchmarks.frozen import frozen_graphs
from benchmarks.measure import RESULTS, write_results
from benchmarks.optimizers import OPTIMIZERS, measure
from benchmarks.peers.grappler import FROZEN_OUTPUT
from benchmarks.synthetic import OUTPUT
from benchmarks.zoo.catalog import SPECS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optimizer_speed", description=__doc__)
    parser.add_argument("folder", type=Path, help="the zoo")
    parser.add_argument("rows", nargs="*", default=[*SPECS, "chain:100000"], help="models, or SHAPE:NODES")
    parser.add_argument("--only", choices=OPTIMIZERS, help="run one of the two")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder in which the frozen graphs stay between runs")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "optimizer_speed.json")
    arguments = parser.parse_args()
    optimizers = [arguments.only] if arguments.only else list(OPTIMIZERS)
    rows = []
    with frozen_graphs(arguments.folder, arguments.rows, arguments.keep) as graphs:
        for name, graph in graphs.items():
            results = measure(optimizers, graph, OUTPUT if ":" in name else FROZEN_OUTPUT, arguments.repeats)
            rows.append({"model": name, "megabytes": round(graph.stat().st_size / 2**20, 1), **results})
            print(rows[-1], flush=True)
            write_results(arguments.output, rows, repeats=arguments.repeats)


if __name__ == "__main__":
    main()
