"""Where a model came from."""

import copy
import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from passes.formats.meta_graph.context import MetaGraph
from passes.ir import GraphpassError, Model
from passes.ir.schema import Proto


@dataclass
class ModelOrigin:
    """The `origin` of every loaded model."""

    # "GraphDef", "MetaGraph" or "SavedModel".
    kind: str
    # Given by the loader, since the writers import this class.
    writer: Callable[[Model, str | os.PathLike[str], bool], None]
    graph_def_writer: Callable[[Model], Proto]
    # The file or the SavedModel's folder; None for what was passed in memory.
    path: Path | None = None
    # All that was read, which no output may replace.
    files: list[Path] = field(default_factory=list)
    tags: tuple[str, ...] = ()
    # Whether they were left out and so taken from the shape of the graph, not from signatures.
    inferred_inputs: bool = False
    inferred_outputs: bool = False
    # What users should be told about loading or flattening it.
    notes: list[str] = field(default_factory=list)
    meta: MetaGraph | None = None
    # While it can be written as a SavedModel: that message, with the other tag sets only.
    saved_model: Proto | None = None
    # A temporary folder that has to last as long as the model.
    keeps_alive: object = None

    @property
    def init_ops(self) -> list[str]:
        """The nodes that TensorFlow runs when it loads the model."""
        return self.meta.init_ops if self.meta and self.saved_model is not None else []

    @property
    def stores_signatures(self) -> bool:
        return self.saved_model is not None

    def __copy__(self) -> Self:
        return dataclasses.replace(self, meta=copy.copy(self.meta), notes=list(self.notes))

    def save(self, model: Model, path: str | os.PathLike[str], force: bool) -> None:
        self.writer(model, path, force)

    def to_graph_def(self, model: Model) -> Proto:
        return self.graph_def_writer(model)


def origin_of(model: Model) -> ModelOrigin:
    if not isinstance(model.origin, ModelOrigin):
        raise GraphpassError("this model did not come from passes.load")
    return model.origin
