"""How often `bench --baseline` raises a false alarm, and how often it catches a pass that doubles the work.

Every run has fresh processes, and is compared with the first.
"""

import argparse
from pathlib import Path

import numpy as np

import passes
from benchmarks.measure import RESULTS, write_results
from passes.formats import graph_def_bytes
from passes.ir import DType, Model, ShapeAttr, Tensor

LAYERS, WIDTH, BATCH = 8, 256, 128


@passes.register_pass("double-the-work")
def double_the_work(model: Model) -> None:
    """y becomes (y + y') / 2, where y' is a second copy on 2x / 2, so that nothing merges them."""
    x, y = model.input(), model.output()
    build = passes.manager.Builder(y.node)
    half = build.constant(0.5)
    (again,) = build.splice(passes.ir.copy_model(model), build.op("Mul", build.op("AddV2", x, x), half))
    model.graph.replace_uses(y, build.op("Mul", build.op("AddV2", y, again), half))


def network() -> Model:
    graph, random = Model().graph, np.random.default_rng(0)
    graph.model.header.versions.producer = 1000
    attrs = {"dtype": DType.FLOAT32, "shape": ShapeAttr((BATCH, WIDTH))}
    value = graph.add("Placeholder", attrs=attrs, name="x").output
    for _ in range(LAYERS):
        weights = Tensor.of(random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32))
        constant = graph.add("Const", attrs={"value": weights, "dtype": DType.FLOAT32}).output
        value = graph.add("Tanh", [graph.add("MatMul", [value, constant]).output]).output
    return passes.load(graph_def_bytes(graph.model))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.regression_alarm", description=__doc__)
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=1, help="how long each row is timed")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "regression_alarm.json")
    arguments = parser.parse_args()
    model, rows = network(), []
    earlier = passes.bench.run(model, seconds=arguments.seconds)
    for _ in range(arguments.tries):
        for pipeline in ("default", "default,double-the-work"):
            results = passes.bench.run(model, [pipeline], seconds=arguments.seconds, baseline=earlier)
            rows.append({"pipeline": pipeline, **results["machine"], **results["baseline"]})
            print(rows[-1], flush=True)
    false_alarms, caught = (sum(row["regressed"] for row in rows[start::2]) for start in (0, 1))
    print(f"{false_alarms} false alarms and {caught} caught, in {arguments.tries} tries each")
    write_results(arguments.output, rows, seconds=arguments.seconds, false_alarms=false_alarms, caught=caught)
    raise SystemExit(false_alarms > 0 or caught < arguments.tries)


if __name__ == "__main__":
    main()
