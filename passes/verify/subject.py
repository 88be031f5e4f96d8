"""A model together with a way to run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from passes.ir import Array, Model


@dataclass(frozen=True)
class Trial:
    """One call: a signature, and an array for each of its input keys."""

    signature: str
    feeds: Mapping[str, Array]

    def by_tensor(self, model: Model) -> dict[str, Array]:
        tensors = model.signatures[self.signature].inputs
        return {tensors[key]: array for key, array in self.feeds.items()}


@dataclass(frozen=True)
class Rejected:
    """The model raised, or did not load."""

    reason: str


Result: TypeAlias = Mapping[str, Array] | Rejected
# Loads the model afresh, so that its state is the stored one, and runs the trials in order.
Runner: TypeAlias = Callable[[Sequence[Trial]], list[Result]]


@dataclass(frozen=True)
class Subject:
    """`model` tells the signatures and what is in the graph; `run` gives the results."""

    model: Model
    run: Runner
