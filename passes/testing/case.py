"""One generated graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from passes.formats import load
from passes.ir import Array, Model, Tensor
from passes.verify.listing import listing


@dataclass(frozen=True, repr=False)
class GraphCase:
    """A serialized GraphDef, the tensors to fetch, and sets of inputs by tensor name."""

    graph_def: bytes
    outputs: Sequence[str]
    feeds: Sequence[Mapping[str, Array]]
    # The stored value of each variable, by node name.
    variables: Mapping[str, Array] = field(default_factory=dict)

    def load(self) -> Model:
        """A fresh model, for a pass to edit."""
        model = load(self.graph_def, inputs=list(self.feeds[0]), outputs=list(self.outputs))
        model.variables = {name: Tensor.of(array) for name, array in self.variables.items()}
        return model

    def __repr__(self) -> str:
        return "\n  ".join(["<graph", *listing(self.load()), f"outputs: {', '.join(self.outputs)}>"])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would print the fields, which are unreadable."""
        printer.text(repr(self))
