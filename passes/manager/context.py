"""What a running pass can report, and who is listening."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from passes.ir import Model

if TYPE_CHECKING:
    from passes.manager.pipeline import Pipeline


@dataclass
class PassRecord:
    """One run of one pass."""

    name: str
    nodes_before: int
    nodes_after: int = 0
    seconds: float = 0.0
    changed: bool = False
    # How often each rule fired, and how often it matched but declined, as `rule: reason`.
    fired: Counter[str] = field(default_factory=Counter)
    declined: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    # The pass that ran this one on a model of its own, as `build-engines` runs the fusions. `seconds`
    # leaves out the time of such inner passes.
    within: str = ""

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "fired": dict(self.fired), "declined": dict(self.declined)}


class Hook:
    """Watches a pipeline run. Override the events that you want.

    While fusions run, `model` is the private copy of one engine's segment.
    """

    def before_pass(self, model: Model, name: str) -> None:
        """`name` is the pass with its options, as pipeline text."""

    def after_rule(self, model: Model, rule: str, node: str) -> None:
        """A rule has rewritten the node of that name, and the graph is whole again."""

    def after_pass(self, model: Model, record: PassRecord) -> None:
        """The pass has finished."""

    def on_progress(self, message: str) -> None:
        """A long pass says what it is doing."""

    def on_failure(self, model: Model, name: str, error: Exception) -> None:
        """The pass has raised, perhaps halfway through an edit."""


class Section(Protocol):
    """Fields that passes add to the report."""

    def to_json(self) -> dict[str, Any]: ...


_S = TypeVar("_S", bound=Section)


class Context:
    """Handed to a pass that asks for it, to report what it did."""

    def __init__(
        self,
        model: Model,
        record: PassRecord,
        hooks: Sequence[Hook] = (),
        sections: dict[type, Any] | None = None,
    ) -> None:
        self._model = model
        self._record = record
        self._hooks = hooks
        self._sections = {} if sections is None else sections
        self.inner_records: list[PassRecord] = []

    def fired(self, rule: str, node: str) -> None:
        """Count a rewrite of the named node. Call it once the graph is whole again."""
        self._record.fired[rule] += 1
        for hook in self._hooks:
            hook.after_rule(self._model, rule, node)

    def declined(self, rule: str, reason: str) -> None:
        """Count a match that was left alone, and why."""
        self._record.declined[f"{rule}: {reason}"] += 1

    def note(self, text: str) -> None:
        """Tell the user something, in the report."""
        self._record.notes.append(text)

    def progress(self, message: str) -> None:
        """Say what a long pass is doing."""
        for hook in self._hooks:
            hook.on_progress(message)

    def section(self, kind: type[_S]) -> _S:
        """The report's one section of that class, which the passes of a run share."""
        if kind not in self._sections:
            self._sections[kind] = kind()
        return cast(_S, self._sections[kind])

    def run(self, pipeline: Pipeline, model: Model) -> None:
        """Run a pipeline as part of this pass, under the same hooks and in the same report."""
        self.inner_records += pipeline.run(model, hooks=self._hooks).passes
