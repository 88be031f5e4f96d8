"""What a pipeline did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from passes.ir import Function, Model
from passes.manager.context import PassRecord, Section

FORMAT_VERSION = 1


def count_ops(model: Model) -> Counter[str]:
    bodies = (graph.body if isinstance(graph, Function) else graph for graph in model.graphs)
    return Counter(node.written_op for body in bodies for node in body)


@dataclass
class Report:
    """One record for each run of a pass, in order."""

    pipeline: str
    ops_before: Counter[str]
    ops_after: Counter[str] = field(default_factory=Counter)
    passes: list[PassRecord] = field(default_factory=list)
    sections: dict[type, Section] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        """Of all passes together."""
        return sum(record.seconds for record in self.passes)

    @property
    def fired(self) -> Counter[str]:
        """How often each rule fired, in all passes."""
        return sum((record.fired for record in self.passes), Counter())

    @property
    def notes(self) -> list[str]:
        """What the passes had to tell, each once."""
        return list(dict.fromkeys(note for record in self.passes for note in record.notes))

    def to_json(self) -> dict[str, Any]:
        """What `--report FILE.json` writes."""
        return {
            "version": FORMAT_VERSION,
            "pipeline": self.pipeline,
            "seconds": self.seconds,
            "nodes_before": self.ops_before.total(),
            "nodes_after": self.ops_after.total(),
            "ops_before": dict(self.ops_before.most_common()),
            "ops_after": dict(self.ops_after.most_common()),
            "passes": [record.to_json() for record in self.passes],
            **{key: value for each in self.sections.values() for key, value in each.to_json().items()},
            "notes": self.notes,
        }
