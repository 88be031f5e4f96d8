"""The GraphDefs that the optimizers are given."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.peers.grappler import freeze
from benchmarks.synthetic import graph_of
from benchmarks.zoo.catalog import select
from passes.bench.worker import Worker


def _freeze(saved_model: Path, target: Path) -> None:
    target.write_bytes(freeze(saved_model).SerializeToString())


@contextlib.contextmanager
def frozen_graphs(zoo: Path, names: list[str], keep: Path | None) -> Iterator[dict[str, Path]]:
    """Frozen by TensorFlow, so that graphpass has had no hand in them. SHAPE:NODES is a synthetic graph."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        graphs = {name: folder / f"{name.replace(':', '')}.pb" for name in names}
        with Worker() as worker:
            for name, graph in graphs.items():
                shape, _, size = name.partition(":")
                if size and not graph.exists():
                    graph.write_bytes(graph_of(shape, int(size)))
                elif not graph.exists():
                    worker.call(_freeze, zoo / select([name])[0], graph)
        yield graphs
