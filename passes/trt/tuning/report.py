"""What `tune` tried, and what came of it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Verdict = Literal["kept", "faster", "within noise", "slower", "wrong", "failed", "out of time"]


@dataclass
class Trial:
    """One candidate. Its times and its speed-up come from rounds taken in turn with the best plan so far."""

    change: str
    verdict: Verdict = "out of time"
    milliseconds: float | None = None
    speedup: float | None = None
    problem: str = ""


@dataclass
class ShapeReport:
    engine: str
    shapes: str
    # False for the usual shapes of a range, whose tuned plan is built while serving.
    stores_plan: bool
    trials: list[Trial] = field(default_factory=list)
    # The winner's text and its speed-up over the untuned plan; "" and 1 if that stays.
    fusions: str = ""
    speedup: float = 1.0
    # The edits that there was no time for.
    untried: int = 0


@dataclass
class TuningSection:
    gpu: str = ""
    shapes: list[ShapeReport] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"tuning": asdict(self)}
