"""Model files, to and from the IR."""

from collections.abc import Sequence
from typing import Any

from passes.formats.graphdef_reader import read_graph_def
from passes.formats.graphdef_writer import graph_def_bytes, to_graph_def
from passes.ir import Model
from passes.ir.schema import GraphDef

__all__ = ["graph_def_bytes", "load", "to_graph_def"]


def load(source: Any, *, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None) -> Model:
    """Read a GraphDef or its bytes."""
    model = read_graph_def(
        GraphDef.FromString(source if isinstance(source, bytes) else source.SerializeToString())
    )
    graph = model.graph
    fed = inputs if inputs is not None else [node.name for node in graph.find("Placeholder")]
    ends = outputs if outputs is not None else [node.name for node in graph if not node.successors]
    fetched = [name for name in ends if name not in graph or graph.node(name).outputs]
    graph.set_interface(fed, fetched, [name for name in ends if name not in fetched])
    return model
