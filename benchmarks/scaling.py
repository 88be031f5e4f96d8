"""How the time of graphpass's default pipeline, and of Grappler's, grows with the number of nodes."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import RESULTS, write_results
from benchmarks.optimizers import measure
from benchmarks.synthetic import OUTPUT, SHAPES, graph_of

# Short runs are noisy and cheap, so they are repeated.
_LARGEST_REPEATED = 10_000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["chain", "fan", "functions"], help=", ".join(SHAPES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[1_000, 10_000, 100_000, 1_000_000])
    parser.add_argument("--grappler-up-to", type=int, default=100_000, metavar="NODES")
    parser.add_argument("--grappler-limit", type=float, default=60, metavar="CPU_SECONDS")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "scaling.json")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - SHAPES.keys():
        parser.error(f"no shape {min(unknown)!r}; there are: {', '.join(SHAPES)}")
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as scratch:
        graph = Path(scratch, "graph.pb")
        for shape in arguments.shapes:
            grappler_finishes = True
            for size in sorted(arguments.sizes):
                graph.write_bytes(graph_of(shape, size))
                row = measure(["graphpass"], graph, OUTPUT, repeats=3 if size <= _LARGEST_REPEATED else 1)
                if grappler_finishes and size <= arguments.grappler_up_to:
                    row |= measure(["grappler"], graph, OUTPUT, cpu_limit=arguments.grappler_limit)
                    grappler_finishes = "failure" not in row["grappler"]
                megabytes = round(graph.stat().st_size / 2**20, 1)
                rows.append({"shape": shape, "size": size, "megabytes": megabytes, **row})
                print(rows[-1], flush=True)
                write_results(arguments.output, rows)


if __name__ == "__main__":
    main()
