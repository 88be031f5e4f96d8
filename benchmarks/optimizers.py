"""Timed runs of graphpass and Grappler on a GraphDef, each in a fresh process and without its imports.

The terms favour Grappler. Its clock covers the one call of `OptimizeGraph`, from memory to memory, while
graphpass's also covers reading the file and writing the result.
"""

import signal
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.peers.grappler import meta_graph
from passes.bench.worker import Worker, WorkerError, peak_megabytes


class _Clock:
    def __init__(self) -> None:
        self._cpu, self._wall = time.process_time(), time.perf_counter()

    def read(self) -> dict[str, float]:
        cpu, wall = time.process_time() - self._cpu, time.perf_counter() - self._wall
        return {"cpu_seconds": round(cpu, 4), "wall_seconds": round(wall, 4)}


def _graphpass(graph: Path, output: str) -> dict[str, Any]:
    import passes.formats
    from passes.ops.registry import load_families

    pipeline = passes.Pipeline.parse("default")
    load_families()
    with tempfile.TemporaryDirectory() as folder:
        clock = _Clock()
        model = passes.load(graph, outputs=[output])
        nodes, pipeline_clock = model.node_count, _Clock()
        pipeline.run(model)
        alone = pipeline_clock.read()
        model.save(Path(folder, "optimized.pb"))
        whole = clock.read()
    sizes = {"nodes_before": nodes, "nodes": model.node_count, "peak_megabytes": peak_megabytes()}
    return {**whole, "pipeline_alone": alone, **sizes}


def _grappler(graph: Path, output: str) -> dict[str, Any]:
    import tensorflow.compat.v1 as tf
    from tensorflow.python.grappler import cluster, tf_optimizer

    meta, devices = meta_graph(tf.GraphDef.FromString(graph.read_bytes()), output), cluster.Cluster()
    clock = _Clock()
    result = tf_optimizer.OptimizeGraph(tf.ConfigProto(), meta, cluster=devices)
    whole = clock.read()
    nodes = len(result.node) + sum(len(function.node_def) for function in result.library.function)
    return {**whole, "nodes": nodes, "peak_megabytes": peak_megabytes()}


OPTIMIZERS = {"graphpass": _graphpass, "grappler": _grappler}


def _once(optimizer: str, graph: Path, output: str, cpu_limit: float) -> dict[str, Any]:
    with Worker() as worker:
        worker.call(signal.setitimer, signal.ITIMER_PROF, cpu_limit)
        try:
            return worker.call(OPTIMIZERS[optimizer], graph, output)
        except WorkerError as error:
            if f"by signal {signal.SIGPROF.value}" in str(error):
                return {"failure": f"stopped after {cpu_limit:g} CPU seconds", "cpu_limit": cpu_limit}
            return {"failure": str(error)}


def measure(
    optimizers: Sequence[str], graph: Path, output: str, repeats: int = 1, cpu_limit: float = 0
) -> dict[str, dict[str, Any]]:
    """They take turns; each gets its run of median CPU time. `output` is the node to fetch."""
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in optimizers}
    failures = {}
    for name in [*optimizers] * repeats:
        if name not in failures:
            runs[name].append(run := _once(name, graph, output, cpu_limit))
            if "failure" in run:
                failures[name] = run
    return {
        name: failures.get(name) or sorted(each, key=lambda run: run["cpu_seconds"])[len(each) // 2]
        for name, each in runs.items()
    }
